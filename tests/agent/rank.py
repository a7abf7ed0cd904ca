"""One rank of a two-rank job. The two count together over TCP, and save their count when they are told to stop."""

import os
import signal
import socket
import sys
import time
from pathlib import Path

here, rank, attempt = Path(os.environ["HERE"]), int(os.environ["RANK"]), os.environ["TASK_ATTEMPT"]
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
checkpoint = here / "checkpoint"
count = int(checkpoint.read_text()) if checkpoint.exists() else 0
assert os.environ["WORLD_SIZE"] == "2"


def save_and_stop(*_):
    if rank == 0:
        time.sleep(0.5)  # the next attempt must not start before this is on disk
        checkpoint.write_text(str(count))
    sys.exit(0)


def connect():
    if rank == 0:
        with socket.create_server(master) as server:
            return server.accept()[0]
    while True:
        try:
            return socket.create_connection(master)
        except ConnectionRefusedError:
            time.sleep(0.05)


signal.signal(signal.SIGTERM, save_and_stop)
with connect() as link, link.makefile("rw", buffering=1) as peer:
    print(attempt, count, file=peer, flush=True)
    assert peer.readline().split() == [attempt, str(count)], "the ranks disagree"
    with (here / f"met-{rank}").open("a") as met:
        print(count, file=met)
    print(f"attempt {attempt} goes on from {count}", flush=True)
    while not (here / "finish").exists():
        if rank == 1 and (here / f"crash-{attempt}").exists():
            os.abort()
        try:
            print(count, file=peer, flush=True)
            count += bool(peer.readline())
        except OSError:
            pass  # the other rank has gone, and the pool will say what to do
        time.sleep(0.01)
    os._exit(0)

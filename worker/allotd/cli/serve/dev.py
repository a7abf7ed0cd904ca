"""`allotd dev`: a broker, a worker and an agent in one terminal.

This process only stands for the terminal. Its child, the keeper, runs the pool in a session of its own, and ends it in
good order once the pipe between them closes. The kernel closes that pipe however this process ends.
"""

import contextlib
import signal
import socket
import subprocess
import sys

import click
import msgspec

from allotd.agent import processes
from allotd.broker import BrokerError
from allotd.broker.java import require_java
from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.options import configured_brokers
from allotd.cli.common.printing import warn
from allotd.cli.serve.dev_directory import DevDirectory
from allotd.cli.serve.dev_keeper import Wishes, kill_descendants

_PORT = click.IntRange(1, 65535)


@click.command("dev")
@click.option("--host", default=socket.gethostname, metavar="ID", help="This host's id. By default its name.")
@click.option("--resources", metavar="JSON", help="What it offers, if not all that the agent finds.")
@click.option("--port", type=_PORT, help="Kafka's port. By default the last one, and at first any that is free.")
@click.option("--page-port", type=_PORT, help="The status page's port. By default 8650, if that is free.")
def command(host: str, resources: str | None, port: int | None, page_port: int | None) -> None:
    """Run a pool on this machine, for you alone. While it runs, your other commands need no address.

    Ctrl-C stops it, and its tasks too. The pool is kept, and unfinished tasks run again when it is next started. It
    needs Java 17 or later and, the first time, Maven.
    """
    directory = DevDirectory()
    try:
        require_java()
        directory.claim()
    except BrokerError as error:
        raise CouldNotRun(str(error)) from None
    except OSError as error:
        raise CouldNotRun(f"cannot keep a pool in {error.filename or directory.path}: {error.strerror}") from None
    if elsewhere := configured_brokers():
        warn(f"your commands will still go to {elsewhere}, which ALLOTD_BROKERS or your settings file names")
    raise click.exceptions.Exit(_run_keeper(Wishes(host, resources, port, page_port)))


def _run_keeper(wishes: Wishes) -> int:
    processes.adopt_orphans()  # in case the keeper is killed
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    program = f"from {Wishes.__module__} import main; main()"
    command = [sys.executable, "-P", "-c", program, msgspec.json.encode(wishes).decode()]
    keeper = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    assert keeper.stdin is not None
    try:
        with contextlib.suppress(KeyboardInterrupt):
            keeper.wait()
        keeper.stdin.close()
        status = keeper.wait()  # a second interruption does not wait for it
    finally:
        kill_descendants()
    if status < 0:
        raise CouldNotRun("the process that ran the pool was killed, so all else that was started has been too")
    return status

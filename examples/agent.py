"""Runs each task's `meta.command` on this machine, as a local process.

    python examples/agent.py --brokers 127.0.0.1:9092 --host h1 --resources '{"cpu": 4, "memory": "8Gi"}'

WHOEVER CAN SUBMIT TASKS TO THE POOL CAN RUN ANY COMMAND HERE, as the user that runs this agent. Nothing is
isolated, and nothing holds a task to the resources that it asked for.

Tasks outlive the agent. Each attempt has a directory, which is all that a restarted agent needs to go on.
"""

import argparse
import asyncio
import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import msgspec
from aiokafka.errors import KafkaError

from allotd.client import CannotRunError, Connection, EventsGoneError, HostSet, RejectedError
from allotd.executor import Executor, Start
from allotd.messages.events import TaskAssigned

GRACE_SECONDS = 10
KEEP_SECONDS = 7 * 24 * 3600
SECURITY = ("tls_ca", "tls_cert", "tls_key", "tls_key_password", "sasl_mechanism", "sasl_username", "sasl_password")
# Notes its process group, runs the command, notes the exit status, and ends whatever the command left behind.
SUPERVISOR = 'echo $$ >.pid; mv .pid pid; (cd work; exec "$@"); echo $? >.exit; mv .exit exit; kill -9 0'


def stem(id: str) -> str:
    """Ids are anybody's text, so they do not go into paths."""
    return hashlib.sha256(id.encode()).hexdigest()[:32]


class Attempt:
    """Its processes inherit a lock on its directory, so "locked" means "running", whoever started them."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.task = msgspec.json.decode((directory / "task.json").read_bytes(), type=TaskAssigned)
        self.process: subprocess.Popen[bytes] | None = None
        self.error = "its process was killed, or the machine restarted"
        self.reported = False

    @classmethod
    def create(cls, state: Path, task: TaskAssigned) -> "Attempt":
        draft = state / "draft"
        (draft / "work").mkdir(parents=True, exist_ok=True)
        (draft / "task.json").write_bytes(msgspec.json.encode(task))
        return cls(draft.rename(state / "live" / f"{stem(task.id)}-{task.attempt}"))

    def read(self, name: str) -> int | None:
        try:
            return int((self.directory / name).read_text())
        except (FileNotFoundError, ValueError):  # a power cut can leave it empty
            return None

    def running(self) -> bool:
        if self.process:
            self.process.poll()
        with (self.directory / "task.json").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def launch(self) -> None:
        command = self.task.meta.get("command") if isinstance(self.task.meta, dict) else None
        if isinstance(command, str):
            command = ["/bin/sh", "-c", command]
        if not (isinstance(command, list) and command and all(isinstance(word, str) for word in command)):
            raise ValueError("meta.command must be a shell line or a list of words")
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ALLOTD_")} | {
            "TASK_ID": self.task.id,
            "TASK_ATTEMPT": str(self.task.attempt),
            "TASK_PORTS": ",".join(map(str, self.task.ports or ())),
            "CUDA_VISIBLE_DEVICES": ",".join(map(str, self.task.gpus or ())),
        }
        with (self.directory / "task.json").open() as lock, (self.directory / "output").open("ab") as output:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", SUPERVISOR, "sh", *command],
                cwd=self.directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def never_started(self) -> bool:
        return not self.running() and not any((self.directory / name).exists() for name in ("pid", "exit"))

    def result(self) -> dict[str, Any] | None:
        running = self.running()  # first: the exit status is written before the lock is let go
        if (status := self.read("exit")) is not None:
            return {"exit": status}
        return None if running else {"error": self.error}

    async def stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            signalled, give_up = False, time.monotonic() + GRACE_SECONDS
            while self.running() and self.read("exit") is None and time.monotonic() < give_up:
                if not signalled and (group := self.read("pid")):
                    signalled = True
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(group, number)
                await asyncio.sleep(0.02)


class Agent:
    def __init__(self, executor: Executor, state: Path) -> None:
        self.executor, self.state = executor, state
        self.attempts: dict[tuple[str, int], Attempt] = {}
        for attempt in map(Attempt, (state / "live").iterdir()):
            if attempt.never_started():
                shutil.rmtree(attempt.directory)  # the pool will order it again, if it still wants it here
            else:
                self.attempts[attempt.task.id, attempt.task.attempt] = attempt

    async def run(self) -> None:
        chores = [asyncio.create_task(chore) for chore in (self.follow(), self.report(), self.prune())]
        try:
            await asyncio.gather(*chores)
        finally:
            for chore in chores:
                chore.cancel()

    async def follow(self) -> None:
        async for order in self.executor.orders(have=list(self.attempts)):
            if isinstance(order, Start):
                print("start", ascii(order.task.id), flush=True)
                self.start(order.task)
            else:
                print("stop", ascii(order.id), order.reason or "", flush=True)
                attempt = self.attempts.pop((order.id, order.attempt))
                attempt.reported = True
                await attempt.stop()
                ended = self.state / "ended" / attempt.directory.name
                shutil.rmtree(ended, ignore_errors=True)
                attempt.directory.rename(ended).touch()

    def start(self, task: TaskAssigned) -> None:
        attempt = self.attempts[task.id, task.attempt] = Attempt.create(self.state, task)
        # An attempt that ended while the pool took this host for lost has done the work already.
        # A job's tasks are different: they may have to run together.
        for status in (self.state / "ended").glob(f"{stem(task.id)}-*/exit") if task.attempt > 1 else ():
            earlier = Attempt(status.parent).task
            if task.job is None and earlier.attempt < task.attempt and earlier.meta == task.meta:
                os.link(status, attempt.directory / "exit")
                return
        try:
            attempt.launch()
        except (ValueError, OSError) as error:
            attempt.error = str(error)

    async def report(self) -> None:
        while True:
            for attempt in list(self.attempts.values()):
                if not attempt.reported and (result := attempt.result()):
                    await self.executor.finish(attempt.task.id, attempt.task.attempt, result)
                    attempt.reported = True
            await asyncio.sleep(0.1)

    async def prune(self) -> None:
        while True:
            for directory in (self.state / "ended").iterdir():
                if directory.stat().st_mtime < time.time() - KEEP_SECONDS:
                    await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)
            await asyncio.sleep(3600)


async def serve(options: argparse.Namespace, state: Path) -> None:
    security: dict[str, Any] = {name: os.environ.get(f"ALLOTD_{name.upper()}") for name in SECURITY}
    connection = Connection(options.brokers, options.pool, tls=options.tls, **security)
    host = HostSet(options.host, options.resources, labels=options.labels, lease=options.lease)
    async with Executor(connection, host) as executor:
        await Agent(executor, state).run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--brokers", required=True)
    parser.add_argument("--pool", default="default")
    parser.add_argument("--tls", action="store_true", help="ALLOTD_TLS_* and ALLOTD_SASL_* variables are read too")
    parser.add_argument("--host", required=True, help="this host's id")
    parser.add_argument("--resources", type=json.loads, default={"cpu": os.cpu_count()}, help="as JSON")
    parser.add_argument("--labels", type=json.loads, help="as JSON")
    parser.add_argument("--lease", type=float, help="seconds of silence after which its tasks go elsewhere")
    parser.add_argument("--state", type=Path, default=Path("agent-state"), help="where attempts are kept")
    options = parser.parse_args()

    state = options.state.resolve() / stem(f"{options.pool}/{options.host}")[:12]
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in ("live", "ended"):
        (state / name).mkdir(exist_ok=True)
    with (state / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(f"another agent is using {state}")
        try:
            asyncio.run(serve(options, state))
        except (CannotRunError, EventsGoneError, KafkaError, RejectedError) as error:
            sys.exit(str(error))
        except KeyboardInterrupt:
            print("stopped; the tasks run on", file=sys.stderr)


if __name__ == "__main__":
    main()

"""The process that runs the pool of `allotd dev`, until its standard input closes.

Orphans become its children, so it can end everything that was started, down to a daemon that a task has left behind.
"""

import contextlib
import dataclasses
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence

import msgspec

from allotd.agent import processes
from allotd.broker import Broker, BrokerError, fetch_jars, free_port
from allotd.broker.cluster import HOST, is_free
from allotd.broker.processes import ChildProcess
from allotd.cli.common import printing
from allotd.cli.serve.dev_directory import DevDirectory
from allotd.connection import CannotRunError, Connection

_PAGE_PORT = 8650
_POLL_SECONDS = 0.2
_TASKS_GRACE_SECONDS = 30  # at most, whatever their own
# Variables that would take the worker or the agent elsewhere, or open the page
_OVERRULED = (*(field.name for field in dataclasses.fields(Connection)), "sasl_password_file", "page_password")
_OVERRULED += ("page_password_file",)


class Wishes(msgspec.Struct):
    host: str
    resources: str | None
    port: int | None
    page_port: int | None


class Server:
    """The worker or the agent. Its log goes to a file, and its complaints to the terminal as well."""

    def __init__(self, name: str, words: Sequence[str], directory: DevDirectory) -> None:
        overruled = {f"ALLOTD_{setting.upper()}" for setting in _OVERRULED}
        environment = {variable: value for variable, value in os.environ.items() if variable not in overruled}
        settings = [f"--config={directory.settings_file}", "--log-format=json", "--log-level=info"]
        command = [sys.executable, "-P", "-m", "allotd", *words, *settings]
        self.name = name
        self.process = ChildProcess(command, directory.new_log(name), environment)
        self._log = self.process.log.open("rb")
        self._unfinished_line = b""

    def new_events(self) -> list[str]:
        """What it has logged since the last call. Raises if it has ended."""
        was_running = self.process.running
        *lines, self._unfinished_line = (self._unfinished_line + self._log.read()).split(b"\n")
        events = [self._relay(line.decode(errors="replace")) for line in lines if line]
        if not was_running:
            raise CannotRunError(f"the {self.name} has stopped; its log is {self.process.log}")
        return events

    def _relay(self, line: str) -> str:
        try:
            entry = msgspec.json.decode(line, type=dict[str, object])
        except msgspec.DecodeError:
            entry = {"event": line}
        event = str(entry.pop("event", ""))
        if entry.pop("level", None) != "info":
            details = (f"{name}={json.dumps(value)}" for name, value in entry.items() if name != "timestamp")
            say(" ".join([f"{self.name}: {event}", *details]))
        return event


def say(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may have closed
        printing.say(text)


def main() -> None:
    processes.adopt_orphans()
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        threading.Thread(target=_await_end_of_input, daemon=True).start()
        with contextlib.ExitStack() as stack:
            try:
                _run(msgspec.json.decode(sys.argv[1], type=Wishes), stack)
            except KeyboardInterrupt:
                say("Stopping. Press Ctrl-C again to kill everything at once.")
                raise
            finally:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
    except KeyboardInterrupt:
        say("Stopped. The pool is kept for the next time.")
    except (CannotRunError, BrokerError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2)
    finally:
        kill_descendants()


def _await_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _interrupt(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def _run(wishes: Wishes, stack: contextlib.ExitStack) -> None:
    """It ends only by raising. `stack` then stops the tasks and the agent, the worker and Kafka, in that order."""
    directory = DevDirectory()
    directory.take_over(on_wait=lambda: say("Waiting for the last run to finish stopping"))
    settings = directory.settings()
    port = wishes.port or int(settings.get("brokers", "").partition(":")[2] or free_port())
    page_port = wishes.page_port or (_PAGE_PORT if is_free(_PAGE_PORT) and port != _PAGE_PORT else free_port())
    for number, flag in ((port, "--port"), (page_port, "--page-port")):
        if not is_free(number):
            raise CannotRunError(f"port {number} is in use by another program: stop that, or give {flag} another")
    directory.save(settings | {"brokers": f"{HOST}:{port}"})

    fetch_jars(on_fetch=say)
    say(f"Starting Kafka, a worker and an agent, with the pool and their logs in {directory.path}")
    directory.new_log("kafka/node-0")
    login = {settings["sasl_username"]: settings["sasl_password"]}
    broker = stack.enter_context(Broker(port=port, data=directory.path / "kafka", scram_users=login, private=True))

    worker = Server("worker", ["run", f"--http={HOST}:{page_port}", "--page=private", "--takeover=2s"], directory)
    stack.callback(worker.process.stop)
    _watch(broker, [worker], until="leading")

    offer = [f"--host={wishes.host}", *([f"--resources={wishes.resources}"] if wishes.resources else [])]
    agent = Server("agent", ["agent", *offer, f"--state={directory.path / 'agent'}", "--stop-tasks"], directory)
    stack.callback(agent.process.stop, _TASKS_GRACE_SECONDS)
    _watch(broker, [worker, agent], until="ready")

    stack.enter_context(directory.offering())
    # Output that goes to a file may be read by others.
    password = settings["page_password"] if sys.stderr.isatty() else f"that is in {directory.settings_file}"
    say(f"The status page is at http://{HOST}:{page_port}. Log in with any name, and the password {password}")
    say("The pool is ready. In another terminal, try `allotd submit --wait -- echo Hello`. Ctrl-C stops it.")
    _watch(broker, [worker, agent])


def _watch(broker: Broker, servers: list[Server], until: str | None = None) -> None:
    """Until the last of the servers logs that event. Raises if anything stops."""
    while True:
        broker.check_running()
        if until in [server.new_events() for server in servers][-1]:
            return
        time.sleep(_POLL_SECONDS)


def kill_descendants() -> None:
    """Of a process that adopts orphans. It returns once they have all gone."""
    with contextlib.suppress(ChildProcessError):
        while True:
            processes.send_signal(processes.with_descendants([os.getpid()]) - {os.getpid()}, signal.SIGKILL)
            os.wait()

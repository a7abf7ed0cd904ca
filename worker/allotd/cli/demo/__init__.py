"""`allotd demo`: a broker, a worker and a generated workload, for as long as it takes to watch."""

import contextlib
import secrets
import threading

import click
from rich.console import Console

from allotd import logs
from allotd.broker import Broker, BrokerError, fetch_jars
from allotd.broker.java import require_java
from allotd.cli.common.options import run_async
from allotd.connection import Connection

NEXT_STEPS = """
Run your own:  allotd dev
               allotd submit --wait -- COMMAND"""


@click.command()
@click.option("--seconds", type=click.IntRange(1, 3600), default=20, show_default=True, help="How long work arrives.")
def command(seconds: int) -> None:
    """Start a broker and a worker, send the work of several teams, and show what becomes of it. Then run real
    commands on an agent.

    Without Java and Maven, the worker runs on a log in this process instead of on Kafka, and there is no agent.
    """
    from allotd.cli.demo.play import play
    from allotd.runtime.warm_up import warm_up

    logs.set_up("error")
    notes = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    with contextlib.ExitStack() as stack:
        compiling = threading.Thread(target=warm_up, daemon=True)
        compiling.start()
        connection = _start_kafka(stack, notes)
        with notes.status("Compiling the engine's kernels, once"):
            compiling.join()
        run_async(play(connection, seconds))
    notes.print(NEXT_STEPS)


def _start_kafka(stack: contextlib.ExitStack, notes: Console) -> Connection | None:
    """It demands a login, or any user of this machine could run commands through the demo's agent."""
    password = secrets.token_hex(24)
    try:
        with notes.status("Starting Apache Kafka"):
            require_java()
            fetch_jars(on_fetch=notes.print)
            broker = stack.enter_context(Broker(scram_users={"demo": password}, private=True))
            return Connection(broker.address, "demo", sasl_username="demo", sasl_password=password)
    except BrokerError as error:
        notes.print(f"{error}; using an in-process log instead.")
        return None

"""`allotd broker`: Apache Kafka on loopback, for trying allotd and for tests."""

import contextlib
import signal
import time
from pathlib import Path

import click

from allotd.broker import KAFKA_VERSION, Broker, BrokerError, fetch_jars
from allotd.broker.java import require_java
from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.pairs import as_pairs


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=9092, show_default=True, help="0 picks a free one.")
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep topics in this directory. Without it, they are removed at the end.",
)
@click.option("--set", "properties", multiple=True, metavar="NAME=VALUE", callback=as_pairs, help="A Kafka setting.")
def command(port: int, data: Path | None, properties: dict[str, str]) -> None:
    """Start a single-node Apache Kafka on loopback, and print its address once it is ready.

    It needs Java 17 or later and, the first time, Maven. It runs until it is interrupted.
    """
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            require_java()
            fetch_jars(on_fetch=lambda note: click.echo(note, err=True))
            with Broker(port=port, data=data, properties=properties, quick=False) as broker:
                click.echo(f"Apache Kafka {KAFKA_VERSION} is ready. Ctrl-C stops it.", err=True)
                click.echo(broker.address)
                while True:
                    time.sleep(0.5)
                    broker.check_running()
    except BrokerError as error:
        raise CouldNotRun(str(error)) from None

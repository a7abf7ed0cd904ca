"""The options by which `export` and `replay` name a history."""

import functools
from typing import Any

import click

from allotd.cli.common.files import INPUT_FILE, CouldNotRun
from allotd.cli.common.options import Callback, connection_options, file_or_pool, refuse_tenant
from allotd.cli.common.times import Time
from allotd.connection import Connection

_OPTIONS = [
    click.option("--file", type=INPUT_FILE, help="Read this file (- for standard input) instead of a pool."),
    click.option("--from", "start", type=Time(), help='Seconds, a date and time, or such as "2h ago".'),
    click.option("--to", "end", type=Time(), help="Likewise. A round at just this time is included."),
]


def history_options(callback: Callback) -> Callback:
    """The command gets `origin`, a connection or a path, and `start` and `end`."""

    @functools.wraps(callback)
    def with_origin(connection: Connection | None, file: str | None, **given: Any) -> Any:
        origin = file_or_pool(file, connection)
        if isinstance(origin, Connection):
            refuse_tenant(origin)
        if given["start"] is not None and given["end"] is not None and given["start"] > given["end"]:
            raise CouldNotRun("--from is later than --to")
        return callback(origin=origin, **given)

    decorated: Callback = with_origin
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return connection_options(required=False)(decorated)

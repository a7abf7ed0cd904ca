"""What `allotd agent` and `allotd kubernetes` share: two settings, and how the pool's refusals end them."""

import re
from collections.abc import Coroutine
from typing import Any

import click
from aiokafka.errors import TopicAuthorizationFailedError

from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.options import run_async, setting
from allotd.client import RejectedError
from allotd.messages import checks, quantities


def _as_ports(_: click.Context, __: click.Parameter, text: str) -> list[tuple[int, int]]:
    ranges = [re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", part) for part in text.replace(",", " ").split()]
    if not all(ranges):
        raise click.BadParameter(f"{text!r} is not ranges of ports, such as 21000-21999,8080")
    return [(int(found[1]), int(found[2] or found[1])) for found in ranges if found]


def _as_bytes(_: click.Context, __: click.Parameter, text: str) -> int:
    try:
        size, over = quantities.exact("it", text)
    except checks.RefusedError as error:
        raise click.BadParameter(str(error)) from None
    return size // over


PORTS = setting(
    "--ports", default="21000-21999", show_default=True, callback=_as_ports, help="The ports that a host offers."
)
OUTPUT_LIMIT = setting(
    "--output-limit", default="10Mi", show_default=True, callback=_as_bytes, help="Bytes kept of an attempt."
)


def run_executor(work: Coroutine[Any, Any, None]) -> None:
    try:
        run_async(work)
    except RejectedError as error:
        raise CouldNotRun(f"the pool refuses this host: {error}") from None
    except TopicAuthorizationFailedError as error:
        raise CouldNotRun(f"not allowed to use {error.args[0]}: give this login an executor's ACLs") from None

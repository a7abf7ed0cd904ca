"""Times as people type them."""

import math
import time
from datetime import datetime

import click

from allotd.cli.common.durations import parse_duration


class Time(click.ParamType):  # type: ignore[type-arg]  # older releases of click take none
    """Seconds, an ISO date and time (local, unless it has an offset), "10m ago" or "in 2h"."""

    name = "time"

    def convert(self, value: str | float, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        try:
            seconds = _seconds(text)
        except (ValueError, OverflowError):
            seconds = math.nan
        if not 0 <= seconds < math.inf:
            forms = 'a number of seconds, a time such as 2031-05-04T14:30:00Z, "10m ago" or "in 2h"'
            self.fail(f"{text!r} is not {forms}", param, ctx)
        return seconds


def _seconds(text: str) -> float:
    if text.startswith("in "):
        return time.time() + _distance(text.removeprefix("in "))
    if text.endswith(" ago"):
        return time.time() - _distance(text.removesuffix(" ago"))
    try:
        return float(text)
    except ValueError:
        return datetime.fromisoformat(text).timestamp()


def _distance(text: str) -> float:
    seconds = parse_duration(text.strip(), unit_required=True)
    if seconds is None:
        raise ValueError(text)
    return seconds

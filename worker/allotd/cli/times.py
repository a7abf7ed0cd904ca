"""Times as people type them."""

import math
import re
import time
from datetime import datetime

import click

_RELATIVE = re.compile(r"(in +)?(\d+(?:\.\d+)?) *(s|m|min|h|d)( +ago)?")
SECONDS_IN = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400}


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
    if (relative := _RELATIVE.fullmatch(text)) and bool(relative[1]) != bool(relative[4]):
        return time.time() + (1 if relative[1] else -1) * float(relative[2]) * SECONDS_IN[relative[3]]
    try:
        return float(text)
    except ValueError:
        return datetime.fromisoformat(text).timestamp()

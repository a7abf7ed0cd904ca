"""Times as people type them."""

import math
import re
import time
from datetime import datetime

import click

_AGO = re.compile(r"(\d+(?:\.\d+)?) *(s|m|min|h|d) +ago")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400}


class Time(click.ParamType):  # type: ignore[type-arg]  # older releases of click take none
    """Seconds, an ISO date and time (local, unless it has an offset), or such as "10m ago"."""

    name = "time"

    def convert(self, value: str | float, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        try:
            seconds = _seconds(text)
        except (ValueError, OverflowError):
            seconds = math.nan
        if not 0 <= seconds < math.inf:
            self.fail(f'{text!r} is not seconds, a time such as 2031-05-04T14:30:00Z, or such as "10m ago"', param, ctx)
        return seconds


def _seconds(text: str) -> float:
    if ago := _AGO.fullmatch(text):
        return time.time() - float(ago[1]) * _SECONDS[ago[2]]
    try:
        return float(text)
    except ValueError:
        return datetime.fromisoformat(text).timestamp()

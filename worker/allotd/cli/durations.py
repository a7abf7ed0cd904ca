"""Lengths of time as people type them."""

import re

import click

from allotd.cli.times import SECONDS_IN

_PART = r"([0-9]+(?:\.[0-9]+)?) *(s|min|m|h|d) *"


class Duration(click.ParamType):  # type: ignore[type-arg]  # older releases of click take none
    """Seconds, or such as 90s, 2h and 1h30m."""

    name = "duration"

    def convert(self, value: str | float, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        spelt_out = f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text
        if not re.fullmatch(f"(?:{_PART})+", spelt_out):
            self.fail(f"{text!r} is not seconds, or a length of time such as 90s, 2h or 1h30m", param, ctx)
        return sum(float(number) * SECONDS_IN[unit] for number, unit in re.findall(_PART, spelt_out))

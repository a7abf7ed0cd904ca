"""Lengths of time as people type them. Every option that takes one reads it with `parse_duration`."""

import math
import re

import click

_SECONDS_IN = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400}

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_PART = rf"({_NUMBER}) *({'|'.join(_SECONDS_IN)})(?![a-z]) *"  # the whole unit, so not the m of min


def _add_up_parts(match: re.Match[str]) -> float:
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in re.findall(_PART, match[0]))


def _add_up_clock(match: re.Match[str]) -> float:
    return sum(float(number) * _SECONDS_IN[unit] for unit, number in match.groupdict().items() if number)


# Each way to write a length of time: a pattern, and the function that gives the seconds of a match.
_FORMS = [
    (re.compile(f"(?:{_PART})+"), _add_up_parts),  # 90s, 1.5h, 1h30m
    (re.compile(r"(?P<h>[0-9]+):(?P<m>[0-5]?[0-9]):(?P<s>[0-5]?[0-9])"), _add_up_clock),  # 04:00:00, as in Slurm
    (re.compile(r"(?P<d>[0-9]+)-(?P<h>[0-9]{1,2})(:(?P<m>[0-5]?[0-9])(:(?P<s>[0-5]?[0-9]))?)?"), _add_up_clock),  # 1-12
]


def parse_duration(text: str, *, unit_required: bool) -> float | None:
    """The seconds in a length of time, or None if the text is not one. A number with no unit is seconds, if allowed."""
    if not unit_required and re.fullmatch(_NUMBER, text):
        text += "s"
    for pattern, seconds_of in _FORMS:
        if match := pattern.fullmatch(text):
            seconds = seconds_of(match)
            return seconds if math.isfinite(seconds) else None
    return None


class Duration(click.ParamType):  # type: ignore[type-arg]  # older releases of click take none
    """The type of an option that takes a length of time. Its value is in seconds."""

    name = "duration"

    def __init__(self, *, unit_required: bool = False, least_seconds: float = 0) -> None:
        self._unit_required = unit_required
        self._least_seconds = least_seconds

    def convert(self, value: str | float, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        seconds = parse_duration(text, unit_required=self._unit_required)
        if seconds is None:
            expected = "a length of time with a unit" if self._unit_required else "seconds, or a length of time"
            self.fail(f"{text!r} is not {expected}, such as 90s, 1h30m, 14d or 04:00:00", param, ctx)
        if seconds < self._least_seconds:
            self.fail(f"it must be at least {self._least_seconds:g}s", param, ctx)
        return seconds


class TimeLimit(Duration):
    """It takes Slurm's MINUTES:SECONDS too. Where a short form is easily misread, it says what it was taken for."""

    def convert(self, value: str | float, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip()
        short = re.fullmatch(r"([0-9]+):([0-5]?[0-9])", text)
        seconds = super().convert(f"{short[1]}m{short[2]}s" if short else text, param, ctx)
        if short:
            click.echo(f"allotd: a time limit of {text} is minutes and seconds; for hours, write {text}:00", err=True)
        elif re.fullmatch(_NUMBER, text):
            click.echo(f"allotd: a time limit of {text} is seconds; for minutes, as in Slurm, write {text}m", err=True)
        return seconds

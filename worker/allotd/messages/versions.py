"""Reads text as a version, so that "12.10" is above "12.4"."""

import re

_NUMBERS = re.compile(r"[0-9]+(?:\.[0-9]+)*")


def version(text: str) -> tuple[int, ...] | None:
    """The numbers that it opens with, less any last zeros, so that "12.4" equals "12.4.0". None if it has none."""
    if not (found := _NUMBERS.match(text)):
        return None
    numbers = [int(number) for number in found[0].split(".")]
    while numbers and not numbers[-1]:
        numbers.pop()
    return tuple(numbers)

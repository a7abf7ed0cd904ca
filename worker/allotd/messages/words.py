"""Figures as people read them, for the messages of events and for the commands' answers."""

from collections.abc import Mapping, Sequence

from allotd.messages.quantities import IN_BYTES, resource_of


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 8, total: int = 0) -> str:
    """`total` is for names that are only the first of so many."""
    unnamed = max(total, len(names)) - most
    return ", ".join(names[:most]) + (f" and {unnamed:,} more" if unnamed > 0 else "")


def decimal(value: float, places: int = 3) -> str:
    return f"{value:,.{places}f}".rstrip("0").rstrip(".")


def quantity(resource: str, value: float) -> str:
    if resource_of(resource) not in IN_BYTES or not value:
        return decimal(value)
    power = min(max(int(abs(value)).bit_length() - 1, 0) // 10, 5)
    return f"{decimal(value / 1024**power, 2)} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def amounts(resources: Mapping[str, float]) -> str:
    return ", ".join(f"{quantity(name, value)} {name}" for name, value in resources.items()) or "nothing"


def exact_span(seconds: float) -> str:
    """In the largest unit of which it is a whole number, since a limit must not be rounded."""
    for unit, length in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length and seconds % length == 0:
            return f"{int(seconds // length):,} {unit}"
    return f"{decimal(seconds, 6)} s"

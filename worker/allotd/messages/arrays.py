"""The ids of an array's tasks, which are <array>/<index>, and lists of indexes such as 1,3,5-7 or 0-15:4."""

import re
from collections.abc import Iterable

from allotd.messages import limits

_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?::([0-9]{1,18}))?)?")
_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


def array_of(id: str) -> str | None:
    """The array that an id of the form <array>/<index> names. An array's own id may have "/" too."""
    array, _, index = id.rpartition("/")
    return array if array and _INDEX.fullmatch(index) else None


def index_of(id: str) -> int:
    """Of an array's task."""
    return int(id.rpartition("/")[2])


def read_indexes(text: str) -> list[int]:
    """In rising order, each once. Raises ValueError."""
    ranges = [_read_range(part.strip()) for part in text.split(",")]
    count = sum(map(len, ranges))
    if count > limits.ARRAY_TASKS:
        raise ValueError(f"that is {count:,} tasks, and an array may have {limits.ARRAY_TASKS:,}")
    return sorted(set().union(*ranges))


def _read_range(text: str) -> range:
    found = _RANGE.fullmatch(text)
    if found is None:
        raise ValueError(f"{text!r} is neither an index nor a range: write such as 0-199, 1,3,5-7 or 0-15:4")
    first = int(found[1])
    last = int(found[2] or first)
    step = int(found[3] or 1)
    if last < first or step == 0:
        raise ValueError(f"{text!r} has no indexes: a range runs upwards, in steps of at least 1")
    return range(first, last + 1, step)


def write_indexes(indexes: Iterable[int]) -> str:
    """As `read_indexes` takes them, with neighbours joined. No indexes give an empty text."""
    runs: list[list[int]] = []
    for index in sorted(indexes):
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)

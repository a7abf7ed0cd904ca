"""Takes a task's secrets out of what it prints, before that reaches the disk or Kafka."""

import re
from collections.abc import Mapping


class Mask:
    """For one stream. A value may be split between reads, so what could be the start of one is held back."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._marks = {value.encode(): f"[secret {name}]".encode() for name, value in secrets.items()}
        longest_first = sorted(self._marks, key=len, reverse=True)
        self._any_value = re.compile(b"|".join(map(re.escape, longest_first)))
        self._held = b""

    def apply(self, data: bytes) -> bytes:
        """What may be shown now."""
        data = self._held + data
        settled = min(_start_of_unfinished(data, value) for value in self._marks)
        for found in self._any_value.finditer(data):
            if found.start() < settled < found.end():
                settled = found.start()
                break
        self._held = data[settled:]
        return self._masked(data[:settled])

    def rest(self) -> bytes:
        """At the end of the stream."""
        return self._masked(self._held)

    def _masked(self, data: bytes) -> bytes:
        return self._any_value.sub(lambda found: self._marks[found[0]], data)


def _start_of_unfinished(data: bytes, value: bytes) -> int:
    """Where the longest end of `data` begins that more bytes could make into `value`; or else its length."""
    start = data.find(value[:1], max(len(data) - len(value) + 1, 0))
    while start >= 0 and not value.startswith(data[start:]):
        start = data.find(value[:1], start + 1)
    return len(data) if start < 0 else start

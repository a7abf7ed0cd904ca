"""Tasks' lengths, kept on disk between two passes: one learns them as tasks end, the other needs them as they come."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import msgspec

from allotd.analysis.replay.lives import Length
from allotd.connection import CannotRunError

_AT_ONCE = 10_000
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Length).decode


class Lengths:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._unwritten: list[tuple[int, str, bytes]] = []
        self._rows: Iterator[tuple[int, str, bytes]] | None = None
        self._next: tuple[int, str, bytes] | None = None
        database.execute("CREATE TABLE lengths (round INTEGER, id TEXT, length BLOB)")

    def keep(self, round: int, id: str, length: Length) -> None:
        self._unwritten.append((round, id, _encode(length)))
        if len(self._unwritten) >= _AT_ONCE:
            self._write()

    def take(self, round: int) -> dict[str, Length]:
        """Those of the tasks that this round brought. Ask for rounds in order, once all has been kept."""
        if self._rows is None:
            self._write()
            self._rows = self._database.execute("SELECT round, id, length FROM lengths ORDER BY round, rowid")
            self._next = next(self._rows, None)
        found = {}
        while self._next and self._next[0] <= round:
            found[self._next[1]] = _decode(self._next[2])
            self._next = next(self._rows, None)
        return found

    def _write(self) -> None:
        self._database.executemany("INSERT INTO lengths VALUES (?, ?, ?)", self._unwritten)
        self._unwritten.clear()


@contextmanager
def temporary_lengths() -> Iterator[Lengths]:
    try:
        # With no name, SQLite makes a temporary file that not even a crash leaves behind.
        with closing(sqlite3.connect("")) as database:
            yield Lengths(database)
    except sqlite3.OperationalError as error:
        raise CannotRunError(f"cannot keep a temporary file ({error}): point TMPDIR at a place with room") from None

"""History as a workload file: how a recorded round is written, and read again.

A round is its `decided` lines, its messages and its `round` line. A simulation needs only the last two.
The file's last line has a checksum of all the others, by which an import knows that nothing was cut off or damaged.
"""

import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import attrgetter

import cramjam
import msgspec
from msgspec import Struct

from allotd.analysis import recording
from allotd.analysis.progress import Progress
from allotd.analysis.recording import DecidedLine, RoundLine, StateLine, read_recorded
from allotd.analysis.replay.rounds import Author, HistoryError, RecordedRound, follow
from allotd.analysis.simulation import add_line, opening_state
from allotd.analysis.workload import CLOSING, FILE_ONLY, FileLine
from allotd.engine.rounds import Batch, Message
from allotd.journal.snapshot import freeze
from allotd.messages.commands import Rejection
from allotd.messages.decode import Decoder
from allotd.state.changes import Delta
from allotd.state.pool import Pool

_PART_BYTES = 4 << 20


class _Decided(Struct, array_like=True):
    delta: Delta
    checksum: int
    author: Author
    worker: str
    sources: list[tuple[str, int | None, list[int]]]  # each batch's topic, partition and offsets; events name them
    delays: dict[int, list[float]] = {}  # by the index of each batch that was read late


_decode = msgspec.msgpack.Decoder(_Decided).decode


class Checksum:
    """Of a file's lines. White space is left out, so that it does not matter how the file was saved or laid out."""

    def __init__(self) -> None:
        self._crc = 0

    def add(self, text: bytes) -> None:
        self._crc = zlib.crc32(text.translate(None, b" \t\r\n"), self._crc)

    def closing_line(self) -> bytes:
        return msgspec.json.encode({"type": CLOSING, "checksum": self._crc}) + b"\n"

    def matches(self, closing: FileLine) -> bool:
        return closing.value.translate(None, b" \t") == self.closing_line().strip()


def opens_export(line: FileLine) -> bool:
    """Whether a file with this first line is an export."""
    return line.type in ("state", "decided")


def final_state(lines: Iterator[FileLine], name: str, progress: Progress) -> Pool:
    """The pool at the end of an export, which must be whole. `lines` include the closing one."""
    pool, rest, is_export = read_opening(_checked(lines))
    if not is_export:
        raise HistoryError("it is not a file that `allotd export` wrote; a workload's messages go to `allotd send`")
    for recorded in read_rounds(rest, name):
        follow(pool, recorded.delta)
        progress("reading the export, at round", pool.round, None)
    if not pool.round:
        raise HistoryError("it holds nothing: no worker had run the pool that was exported")
    return pool


def _checked(lines: Iterator[FileLine]) -> Iterator[FileLine]:
    checksum = Checksum()
    for line in lines:
        if line.type != CLOSING:
            checksum.add(line.text)
            yield line
        elif not checksum.matches(line):
            raise HistoryError(f"it is damaged or has been edited: the checksum on line {line.number} is wrong")
        elif extra := next(lines, None):
            raise HistoryError(f"line {extra.number} comes after the end of the export")
        else:
            return
    raise HistoryError(f"it has been cut short: it does not end with a line of type {CLOSING}")


def opening_lines(pool: Pool) -> Iterator[bytes]:
    return recording.state_lines(freeze(pool) if pool.round else (), pool.time)


def round_lines(recorded: RecordedRound) -> Iterator[bytes]:
    at = recorded.delta.time
    batches = recorded.batches
    sources = [(batch.origin, batch.partition, list(batch.positions)) for batch in batches]
    delays = {index: batch.delays for index, batch in enumerate(batches) if batch.delays}
    packed = msgspec.msgpack.encode(
        _Decided(recorded.delta, recorded.checksum, recorded.author, recorded.worker, sources, delays)
    )
    for start in range(0, len(packed), _PART_BYTES):
        yield recording.decided_line(bytes(cramjam.zstd.compress(packed[start : start + _PART_BYTES], level=1)), at)
    commands = ((command, batch.tenant) for batch in batches for command in batch.commands)
    for value, (command, tenant) in zip(recorded.values, commands, strict=True):
        if isinstance(command, Rejection):
            yield recording.rejection_line(command, at, tenant)
        else:
            yield recording.message_line(value or b"", at, tenant)
    yield recording.round_line(at, recorded.conditions, recorded.delta.round)


def read_opening(lines: Iterator[FileLine]) -> tuple[Pool, Iterator[FileLine], bool]:
    """The state that a file opens with, the lines after it, and whether they are an export's."""
    state, line = opening_state(lines)
    pool = state or Pool()
    if line is None:
        return pool, lines, True
    return pool, chain([line], lines), line.type == "decided"


def read_rounds(lines: Iterable[FileLine], name: str) -> Iterator[RecordedRound]:
    decoder = Decoder()
    room = memoryview(bytearray(_PART_BYTES))  # bounds what a small line can swell to
    packed = bytearray()
    messages = list[FileLine]()
    line = None
    for line in lines:
        recorded = read_recorded(line) if line.type in FILE_ONLY else None
        if isinstance(recorded, DecidedLine):
            try:
                packed += room[: cramjam.zstd.decompress_into(recorded.part, room)]
            except cramjam.DecompressionError:
                raise HistoryError(f"line {line.number} is damaged") from None
        elif isinstance(recorded, StateLine) or not packed:
            raise HistoryError(f"line {line.number} is not part of a recorded round")
        elif isinstance(recorded, RoundLine):
            yield _round(packed, messages, line, recorded, decoder, name)
            packed = bytearray()
            messages = []
        else:
            messages.append(line)
    if packed and line:
        raise HistoryError(f"it ends at line {line.number}, in the middle of a round")


def _round(
    packed: bytearray, messages: list[FileLine], end: FileLine, line: RoundLine, decoder: Decoder, name: str
) -> RecordedRound:
    try:
        decided = _decode(packed)
    except msgspec.DecodeError:
        raise HistoryError(f"the `decided` lines before line {end.number} are damaged, or a later allotd's") from None
    if (end.at, line.round) != (decided.delta.time, decided.delta.round):
        raise HistoryError(
            f"line {end.number} does not close round {decided.delta.round}, which was recorded before it"
        )
    values: list[bytes | None] = [message.value for message in messages]
    commands: list[Message] = []
    for tenant, sent in groupby(messages, attrgetter("tenant")):
        commands += decoder.decode_all([message.value for message in sent], None, tenant)
    for index, message in enumerate(messages):
        if message.type == "rejected" and isinstance(rejection := read_recorded(message), Rejection):
            commands[index] = rejection
        elif message.verdict:
            commands[index] = message.verdict
    batches = _as_they_were_read(decided, messages, commands)
    if batches is None:
        batches = []
        for message, command in zip(messages, commands, strict=True):
            add_line(batches, name, message, command)
    return RecordedRound(
        decided.delta, line.conditions, batches, values, decided.checksum, decided.author, decided.worker
    )


def _as_they_were_read(decided: _Decided, messages: list[FileLine], commands: list[Message]) -> list[Batch] | None:
    """The commands in the worker's batches; or None if lines were added, taken out or given to another tenant."""
    if sum(len(positions) for _, _, positions in decided.sources) != len(commands):
        return None
    batches = []
    start = 0
    for index, (origin, partition, positions) in enumerate(decided.sources):
        some = slice(start, start + len(positions))
        tenants = {message.tenant for message in messages[some]}
        if len(tenants) > 1:
            return None
        tenant = next(iter(tenants), None)
        batches.append(Batch(origin, partition, positions, commands[some], decided.delays.get(index, []), tenant))
        start = some.stop
    return batches

"""The lines by which a workload file repeats a live pool's history exactly: how to write and to read them."""

import codecs
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from allotd.analysis.workload import FileLine, WorkloadError
from allotd.engine.rounds import Conditions
from allotd.messages import checks, limits
from allotd.messages.codes import RejectReason, WorkState
from allotd.messages.commands import Rejection
from allotd.messages.decode import UNREADABLE, unframed

_Id = Annotated[str, Meta(min_length=1, max_length=limits.PREFIX_BYTES + limits.JOB_TASK_ID_BYTES)]


class Recorded(Struct, tag_field="type", forbid_unknown_fields=True, omit_defaults=True):
    pass


class RoundLine(Recorded, tag="round"):
    """The lines before it, at the same time, were exactly one round, run under these conditions."""

    round: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    place: bool = True
    absent: Annotated[float, Meta(ge=0, le=limits.SECONDS)] = 0.0
    fresh: bool = False
    condemned: tuple[_Id, ...] = ()
    lag: Annotated[float, Meta(ge=0, le=limits.SECONDS)] = 0.0
    hosts_lag: Annotated[float, Meta(ge=0, le=limits.SECONDS)] = 0.0
    tenant_lags: dict[str, Annotated[float, Meta(ge=0, le=limits.SECONDS)]] = {}

    @property
    def conditions(self) -> Conditions:
        lags = (self.lag, self.hosts_lag, self.tenant_lags)
        return Conditions(self.place, self.absent, self.fresh, self.condemned, *lags)


class StateLine(Recorded, tag="state"):
    """One part of the snapshot that the file opens with, compressed with zstd."""

    part: bytes


class DecidedLine(Recorded, tag="decided"):
    """One part of what the worker decided in the round that follows, compressed with zstd. Only `replay` reads it."""

    part: bytes


class RejectedLine(Recorded, tag="rejected"):
    """Stands for a record that was refused before the engine could apply it."""

    reason: RejectReason
    message: Annotated[str, Meta(max_length=10_000)]
    id: _Id | None = None
    state: WorkState | None = None


_read = msgspec.json.Decoder(RoundLine | StateLine | DecidedLine | RejectedLine).decode


def message_line(value: bytes, at: float, tenant: str | None = None) -> bytes:
    """For a record that the decoder accepts. One that it refuses may mean something else in a file, or break it."""
    one_line = unframed(value).removeprefix(codecs.BOM_UTF8).translate(None, b"\r\n").strip()
    sender = b"" if tenant is None else b',"tenant":%s' % msgspec.json.encode(tenant)
    return b'%s%s,"at":%s}\n' % (one_line[:-1], sender, msgspec.json.encode(at))


def rejection_line(rejection: Rejection, at: float, tenant: str | None = None) -> bytes:
    return _line(RejectedLine(rejection.reason, rejection.message, rejection.id, rejection.state), at, tenant)


def round_line(at: float, conditions: Conditions, round: int | None = None) -> bytes:
    return _line(RoundLine(round, **msgspec.structs.asdict(conditions)), at)


def state_lines(parts: Iterable[bytes], at: float) -> Iterator[bytes]:
    import cramjam

    for part in parts:
        yield _line(StateLine(bytes(cramjam.zstd.compress(part))), at)


def decided_line(packed: bytes, at: float) -> bytes:
    return _line(DecidedLine(packed), at)


def _line(recorded: Recorded, at: float, tenant: str | None = None) -> bytes:
    return message_line(msgspec.json.encode(recorded), at, tenant)


def read_recorded(line: FileLine) -> RoundLine | StateLine | DecidedLine | Rejection:
    """Damage here stops the run: all that follows would be decided for another pool than the recorded one."""
    if line.verdict is not None:
        raise WorkloadError(f"line {line.number}: {line.verdict.message}")
    try:
        recorded: RoundLine | StateLine | DecidedLine | RejectedLine = _read(line.value)
    except UNREADABLE as error:
        why = checks.printable(str(error)[:200])
        raise WorkloadError(f"line {line.number} is not a sound `{line.type}` line: {why}") from None
    if isinstance(recorded, RejectedLine):
        return Rejection(recorded.reason, recorded.message, recorded.id, recorded.state)
    return recorded


def unpacked(parts: Iterable[StateLine]) -> Iterator[bytes]:
    import cramjam

    room = bytearray(limits.STATE_PART_BYTES)  # bounds what a small line can swell to
    for line in parts:
        yield bytes(memoryview(room)[: cramjam.zstd.decompress_into(line.part, room)])

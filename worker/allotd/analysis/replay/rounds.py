"""A round of history, whether it comes from a journal or from a file."""

from collections.abc import Callable, Iterable
from itertools import compress

from msgspec import Struct, structs

from allotd.analysis.workload import WorkloadError
from allotd.engine.rounds import Batch, Conditions
from allotd.journal.entries import Barrier, Messages, Round
from allotd.messages.commands import Question, SubmitTask
from allotd.messages.decode import Decoder
from allotd.messages.events import Event
from allotd.state.apply import apply_round
from allotd.state.changes import FORMAT, Announce, AnyChange, Delayed, Delta, End, Evict, Gone, Unhold
from allotd.state.pool import Pool

NOT_AN_EXPORT = "it is a plain workload, with no recorded decisions as an export has; `allotd simulate` runs it"
# Every other kind of change has the place 0.
_PLACES_APART: dict[type, int] = {SubmitTask: -4, Delayed: -3, Gone: -2, Evict: -1, End: 1, Announce: 2, Unhold: 3}


class HistoryError(WorkloadError):
    """The history is damaged, or is not one."""


class Author(Struct, frozen=True):
    """Whose code decided a round."""

    version: str
    plugins: dict[str, str]

    @classmethod
    def of(cls, leader: Barrier) -> "Author":
        return cls(leader.version, leader.plugins)


class Script(Struct):
    """What a round read, under which conditions, and what it did."""

    delta: Delta
    conditions: Conditions
    batches: list[Batch]


class RecordedRound(Script):
    """A worker's round."""

    values: list[bytes | None]  # the batches' messages, as they were sent
    checksum: int  # of its events
    author: Author
    worker: str


class SimulatedRound(Script):
    """A round of a workload that no worker ran. It has been applied to the pool already."""

    events: list[Event]
    durations: dict[str, float]  # that its lines state, by task or job


def from_journal(entry: Round, leader: Barrier, topic_of: Callable[[Messages], str], decoder: Decoder) -> RecordedRound:
    """Tenants' questions are left out, since they change nothing."""
    batches = []
    values: list[bytes | None] = []
    for read in entry.messages:
        commands = decoder.decode_all(read.values, read.topic, read.tenant)
        for offset, rejection in read.rejections.items():
            # The engine never saw the first, and the journal has no message for a batch that was too large to unpack.
            if rejection.reason in ("INTERNAL_ERROR", "TOO_LARGE"):
                index = read.offsets.index(offset)
                if rejection.reason == "INTERNAL_ERROR" or not read.values[index]:
                    commands[index] = rejection
        is_input = [type(command) is not Question for command in commands]
        offsets = list(compress(read.offsets, is_input))
        commands = list(compress(commands, is_input))
        delays = list(compress(read.delays, is_input))
        batches.append(Batch(topic_of(read), read.partition, offsets, commands, delays, read.tenant))
        values += compress(read.values, is_input)
    author = Author.of(leader)
    return RecordedRound(entry.delta, entry.conditions, batches, values, entry.events_checksum, author, leader.worker)


def follow(pool: Pool, delta: Delta) -> None:
    """Apply what was recorded, which in a file may be anything."""
    check_order(pool, delta)
    try:
        apply_round(pool, delta)
    except (LookupError, ValueError, OverflowError) as error:
        raise HistoryError(f"round {delta.round} does not fit the state before it ({error!r})") from error


def in_comparable_order(changes: Iterable[AnyChange]) -> list[AnyChange]:
    """A round's changes in an order that is the same however its messages were cut into runs. It cannot be applied.

    A run records its changes kind by kind (see engine/admit/runs.py), and a replay need not cut where the worker did.
    """
    return sorted(changes, key=_place)


def _place(change: AnyChange) -> tuple[int, str]:
    """Both endings and submissions are announced, so a run keeps the order of announcements only for each id."""
    return _PLACES_APART.get(type(change), 0), change.id if type(change) is Announce else ""


def comparable(delta: Delta) -> Delta:
    """Equal for any two records of the same decisions, whichever format each was stored in."""
    return structs.replace(delta, recorded=[*in_comparable_order(delta.changes)], format=FORMAT)


def check_order(pool: Pool, delta: Delta) -> None:
    if delta.round != pool.round + 1:
        raise HistoryError(f"round {delta.round} comes after round {pool.round}: part of the history is missing")

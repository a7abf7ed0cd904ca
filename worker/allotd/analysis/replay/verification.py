"""Whether a history is what its messages lead to, and if not, where it first is not."""

from itertools import zip_longest
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, structs

from allotd.analysis.replay.replayer import Redecided, Replayer
from allotd.analysis.replay.rounds import Author, RecordedRound, in_comparable_order
from allotd.engine.plugins import Plugins
from allotd.journal.entries import events_checksum
from allotd.messages.commands import Change
from allotd.state.pool import Pool

_MOST_SHOWN = 500  # characters of a record that is not JSON


class Published(NamedTuple):
    """What the events topic has for one round. Retention may have taken its first events, or all."""

    values: list[bytes]
    gone: int


class Difference(Struct, omit_defaults=True):
    round: int
    time: float
    worker: str
    where: Literal["decisions", "events_topic", "events_checksum", "engine_fault"]
    recorded: Any  # None: there was nothing more
    replayed: Any
    seq: int | None = None


class AuthorSpan(Struct):
    """Consecutive rounds by one version, with one set of plug-ins."""

    version: str
    plugins: dict[str, str]
    ours: bool
    first_round: int
    last_round: int
    confirmed: int = 0  # rounds, from the first
    difference: Difference | None = None  # in another's rounds, which is no fault


class Verification(Struct):
    version: str
    plugins: dict[str, str]
    verified: bool = True  # nothing is wrong
    start: float | None = None
    end: float | None = None
    rounds: int = 0
    confirmed_rounds: int = 0
    confirmed_events: int = 0
    events_compared_with_topic: int = 0
    leaders: int = 0
    stretches: list[AuthorSpan] = []
    difference: Difference | None = None
    opened_between_snapshots: bool = False  # and the difference came before the worker next dropped its caches


class Verifier:
    def __init__(self, pool: Pool, plugins: Plugins, version: str) -> None:
        self._ours = Author(version, dict(plugins.versions))
        self._replayer = Replayer(pool, plugins, self._ours)
        self._seq = pool.seq
        self._worker = ""
        self._caches_known = not pool.round
        self.verdict = Verification(version, self._ours.plugins)

    def check(self, recorded: RecordedRound, published: Published | None = None) -> Redecided | None:
        """Once `verdict.verified` is False, no more rounds can be checked."""
        verdict = self.verdict
        stretch = self._enter(recorded)
        again = self._replayer.step(recorded)
        count = recorded.delta.seq - self._seq
        self._seq = recorded.delta.seq
        wrong: Difference | None
        if again and again.same:
            wrong = _in_topic(recorded, again, published)
        elif again and stretch.ours:
            wrong = _in_round(recorded, again, published)
        else:
            if again:
                stretch.difference = _in_round(recorded, again, published)
            wrong = _in_checksum(recorded, published)
        if wrong:
            verdict.verified = False
            verdict.difference = wrong
            verdict.opened_between_snapshots = not self._caches_known
            return again
        if again and again.same:
            stretch.confirmed += 1
            verdict.confirmed_rounds += 1
            verdict.confirmed_events += count
            verdict.events_compared_with_topic += len(published.values) if published else 0
        return again

    def _enter(self, recorded: RecordedRound) -> AuthorSpan:
        verdict = self.verdict
        author = recorded.author
        delta = recorded.delta
        stretches = verdict.stretches
        if not stretches or Author(stretches[-1].version, stretches[-1].plugins) != author:
            stretches.append(AuthorSpan(author.version, author.plugins, author == self._ours, delta.round, delta.round))
        stretches[-1].last_round = delta.round
        if not verdict.rounds:
            verdict.start = delta.time
        verdict.end = delta.time
        verdict.rounds += 1
        verdict.leaders += recorded.worker != self._worker
        self._worker = recorded.worker
        self._caches_known |= recorded.conditions.fresh
        return stretches[-1]


def _in_round(recorded: RecordedRound, again: Redecided, published: Published | None) -> Difference:
    if again.decided is None:
        return _difference(recorded, "engine_fault", None, again.fault)
    recorded_changes = in_comparable_order(recorded.delta.changes)
    replayed_changes = in_comparable_order(again.decided.delta.changes)
    for then, now in zip_longest(recorded_changes, replayed_changes):
        if then != now:
            return _difference(recorded, "decisions", _shown(then), _shown(now))
    if difference := _in_topic(recorded, again, published):
        return difference
    checksum = events_checksum(again.events)
    if checksum != recorded.checksum:
        return _difference(recorded, "events_checksum", recorded.checksum, checksum)
    then_ends, now_ends = ({"seq": d.seq, "absent": d.absent} for d in (recorded.delta, again.decided.delta))
    return _difference(recorded, "decisions", then_ends, now_ends)


def _in_topic(recorded: RecordedRound, again: Redecided, published: Published | None) -> Difference | None:
    if published is None or again.decided is None:
        return None
    first_seq = again.decided.delta.seq - len(again.events) + 1 + published.gone
    for seq, (then, now) in enumerate(zip_longest(published.values, again.events[published.gone :]), first_seq):
        if then != now:
            return _difference(recorded, "events_topic", _parsed(then), _parsed(now), seq)
    return None


def _in_checksum(recorded: RecordedRound, published: Published | None) -> Difference | None:
    """What was published must be what its author recorded, whoever that was."""
    if published is None or published.gone:
        return None
    checksum = events_checksum(published.values)
    if checksum == recorded.checksum:
        return None
    return _difference(recorded, "events_topic", {"checksum": checksum}, {"checksum": recorded.checksum})


def _difference(recorded: RecordedRound, where: Any, then: Any, now: Any, seq: int | None = None) -> Difference:
    return Difference(recorded.delta.round, recorded.delta.time, recorded.worker, where, then, now, seq)


def _shown(change: Change | None) -> dict[str, Any] | None:
    if change is None:
        return None
    fields = {name: value for name, value in structs.asdict(change).items() if value not in (None, b"")}
    return {"type": change.__struct_config__.tag, **fields}


def _parsed(event: bytes | None) -> Any:
    try:
        return None if event is None else msgspec.json.decode(event)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return (event or b"")[:_MOST_SHOWN].decode(errors="replace")

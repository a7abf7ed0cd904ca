"""Decides recorded rounds again, and keeps to the recorded state where it decides otherwise."""

from msgspec import Struct, json

from allotd.analysis.replay.rounds import Author, RecordedRound, check_order, comparable, follow
from allotd.engine.engine import Engine
from allotd.engine.plugins import Plugins
from allotd.engine.rounds import Decided, EngineFaultError
from allotd.journal.entries import events_checksum
from allotd.journal.snapshot import freeze, thaw
from allotd.state.pool import Pool

_encode = json.Encoder().encode


class Redecided(Struct):
    decided: Decided | None  # None if the engine threw
    events: list[bytes]
    same: bool  # in its decisions, and in its events' checksum
    fault: str | None = None


class Replayer:
    """A round that differs leaves the engine's pool off the record.

    To go on after one takes a second pool, which follows the record. That is paid for only in another author's rounds,
    or throughout if `lenient`.
    """

    def __init__(self, pool: Pool, plugins: Plugins, ours: Author, *, lenient: bool = False) -> None:
        self.pool = pool  # as recorded, unless one of our own rounds differed and this is not lenient
        self._plugins = plugins
        self._ours = ours
        self._lenient = lenient
        self._engine: Engine | None = None
        self._author: Author | None = None

    def step(self, recorded: RecordedRound) -> Redecided | None:
        """None if it was only followed: after a difference, deciding resumes where the worker's caches were empty."""
        check_order(self.pool, recorded.delta)
        may_resume = self._engine is None and self._lenient and recorded.conditions.fresh
        if may_resume or recorded.author != self._author:
            self._author = recorded.author
            self._engine = None  # so that its pool is freed before the next is made
            on_a_copy = self._lenient or recorded.author != self._ours
            self._engine = Engine(thaw(freeze(self.pool)) if on_a_copy else self.pool, self._plugins)
        if self._engine is None or self._engine.pool is not self.pool:
            follow(self.pool, recorded.delta)
        if self._engine is None:
            return None
        again = _decide(self._engine, recorded)
        if not again.same:
            self._engine = None
        return again


def _decide(engine: Engine, recorded: RecordedRound) -> Redecided:
    try:
        decided = engine.run_round(recorded.batches, recorded.delta.time, recorded.conditions)
    except EngineFaultError as fault:
        return Redecided(None, [], False, repr(fault.__cause__))
    events = list(map(_encode, decided.events))
    decides_alike = decided.delta == recorded.delta or comparable(decided.delta) == comparable(recorded.delta)
    return Redecided(decided, events, decides_alike and events_checksum(events) == recorded.checksum)

"""Drives an engine with one seed's traffic, beside a standby, snapshots and a twin, and checks every round."""

from contextlib import nullcontext
from unittest.mock import patch

import msgspec

from allotd.analysis.replay.rounds import comparable
from allotd.engine.engine import Engine
from allotd.engine.reserve.plan.priority import PriorityPlanning
from allotd.engine.rounds import Batch, Conditions
from allotd.engine.steps import ROUND_STEPS
from allotd.journal import snapshot
from allotd.journal.snapshot import digest, freeze, thaw
from allotd.state.apply import apply_round
from allotd.state.changes import Delta, PriorityHold
from allotd.state.pool import Pool
from tests.engine import kit, promises
from tests.engine.kit import steps_in_a_round
from tests.engine.traffic import EVERYTHING, Traffic
from tests.state.recount import check_books

_LONGEST_TICK = 5  # seconds, in pools of this size


def _work_done(decided):
    """A priority hold need not be drawn up until a round could place something against it."""
    return [change for change in decided.delta.changes if not isinstance(change, PriorityHold)]


class Ordeal:
    """With few `steps`, rounds are bounded as the worker's are, and input keeps coming while the engine is busy."""

    def __init__(self, seed, hosts, steps=None, pool=None):
        self.traffic = Traffic(seed, EVERYTHING, hosts, shapes=6 if hosts < 10 else 14, messages=max(7, hosts))
        self.random, self.steps, self.is_small = self.traffic.random, steps, hosts <= 8
        # With few steps a round tries one line, and each placement may wake a hundred.
        self.most_rounds_to_settle = 1_000 if steps else 300
        self.pool = pool or Pool()
        self.standby, self.traffic.now = thaw(freeze(self.pool)), self.pool.time
        self.engine, self.twin = Engine(self.pool), None
        self.under_way = None  # a snapshot's parts to come, its parts so far, and the digest that it must have
        self.story = []  # what pytest shows of a failure
        self.events, self.busy_rounds = [], 0

    def run(self, rounds):
        with (
            steps_in_a_round(self.steps or ROUND_STEPS),
            patch.object(snapshot, "_PART_BYTES", 1000),
        ):
            try:
                self._offer(self.traffic.opening())
                for _ in range(rounds):
                    self._offer(self.traffic.next_round(self.pool))
                    if not self.steps or self.random.random() < 0.4:
                        self._settle()
            except Exception:
                print(*self.story, sep="\n")
                raise
        return self

    def _offer(self, messages):
        offered, place = kit.batch(messages), self.random.random() < 0.95
        for _ in range(self.most_rounds_to_settle):
            was_busy = self.engine.busy
            taken = self._round(messages, offered, place).taken
            assert taken or was_busy or not messages, "an engine with nothing left over must read"
            messages, offered = (
                messages[taken:],
                Batch("test", None, offered.positions[taken:], offered.commands[taken:]),
            )
            if not messages and place:
                return
            place = True
        raise AssertionError("the input is never read")

    def _settle(self):
        for _ in range(self.most_rounds_to_settle):
            if not self.engine.busy:
                break
            self._round([], kit.batch())
        assert not self.engine.busy, "the pool does not settle"
        due = self.engine.next_deadline()
        assert due is None or due > self.pool.time, "a round is due at once, but the engine is not busy"
        if self.is_small:
            promises.check_settled(self.pool)
        assert _work_done(self._round([], kit.batch())) == [], "the engine was not busy, but had work left"
        newcomer = Engine(thaw(freeze(self.standby)))
        with steps_in_a_round(10**9), self._leaving_priority_holds_to_their_tick():
            changes = _work_done(newcomer.run_round([], self.pool.time))
        assert changes == [], f"an engine that looks at everything finds more to do: {changes}"

    def _leaving_priority_holds_to_their_tick(self):
        """Those that a round had no steps to plan again stand until the next tick, for which a round must be due."""
        if not (self.steps and self.pool.holds.by_priority.of_group) or self.engine._holding._has_planned_priorities:
            return nullcontext()
        assert self.engine.next_deadline() <= self.pool.time + _LONGEST_TICK, "priority holds are left out of date"
        return patch.object(PriorityPlanning, "review")

    def _round(self, messages, offered, place=True):
        self.busy_rounds = self.busy_rounds + 1 if self.engine.busy else 0
        fresh = self.random.random() < 0.08 and self.busy_rounds < 5  # it starts left-over work from the top
        if fresh:
            self.twin = Engine(thaw(freeze(self.standby)))
        conditions, now = Conditions(place=place, fresh=fresh), self.traffic.now
        self.story += [f"--- at {now}, {conditions}", *messages]
        had_holds = self.pool.holds.in_force
        decided = self.engine.run_round([offered], now, conditions, bounded=bool(self.steps))
        events, read = kit.as_dicts(decided.events), messages[: decided.taken]
        del self.story[len(self.story) - len(messages) + len(read) :]
        self.story += [f"    {line}" for line in (*kit.transcript(events), *kit.holds_among(decided.delta.changes))]
        self.events += events
        assert [event["seq"] for event in events] == list(range(self.pool.seq - len(events) + 1, self.pool.seq + 1))
        if self.twin:
            replayed = Batch("test", None, offered.positions[: len(read)], offered.commands[: len(read)])
            again = self.twin.run_round([replayed], now, conditions)
            assert kit.as_dicts(again.events) == events, "the twin has other events"
            assert comparable(again.delta) == comparable(decided.delta), "the twin decides otherwise"
            assert self.twin.busy == self.engine.busy, "the twin is not as busy"
        apply_round(self.standby, msgspec.msgpack.decode(msgspec.msgpack.encode(decided.delta), type=Delta))
        if decided.delta.changes:
            self._check_state()
            self._check_decisions(read, events, had_holds)
        if place:
            promises.check_answered(self.pool, events, self.engine.busy)
        return decided

    def _check_decisions(self, read, events, had_holds):
        adopted = {message["id"] for message in read if message["type"] == "task.adopt"}
        promises.check_placements(self.pool, events, adopted)
        promises.check_tallies(self.pool, events)
        placed = [event["id"] for event in events if event["type"] == "task.assigned" and event["id"] not in adopted]
        evicted = any(event["type"] == "task.evicted" and event["reason"] != "HOST_LOST" for event in events)
        is_reserved = (
            had_holds
            or self.pool.holds.in_force
            or any(quota.guaranteed or "[" in repr(quota.max) for quota in self.pool.groups.quotas.values())
        )
        is_plain = not (is_reserved or evicted or self.pool.policy.spares or self.steps or self.engine.busy)
        if placed and self.is_small and is_plain:
            promises.check_rearranging(self.pool, placed)

    def _check_state(self):
        state = digest(self.pool)
        assert digest(self.standby) == state, "the journal gives another state"
        check_books(self.pool)
        if self.under_way is None:
            self.under_way = freeze(self.pool), [], state
        to_come, parts, frozen = self.under_way
        for _ in range(self.random.randint(0, 4)):
            if (part := next(to_come, None)) is None:
                thawed, self.under_way = thaw(parts), None
                assert digest(thawed) == frozen, "the snapshot gives another state"
                check_books(thawed)
                check_books(self.standby)
                break
            parts.append(part)

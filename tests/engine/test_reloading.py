"""No order of slots, rows, codes or dicts reaches a decision.

A pool that has been read from a snapshot has all of these in other orders than one that got there round by round. So an
engine that is reloaded before every round must give the same events as one that never is.
"""

import pytest

from allotd.engine.engine import Engine
from allotd.journal.snapshot import freeze, thaw
from allotd.state.apply import apply, apply_all
from allotd.state.changes import Postpone, Probation, Release
from tests.engine import kit
from tests.engine.forgetful import check_both_decide_the_same, play
from tests.engine.traffic import EVERYTHING, Traffic
from tests.seeds import seeds

_ALWAYS_ON = {"preemption", "priorities", "guarantees", "failures", "jobs", "holds", "memory"}
_IDLING = {"states", "leases", "drains", "maintenance", "taints", "reservations", "spares", "ceilings", "queue_limits"}
_ROUNDS = 30


class Contention(Traffic):
    """A full pool of like tasks that evict each other and start again, while hosts and groups come and go."""

    def __init__(self, seed):
        super().__init__(seed, EVERYTHING, hosts=(2, 3, 4, 6, 11)[seed % 5], messages=6)
        self.on |= _ALWAYS_ON
        if seed % 3:  # these keep much of a small pool idle
            self.on -= _IDLING | {"numa", "mistakes"}
        self._groups = self.random.sample(("art", "art/ink", "art/oil", "bio", "bio/lab", "chem"), 3)
        # Requests that differ in all but size, so that a choice by size alone is a tie.
        self._requests = [*self._requests[:3], self._requests[3] | {"resources": {"cpu": 1}}]

    def next_round(self, pool):
        messages = super().next_round(pool)
        for kind in self._fill, self._restart, self._reclaim, self._swap_hosts, self._end_group:
            messages += kind(pool)
        return messages

    def _host(self, id):
        host = super()._host(id)
        if "numa" not in host:
            host["resources"]["cpu"] = self.random.choice((10, 10, 11))
        return host

    def _fill(self, pool):
        """Small and large tasks, of which a group may have to lose several small ones and one large one."""
        group = self._groups[0] if self.random.random() < 0.8 else self.random.choice(self._groups)
        count = max(4 * len(self._host_ids) - len(pool.waiting), 0)
        terms = {"group": group, "preemptible": True, "max_attempts": 50}
        return [kit.task(self._new_id("t"), cpu=cpu, **terms) for cpu in self.random.choices((1, 4), k=count)]

    def _restart(self, pool):
        """They start again after tasks that arrived later."""
        running = [task for task in pool.tasks.values() if task.running]
        causes = ({}, {}, {"host_fault": True, "unsuited": True})
        failing = [task for task in running if self.random.random() < 0.1]
        return [kit.crash(task.id, attempt=task.attempt, **self.random.choice(causes)) for task in failing]

    def _reclaim(self, pool):
        """A wide task within its guarantee, when the other groups are only just above theirs."""
        earlier = [task for task in pool.tasks.values() if task.group.path == "owner"]
        if earlier:
            return [kit.cancel(task.id) for task in earlier]
        messages = [kit.quota("*"), kit.quota("owner", guaranteed={"cpu": 7})]
        for path, group in sorted(pool.groups.lenders.items()):
            cores = group.used["cpu"] // 1000 - self.random.randint(3, 4)
            messages.append(kit.quota(path, guaranteed={"cpu": max(cores, 0)}))
        wide = kit.task(self._new_id("t"), cpu=self.random.choice((5, 6, 6, 7)), group="owner", timeout=0)
        return [*messages, wide]

    def _swap_hosts(self, pool):
        """Hosts come back in each other's slots."""
        absent = [id for id in self._host_ids if id not in pool.hosts.by_id]
        if absent:
            return [self._host(id) for id in self.random.sample(absent, len(absent))]
        return [kit.remove(id) for id in self.random.sample(self._host_ids, 2)] if self.random.random() < 0.1 else []

    def _end_group(self, pool):
        """Its account may go to another group."""
        if self.random.random() > 0.08:
            return []
        path = self.random.choice(self._groups)
        return [*(kit.cancel(task.id) for task in pool.tasks.values() if task.group.path == path), kit.unquota(path)]


@pytest.mark.parametrize("seed", seeds(16))
def test_an_engine_that_is_reloaded_before_every_round_decides_the_same(seed):
    """Both engines drop their caches, as a replay does where a worker restarted. test_caches.py covers the rest."""
    check_both_decide_the_same(Contention(seed), _ROUNDS, both_drop_caches=True)


def test_a_tie_between_victims_does_not_follow_the_order_in_which_a_snapshot_lists_them():
    """Only two small tasks and one large one may go. `early` arrived before `late`, but started after it."""
    guest = {"group": "guest", "preemptible": True}
    pool = kit.Bench(kit.host("oak", cpu=8), kit.task("first"), kit.task("early", cpu=3, after=["first"], **guest))
    pool.send(kit.task("late", cpu=3, **guest), kit.many(2, kit.task, "small", **guest))
    pool.send(kit.finish("first"))
    pool.send(kit.quota("guest", guaranteed={"cpu": 5}), kit.quota("lab", guaranteed={"cpu": 5}))
    for engine in Engine(thaw(freeze(pool.pool))), pool.engine:
        events, _ = play(engine, [kit.task("owner", cpu=5, group="lab")], pool.pool.time + 1, fresh=True)
        assert {event["id"] for event in events if event["type"] == "task.evicted"} == {"small0", "small1", "early"}


def test_a_streak_whose_probation_was_cut_short_is_forgotten_at_the_same_time_after_reloading():
    steady = kit.Bench(kit.host("oak"), kit.task("t"))
    steady.send(kit.crash("t"))
    (kind,) = steady.pool.streaks.kinds
    apply(steady.pool, Probation("oak", kind, 1_200))
    for pool in thaw(freeze(steady.pool)), steady.pool:
        apply(pool, Probation("oak", kind, 300))  # as after an acquittal
        pool.streaks.expire(1_000)
        assert not pool.streaks.kinds


def test_a_hold_makes_the_same_progress_whether_tasks_leave_together_or_singly():
    """Recovery cuts changes into other batches than the leader did."""
    limited = kit.many(2, kit.task, "t", time_limit=100)
    bench = kit.Bench(kit.policy(hold_after=1), kit.host("oak", cpu=2), limited, kit.task("wide", cpu=2))
    bench.wait(50)
    apply(bench.pool, Postpone("t1", 60, 60, 60))  # so the hold cannot count on it
    releases = [Release("t0", "FINISHED"), Release("t1", "FINISHED")]
    progress = []
    for batches in [releases], [releases[:1], releases[1:]]:
        pool = thaw(freeze(bench.pool))
        pool.begin_round(pool.round + 1, 55, 0)
        for changes in batches:
            apply_all(pool, changes)
        progress.append(pool.holds.claims["wide"].progress)
    assert progress == [55, 55]


def test_a_snapshot_keeps_the_past_use_of_a_resource_that_a_task_still_uses_and_no_host_lists():
    pool = kit.Bench(kit.host("h", cpu=2, seats=2), kit.task("stays", seats=1), kit.task("ends", seats=1))
    pool.send(kit.finish("ends"), kit.host("h", cpu=2), at=60)
    assert pool.running == {"stays": "h"}
    assert thaw(freeze(pool.pool)).usage(0, 1, 60) == pool.pool.usage(0, 1, 60)

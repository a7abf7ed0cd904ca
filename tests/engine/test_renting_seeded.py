"""Renting under random traffic, with failing starts, lost hosts and restarts."""

import random

import msgspec
import pytest

from allotd.engine.engine import Engine
from allotd.journal.snapshot import digest, freeze, thaw
from allotd.state.apply import apply_round
from allotd.state.changes import Delta
from allotd.state.pool import Pool
from tests.engine import kit
from tests.engine.cloud import Cloud
from tests.engine.forgetful import check_both_decide_the_same, echo, play
from tests.engine.test_features_together import CPU, Meeting
from tests.seeds import seeds
from tests.state.recount import check_books

_ROUNDS = 60


class Worker:
    """Now and then it takes a snapshot, or dies and is recovered from the last one and the journal since."""

    def __init__(self, cloud):
        self.engine = Engine(Pool())
        self._cloud = cloud
        self._snapshot = list(freeze(self.engine.pool))
        self._journal = []

    def round(self, messages):
        cloud = self._cloud
        events, delta = play(self.engine, messages, cloud.now)
        echo(cloud.now, messages, events, delta)
        self._journal.append(msgspec.msgpack.encode(delta))
        cloud.follow(events, self.engine.pool)
        if cloud.random.random() < 0.05:
            self._snapshot = list(freeze(self.engine.pool))
            self._journal = []
        if cloud.random.random() < 0.1:
            self._restart()

    def _restart(self):
        pool = thaw(self._snapshot)
        for entry in self._journal:
            apply_round(pool, msgspec.msgpack.decode(entry, type=Delta))
        assert digest(pool) == digest(self.engine.pool)
        check_books(self.engine.pool)
        self.engine = Engine(pool)


@pytest.mark.parametrize("seed", seeds(14, 38, 49, 97))
def test_every_wanted_host_is_unwanted_in_the_end_and_none_while_it_runs_work(seed):
    cloud = Cloud(seed)
    worker = Worker(cloud)
    worker.round(cloud.opening())
    for _ in range(_ROUNDS):
        worker.round([] if worker.engine.busy else cloud.next_round(worker.engine.pool))

    pool = worker.engine.pool
    ending = [*map(kit.cancel_job, pool.jobs), *map(kit.cancel, pool.tasks)]
    with_a_min = [id for id, supply in pool.rentals.supplies.items() if supply.template.min]
    worker.round(
        [*ending, *(cloud.templates[id] | {"min": 0} if seed % 2 else kit.untemplate(id) for id in with_a_min)]
    )
    for _ in range(1_000):
        times = [time for time in (worker.engine.next_deadline(), cloud.next_due()) if time is not None]
        if not times:
            break
        cloud.now = max(cloud.now, min(times))
        worker.round(cloud.messages_due())
    assert not cloud.rented
    assert not worker.engine.pool.rentals.unstopped


@pytest.mark.parametrize("seed", seeds(5, 8, 17, 41, 54, 76, 193))
def test_an_engine_that_is_reloaded_before_every_round_rents_the_same(seed):
    cloud = Cloud(seed)
    check_both_decide_the_same(cloud, _ROUNDS, follow=cloud.follow)


class RentedMeeting(Meeting):
    """The same work, on hosts that boot reliably. Odd seeds own two hosts besides."""

    def __init__(self, seed):
        self._is_mixed = seed % 2
        self._most = random.Random(seed).choice((2, 3, 50))
        super().__init__(seed)
        self.features.discard("maintenance")
        self.pool.at_rest = None

    def _hosts(self):
        kinds = [
            kit.template(f"{zone}{cpu}", cpu=cpu, cost=cpu, zone=zone, rack=zone, max=self._most, boot=30)
            for zone in "ab"
            for cpu in (2, CPU)
        ]
        return [*kinds, *(super()._hosts()[::3] if self._is_mixed else [])]


@pytest.mark.parametrize("seed", seeds(8))
def test_all_work_runs_in_the_end_and_the_hosts_that_come_are_as_planned(seed):
    pool = RentedMeeting(seed).run().pool
    assert not pool.pool.tasks
    assert len(pool.of("host.wanted")) == len(pool.of("host.unwanted")) > 0
    assert not [event for event in pool.of("task.evicted") if event["reason"] == "HOST_LOST"]
    used = {event["host"] for event in pool.of("task.assigned")}
    unused = [event["id"] for event in pool.of("host.wanted") if event["id"] not in used]
    print(len(unused), "unused of", len(pool.of("host.wanted")))
    assert len(unused) <= len(pool.of("host.wanted")) / 2 + 2  # work may find other room while its host boots

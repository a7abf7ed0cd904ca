"""A streak saves calls and changes nothing: an engine that has none gives the same events and the same state."""

import json
import subprocess
import sys
from itertools import zip_longest

import pytest

from allotd.engine.engine import Engine
from allotd.engine.fit import views
from allotd.engine.place import streak
from allotd.engine.work.draft import Draft
from allotd.journal.snapshot import digest
from allotd.state.pool import Pool
from benchmarks import workload
from tests.engine import kit
from tests.engine.traffic import EVERYTHING, Traffic
from tests.seeds import seeds


class Twins:
    def __init__(self, monkeypatch):
        self.with_streaks, self.without, self.in_streaks = Engine(Pool()), Engine(Pool()), 0
        self._monkeypatch, add_charged = monkeypatch, Draft.add_charged

        def counting(draft, tasks, *places):
            self.in_streaks += len(tasks)
            add_charged(draft, tasks, *places)

        monkeypatch.setattr(Draft, "add_charged", counting)

    def round(self, messages, now):
        results = []
        for engine, fewest in ((self.with_streaks, 1), (self.without, float("inf"))):
            self._monkeypatch.setattr(streak, "FEWEST_TASKS", fewest)
            decided = engine.run_round([kit.batch(messages)], now)
            results.append([*kit.as_dicts(decided.events), *decided.delta.changes, engine.busy])
        for ours, theirs in zip_longest(*results):
            assert ours == theirs, f"{ours}, but without streaks {theirs}"

    def assert_same_state(self):
        ours, theirs = self.with_streaks.pool, self.without.pool
        assert digest(ours) == digest(theirs)
        for name in ("lent", "needed", "devices", "cells"):
            assert (getattr(ours.room, name) == getattr(theirs.room, name)).all(), name


@pytest.mark.parametrize("seed", seeds(40))
def test_streaks_change_no_decision(seed, monkeypatch):
    traffic = Traffic(seed, EVERYTHING, hosts=(3, 8, 20, 60)[seed % 4], messages=(9, 40)[seed // 4 % 2])
    twins, messages = Twins(monkeypatch), traffic.opening()
    for _ in range(30):
        print(f"--- at {traffic.now}", *map(json.dumps, messages), sep="\n")
        twins.round(messages, traffic.now)
        messages = [] if twins.without.busy else traffic.next_round(twins.without.pool)
    twins.assert_same_state()


@pytest.mark.parametrize(
    ("setup", "most_filters", "least_share"),
    [
        ([], 4_096, 0.9),
        ([kit.quota("idle", guaranteed={"cpu": 300})], 4_096, 0.7),
        ([kit.quota("g1", max={"cpu[zone=z0]": 20})], 4_096, 0.85),
        ([], 4, 0),
    ],
    ids=["by default", "beside an unused guarantee", "beside a ceiling on a label", "when the caches overflow"],
)
def test_everyday_work_is_placed_in_streaks(setup, most_filters, least_share, monkeypatch):
    monkeypatch.setattr(views, "_MOST_FILTERS", most_filters)
    twins, load = Twins(monkeypatch), workload.everyday(workload.generate(120))
    twins.round([*load.hosts, *load.quotas, *setup], 0)
    tasks = load.fill[:1_200]
    for start in range(0, len(tasks), 300):
        twins.round(tasks[start : start + 300], 1 + start)
    twins.assert_same_state()
    assert twins.in_streaks >= least_share * len(tasks)


def test_a_hold_counts_the_tasks_of_a_group_whose_ceiling_has_just_gone(monkeypatch):
    twins, limited = Twins(monkeypatch), {"group": "lab", "time_limit": 5}
    opening = [kit.policy(hold_after=1), kit.host("oak", cpu=6), kit.host("elm", cpu=2), kit.quota("*")]
    twins.round([opening, kit.quota("lab", max={"cpu": 6}), kit.task("first", cpu=3, group="lab", time_limit=900)], 0)
    twins.round([kit.task("wide", cpu=6, **limited)], 1)
    twins.round([], 100)
    twins.round([kit.quota("lab"), kit.task("short", **limited)], 100)
    assert "lab" in twins.without.pool.holds.on_quota and twins.without.pool.tasks["short"].running
    twins.assert_same_state()


_ALL_64_GPUS = """
from tests.engine import kit
from tests.runtime.interpreted import interpreting

with interpreting():
    pool = kit.Bench(kit.host("oak", gpu=64))
    pool.send({work})
    print(max(task.seat.gpus for task in pool.pool.tasks.values()), pool.pool.room.devices.sum())
"""


@pytest.mark.parametrize(
    ("work", "last"),
    [
        ('kit.many(16, kit.task, "t", gpu=4)', (60, 61, 62, 63)),
        ('kit.job("like", kit.part("p", 16, gpu=4))', (60, 61, 62, 63)),
        ('kit.job("unlike", kit.part("p", 1, gpu=63), kit.part("q", 2, gpu=0.5))', (63,)),
    ],
)
def test_interpreted_kernels_can_take_the_last_of_64_gpus(work, last):
    assert subprocess.check_output([sys.executable, "-c", _ALL_64_GPUS.format(work=work)], text=True) == f"{last} 0\n"

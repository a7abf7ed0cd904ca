"""Placing in bulk must give the very events and state that placing one by one does."""

import math
import random
from unittest.mock import patch

import pytest

from allotd.engine.engine import Engine
from allotd.engine.fit import views
from allotd.engine.place import bulk
from allotd.journal.snapshot import digest
from allotd.state.pool import Pool
from tests.engine import kit
from tests.engine.ordeal import steps_in_a_round
from tests.engine.traffic import EVERYTHING, Traffic, seeds
from tests.state.recount import check_books


class Twins:
    def __init__(self, fewest=1):
        self.engine, self._twin, self._standby = Engine(Pool()), Engine(Pool()), Pool()
        self.fewest, self.in_bulk = fewest, 0

    def run_round(self, messages, now):
        kernel = bulk.place_in_turn

        def counted(*arguments):
            self.in_bulk += (count := kernel(*arguments))
            return count

        with patch.object(bulk, "FEWEST", self.fewest), patch.object(bulk, "place_in_turn", counted):
            decided = self.engine.run_round([kit.batch(messages)], now)
        with patch.object(bulk, "FEWEST", math.inf):
            one_by_one = self._twin.run_round([kit.batch(messages)], now)
        self._standby.apply_round(decided.delta)
        assert kit.as_dicts(decided.events) == kit.as_dicts(one_by_one.events)
        assert digest(self.engine.pool) == digest(self._twin.pool) == digest(self._standby)
        check_books(self.engine.pool)


@pytest.mark.parametrize("seed", seeds(24))
def test_among_every_other_kind_of_work(seed):
    features = [feature for feature in EVERYTHING if feature != "spares" and (seed % 4 < 2 or feature != "guarantees")]
    traffic, twins = Traffic(seed, features, hosts=(20, 60)[seed % 2], shapes=8, messages=40), Twins()
    messages = traffic.opening()
    for _ in range(12):
        twins.run_round(messages, traffic.now)
        messages = traffic.next_round(twins.engine.pool)


@pytest.mark.parametrize("seed", seeds(12))
def test_long_runs_down_a_tree_of_groups(seed, monkeypatch):
    monkeypatch.setattr(views, "MOST_ENTRIES", (4096, 30, 4)[seed % 3])
    monkeypatch.setattr(bulk, "_MOST_FILTERS", (64, 3)[seed % 4 == 3])
    draw, twins = random.Random(seed), Twins(fewest=bulk.FEWEST)
    groups = ["/".join(draw.choices("abc", k=draw.randint(1, 3))) for _ in range(16)]
    messages = [kit.quota("*")]
    for group in draw.sample(groups, 8):
        ceiling = draw.choice([{}, {}, {"cpu": 400}, {"tasks": 200}, {"seats": 60}, {"dongles": 0}])
        share = {"weight": draw.choice([0.5, 1, 3]), "tier": draw.choice([0, 0, 0, 1])}
        if seed % 2:
            share["guaranteed"] = draw.choice([{}, {"cpu": 20}, {"cpu": 90}, {"cpu": 300, "memory": "200G"}])
        messages.append(kit.quota(group, max=ceiling, **share))
    for number in range(150):
        size, reserved = draw.choice([8, 16]), draw.choice(["", "", "", "", groups[0]])
        fields = {"cpu": size, "memory": f"{4 * size}G", "seats": 8, "zone": draw.choice("xy")}
        messages.append(kit.host(f"h{number}", **fields, reserved_for=reserved))
    twins.run_round(messages, 0)

    for round in range(1, 7):
        running = [task.id for task in twins.engine.pool.tasks.values() if task.running]
        messages = [kit.finish(id) for id in draw.sample(running, len(running) // 3)]
        for number in range(400):
            amounts = {"cpu": draw.choice([1, 1, 2, 4]), "memory": draw.choice(["2G", "5G"]), "seats": number % 5 // 4}
            terms = {"group": draw.choice(groups), "priority": draw.choice([0, 0, 1]), "timeout": draw.choice([0, 2])}
            messages.append(kit.task(f"t{round}-{number}", **amounts, **terms, prefer={"zone": draw.choice("xxy")}))
        twins.run_round(messages, round)
    assert twins.in_bulk > (100 if bulk._MOST_FILTERS > 3 else 0)


def test_a_run_stops_short_of_what_an_idle_group_is_guaranteed():
    twins = Twins()
    twins.run_round([kit.quota("*"), kit.quota("idle", guaranteed={"cpu": 30}), kit.many(10, kit.host, "h", cpu=10)], 0)
    twins.run_round(kit.many(100, kit.task, "t", group="busy"), 1)
    assert (twins.in_bulk, len(twins.engine.pool.waiting)) == (70, 30)


def test_groups_that_ran_dry_cost_no_steps_after_a_preemption():
    twins = Twins()
    quotas = kit.quota("*"), kit.quota("a/y", tier=1), kit.quota("b", weight=2), kit.quota("c", tier=1)
    hosts = kit.host("h", cpu=100), kit.host("s", seats=1), kit.host("d", disk="1T")
    twins.run_round([*quotas, *hosts, kit.task("victim", group="b", seats=1, preemptible=True)], 0)
    twins.run_round(kit.many(300, kit.task, "w", group="c", disk="1G", require={"zone": "z"}), 1)
    brief = [kit.task(f"x{n}", group=f"a/x{n}", cpu=1) for n in range(40)]
    others = kit.many(30, kit.task, "y", group="a/y", cpu=1), kit.task("urgent", group="b", seats=1, priority=1)
    with steps_in_a_round(200):
        twins.run_round([kit.host("d", disk="1T", zone="z"), brief, *others], 2)
    assert twins.engine.busy
    assert twins.in_bulk > 40


def test_amounts_that_would_overflow_are_placed_one_by_one():
    twins = Twins()
    twins.run_round(kit.many(8_200, kit.host, "h", memory=2**50), 0)
    twins.run_round([kit.task(f"t{n}", memory=2**50, group="ab"[n == 0]) for n in range(8_200)], 1)
    assert not twins.engine.pool.waiting
    assert not twins.in_bulk


@pytest.mark.parametrize("rule", [kit.rule("diversity", max=2), kit.rule("exclusivity", "rack"), kit.rule("quorum")])
def test_a_large_gang_leaves_the_books_as_its_tasks_would_one_by_one(rule):
    """The standby applies its assignments singly."""
    twins = Twins()
    twins.run_round([kit.host(f"h{n}", cpu=4, rack=f"r{n % 5}") for n in range(20)], 0)
    soft = kit.rule("balance", "zone", soft=True)
    parts = kit.part("p", 12, rules=[rule, soft]), kit.part("q", 5, cpu=2)
    twins.run_round([kit.job("j", *parts, group="a/b", preemptible=True)], 1)
    twins.run_round([kit.resize("j", name="p", count=20)], 2)
    assert sum(task.running for task in twins.engine.pool.tasks.values()) == 25

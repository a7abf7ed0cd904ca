"""The scan's memory must never change its answer, whichever view serves a request and however full the tables are."""

import random

import numpy as np
import pytest

from allotd.engine.fit import index as indexing
from allotd.engine.fit.finder import Finder
from allotd.engine.plugins import Plugins
from allotd.kernels.fit import recency, scan, views
from allotd.kernels.fit.best import NO_FILTER, find_host
from allotd.kernels.rows import ALL_FENCES, RANK
from allotd.messages.commands import Machine, Match, Request, Rule, SetHost, SubmitTask, Terms, UpdateHost
from allotd.state import apply
from allotd.state.pool import Pool
from tests.engine import kit


def request(draw):
    in_a, gpu = (Match("zone", ("a",)),), [("gpu", draw.choice([300, 1_000]))] * (draw.random() < 0.3)
    resources = ("cpu", draw.randint(1, 4_000)), *gpu, ("memory", draw.randint(1, 8 << 30))
    kinds = draw.sample(["affinity", "diversity", "quorum", "exclusivity", "balance"], draw.choice([0, 0, 1, 2]))
    levels = {kind: draw.choice(["host", "rack"] if kind != "exclusivity" else ["host"]) for kind in kinds}
    rules = tuple(Rule(kind, draw.choice("rs"), level, draw.random() < 0.3) for kind, level in levels.items())
    return Request(resources, *draw.choice([(), (in_a,), ((), in_a)]), rules=rules, ports=int(draw.random() < 0.2))


def set_host(pool, number, draw):
    resources = (
        ("cpu", draw.choice([4_000, 8_000])),
        ("gpu", draw.choice([0, 2_000])),
        ("memory", draw.choice([8, 32]) << 30),
    )
    labels = ("rack", f"r{number // 50}"), ("zone", draw.choice("ab"))
    machine = Machine(resources, labels[draw.random() < 0.05 :], ports=((1, 2),) * (number % 3 == 0))
    apply.apply(pool, SetHost(f"h{number}", machine, UpdateHost(f"h{number}")))


def best_of_all(finder, task, bias):
    keys = scan.host_keys(finder.scorer(task).tables, bias, task.shape.ask)
    ties = np.flatnonzero(keys == keys.min())
    return ties[finder.pool.room.rows[ties, RANK].argmin()] if keys.min() < scan.BLOCKED else -1


@pytest.mark.parametrize(
    ("seed", "requests", "most_views", "earns_at_once"),
    [(0, 40, 1_024, False), (1, 40, 1_024, True), (2, 5_000, 1_024, False), (3, 200, 8, True)],
    ids=["shared views", "exact views", "every request differs", "views are reused"],
)
def test_a_view_answers_as_a_look_at_every_host_does(seed, requests, most_views, earns_at_once, monkeypatch):
    monkeypatch.setattr(views, "_MOST_VIEWS", most_views)
    draw, pool = random.Random(seed), Pool()
    for number in range(1_500):
        set_host(pool, number, draw)
    requests = [request(draw) for _ in range(requests)]
    tasks = apply.tasks.submit(pool, [SubmitTask(f"t{n}", "g", draw.choice(requests), Terms()) for n in range(5_000)])
    finder = Finder(pool, Plugins())
    finder.refresh()
    for step, task in enumerate(draw.choices(tasks, k=8_000)):
        if step % 1_000 == 999:  # so many at once are sorted as they are entered
            for leaving in draw.sample([each for each in tasks if each.slot >= 0], 100):
                pool.vacate([leaving])
        if task.slot >= 0:
            pool.vacate([task])
            continue
        if earns_at_once:
            finder.index.views.savings[:, views.SAVED] = views.LEAST_SAVING + 1
        slot = finder.best(task)
        assert slot == best_of_all(finder, task, finder.bias(task, ALL_FENCES))
        if slot >= 0:
            pool.occupy([task], [(slot, finder.seat(task, slot))])
    assert finder.index.tables.recency[recency.COUNTERS, recency.EDITION] > 1


def test_views_outlast_hosts_that_change_their_labels():
    draw, pool = random.Random(0), Pool()
    for number in range(300):
        set_host(pool, number, draw)
    tasks = apply.tasks.submit(pool, [SubmitTask(f"t{n}", "g", request(draw), Terms()) for n in range(20)])
    finder, outlasted = Finder(pool, Plugins()), 0
    finder.refresh()
    for _ in range(100):
        before = finder.index
        chosen = pool.hosts.by_slot[finder.best(draw.choice(tasks))]
        set_host(pool, int(chosen.id[1:]), draw)
        finder.refresh()
        outlasted += finder.index is not before and finder.index.views is before.views
        for task in draw.sample(tasks, 10):
            assert finder.best(task) == best_of_all(finder, task, finder.bias(task, ALL_FENCES))
    assert outlasted > 50


def test_filter_rows_hold_for_as_long_as_the_index_is_the_same(monkeypatch):
    monkeypatch.setattr(indexing, "_MOST_FILTERS", 8)
    hosts = [kit.host(f"h{n}", cpu=2, rack=f"r{n}") for n in range(20)]
    pool = kit.Bench(hosts, [kit.task(f"t{n}", require={"rack": f"r{n}"}) for n in range(20)]).pool
    finder, index, rows, indexes = Finder(pool, Plugins()), None, {}, 0
    for task in pool.tasks.values():
        row = finder.filter_row(task)
        if finder.index is not index:
            index, rows, indexes = finder.index, {}, indexes + 1
        rows[task] = row
        for each, row in rows.items():
            assert find_host(index, pool.room.ask(each.shape), row, ALL_FENCES, indexing.NO_RULES) == each.slot
    assert 1 < indexes < 10


def test_a_task_with_another_strategy_has_no_filter_row():
    tasks = [kit.task(strategy, strategy=strategy) for strategy in ("pack", "spread")]
    pool = kit.Bench(kit.host("oak"), tasks).pool
    finder = Finder(pool, Plugins())
    assert finder.filter_row(pool.tasks["pack"]) != NO_FILTER
    assert finder.filter_row(pool.tasks["spread"]) == NO_FILTER

"""The scan's memory must never change its answer, through every kind of compaction of the recency list."""

import random

import numpy as np
import pytest

from allotd.engine.fit.finder import Finder
from allotd.engine.plugins import Plugins
from allotd.kernels.fit import recency, scan
from allotd.kernels.rows import ALL_FENCES, RANK
from allotd.messages.commands import Machine, Match, Request, Rule, SetHost, SubmitTask, Terms, UpdateHost
from allotd.state import apply
from allotd.state.pool import Pool


def request(draw):
    in_a, gpu = (Match("zone", ("a",)),), [("gpu", draw.choice([300, 1_000]))] * (draw.random() < 0.3)
    resources = ("cpu", draw.randint(1, 4_000)), *gpu, ("memory", draw.randint(1, 8 << 30))
    kinds = draw.sample(["affinity", "diversity", "quorum", "exclusivity", "balance"], draw.choice([0, 0, 1, 2]))
    levels = {kind: draw.choice(["host", "rack"] if kind != "exclusivity" else ["host"]) for kind in kinds}
    rules = tuple(Rule(kind, draw.choice("rs"), level, draw.random() < 0.3) for kind, level in levels.items())
    return Request(resources, *draw.choice([(), (in_a,), ((), in_a)]), rules=rules, ports=int(draw.random() < 0.2))


@pytest.mark.parametrize("seed", range(3))
def test_a_view_answers_as_a_look_at_every_host_does(seed, monkeypatch):
    monkeypatch.setattr(recency, "_LEAST_SLACK", 64)
    draw, pool = random.Random(seed), Pool()
    for number in range(1_500):
        resources = (
            ("cpu", draw.choice([4_000, 8_000])),
            ("gpu", draw.choice([0, 2_000])),
            ("memory", draw.choice([8, 32]) << 30),
        )
        labels = ("rack", f"r{number // 50}"), ("zone", draw.choice("ab"))
        machine = Machine(resources, labels[draw.random() < 0.05 :], ports=((1, 2),) * (number % 3 == 0))
        apply.apply(pool, SetHost(f"h{number}", machine, UpdateHost(f"h{number}")))
    requests = [request(draw) for _ in range(40)]
    tasks = apply.tasks.submit(pool, [SubmitTask(f"t{n}", "g", draw.choice(requests), Terms()) for n in range(5_000)])
    finder, room = Finder(pool, Plugins()), pool.room
    finder.refresh()
    for task in draw.choices(tasks, k=8_000):
        if task.slot >= 0:
            pool.vacate([task])
            continue
        slot, scorer, bias = finder.best(task), finder.scorer(task), finder.bias(task, ALL_FENCES)
        keys = scan.host_keys(scorer.tables, bias, task.shape.ask)
        ties = np.flatnonzero(keys == keys.min())
        assert slot == (ties[room.rows[ties, RANK].argmin()] if keys.min() < scan.BLOCKED else -1)
        if slot >= 0:
            pool.occupy([task], [(slot, finder.seat(task, slot))])
    counters = scorer.tables.recency[recency.COUNTERS]
    assert counters[recency.COMPACTIONS] > counters[recency.FULL_COMPACTIONS] > 1

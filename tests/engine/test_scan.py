"""The scan's memory must never change its answer, through every kind of compaction of the recency list."""

import random

import numpy as np
import pytest

from allotd.engine.fit.finder import Finder
from allotd.engine.plugins import Plugins
from allotd.kernels.fit import recency, scan
from allotd.kernels.rows import RANK
from allotd.messages.commands import Machine, Match, Request, SetHost, SubmitTask, Terms, UpdateHost
from allotd.state import apply
from allotd.state.pool import Pool


@pytest.mark.parametrize("seed", range(3))
def test_a_view_answers_as_a_look_at_every_host_does(seed, monkeypatch):
    monkeypatch.setattr(recency, "_LEAST_SLACK", 64)
    draw, pool = random.Random(seed), Pool()
    for number in range(1_500):
        resources = (("cpu", draw.choice([4_000, 8_000])), ("memory", draw.choice([8, 32]) << 30))
        machine = Machine(resources, (("zone", draw.choice("ab")),))
        pool.apply(SetHost(f"h{number}", machine, UpdateHost(f"h{number}")))
    in_a = (Match("zone", ("a",)),)
    requests = [
        Request((("cpu", draw.randint(1, 4_000)), ("memory", draw.randint(1, 8 << 30))), *labels)
        for labels in [(), (in_a,), ((), in_a)] * 4
    ]
    tasks = [apply.tasks.submit(pool, SubmitTask(f"t{n}", "g", draw.choice(requests), Terms())) for n in range(5_000)]
    finder, room = Finder(pool, Plugins()), pool.room
    finder.refresh()
    for task in draw.choices(tasks, k=10_000):
        if task.slot >= 0:
            pool.vacate(task)
            continue
        slot, scorer, bias = finder.best(task), finder.scorer(task), finder.filter(task).bias
        keys = scan.host_keys(scorer.tables, bias, task.shape.ask)
        ties = np.flatnonzero(keys == keys.min())
        assert slot == (ties[room.rows[ties, RANK].argmin()] if keys.min() < scan.BLOCKED else -1)
        if slot >= 0:
            pool.occupy(task, slot, None)
    counters = scorer.tables.recency[recency.COUNTERS]
    assert counters[recency.COMPACTIONS] > counters[recency.FULL_COMPACTIONS] > 1

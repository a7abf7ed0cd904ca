"""A plug-in that raises because of a host costs only that host, and fails no work."""

import numpy as np
import pytest

from allotd.engine.constraints import Block
from allotd.engine.engine import Engine
from allotd.engine.plugins import Plugins
from allotd.state.pool import Pool
from tests.engine.kit import Bench, batch, host, job, many, part, policy, task


def ages(hosts):
    column = hosts.label("age")
    return np.array([int(value or 0) for value in column.values])[column.codes]


def young(hosts, request):
    yield Block("old", ages(hosts) > 5)


def young_and_roomy(hosts, request):
    yield Block("old", (hosts.free("cpu") < 0) | (ages(hosts) > 5))


def fleet(**labels):
    return [host(id, cpu=2, labels={"age": age}) for id, age in labels.items()]


@pytest.mark.parametrize("constraint", [young, young_and_roomy])
def test_the_host_is_left_out_and_the_rest_are_still_judged(constraint):
    pool = Bench(fleet(a="ten", b="9", c="1", d="2", e="ten"), plugins=Plugins({"young": constraint}))
    pool.send(job("j", part("w", 2)), many(3, task, "t"))
    assert pool.by_host() == {"c": 2, "d": 2}
    blocked = pool.last("task.pending")["hosts"]["blocked"]
    assert (blocked["plugin:young"], blocked["old"]) == (2, 1)
    assert pool.send(fleet(e="3")) == ["t2 starts on e"]


def test_the_round_names_the_hosts_for_the_log():
    engine = Engine(Pool(), Plugins({"young": young}))
    fault = engine.run_round([batch(fleet(a="ten", b="1", c="x"), task("t"))], 1.0).plugin_faults["young"]
    assert (fault.hosts, type(fault.error)) == (["a", "c"], ValueError)
    assert engine.run_round([], 2.0).plugin_faults == {}


def test_thousands_of_hosts_at_fault_take_few_calls():
    calls = []
    plugins = Plugins({"young": lambda hosts, request: calls.append(1) or young(hosts, request)})
    pool = Bench(fleet(**{f"h{n}": "ten" if n != 1_234 else "1" for n in range(2_000)}), plugins=plugins)
    assert pool.send(task("t")) == ["t starts on h1234"]
    assert len(calls) < 20


def test_a_cost_counts_as_nothing_on_that_host():
    plugins = Plugins(costs={"age": lambda hosts, request: ages(hosts)})
    pool = Bench(fleet(a="9", b="1", c="ten"), policy(weights={"age": 100}), plugins=plugins)
    assert pool.send(many(2, task, "t", cpu=2)) == ["t0 starts on c", "t1 starts on b"]


@pytest.mark.parametrize("broken", [lambda hosts, request: 1 / 0, lambda hosts, request: [Block("x", [True] * 1_000)]])
def test_work_waits_for_a_plug_in_that_is_broken_for_everybody(broken):
    pool = Bench(fleet(a="1"), plugins=Plugins({"broken": broken}))
    assert pool.send(task("t")) == ["t waits: NO_MATCHING_HOST"]
    assert pool.last("task.pending")["hosts"]["blocked"] == {"plugin:broken": 1}

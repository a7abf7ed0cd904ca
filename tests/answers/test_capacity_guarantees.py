"""A loss that takes away the room of a guarantee is not survived."""

import random
from itertools import combinations

import pytest

from allotd.analysis.asking import as_in_a_round
from allotd.analysis.capacity.census import Census
from allotd.analysis.capacity.loss import try_loss
from allotd.analysis.capacity.proof import proven_bound
from allotd.analysis.capacity.survival import capacity
from allotd.analysis.host_names import named_hosts
from allotd.analysis.progress import quietly
from tests.engine.kit import Bench, adopt, host, job, many, part, quota, rule, task, update

FOUR = [many(4, host, "h", cpu=16), quota("*")]
MODELS = [host(f"h{n}", gpu=4, labels={"model": model}) for n, model in enumerate(["h100", "h100", "a10", "a10"])]


def owner(group="owner", **guaranteed):
    return quota(group, guaranteed=guaranteed)


CASES = {
    "enough is left": ([FOUR, owner(cpu=32)], "h0,h1", []),
    "nothing runs": ([FOUR, owner(cpu=48)], "h0,h1", [("owner", "cpu", 16, 0)]),
    "its own tasks move into it": (
        [FOUR, owner(cpu=40), adopt("t", "h0", cpu=8, group="owner")],
        "h0,h1",
        [("owner", "cpu", 8, 0)],
    ),
    "borrowed room can be reclaimed": ([FOUR, owner(cpu=32), adopt("t", "h3", cpu=16, preemptible=True)], "h0,h1", []),
    "but not from within a guarantee": (
        [FOUR, owner(cpu=32), owner("b", cpu=16), adopt("t", "h3", cpu=16, group="b", preemptible=True)],
        "h0,h1",
        [("owner", "cpu", 16, 0)],
    ),
    "a host that a task has to itself is no room": (
        [FOUR, owner(cpu=40), adopt("t", "h3", rules=[rule("exclusivity")])],
        "h0",
        [("owner", "cpu", 8, 0)],
    ),
    "nor is the host to which that task moves": (
        [FOUR, owner(cpu=40), adopt("t", "h3", rules=[rule("exclusivity")], group="owner"), owner("b", cpu=16)],
        "h3",
        [("owner", "cpu", 8, 0)],
    ),
    "a subgroup's is carved out": ([FOUR, owner(cpu=32), owner("owner/a", cpu=24)], "h0,h1", []),
    "and is named too": (
        [FOUR, owner(cpu=32), owner("owner/a", cpu=24)],
        "h0,h1,h2",
        [("owner", "cpu", 8, 0), ("owner/a", "cpu", 8, 0)],
    ),
    "on a label": ([MODELS, owner(**{"gpu[model=h100]": 6})], "h0", [("owner", "gpu[model=h100]", 2, 0)]),
    "other hosts do not matter to that": ([MODELS, owner(**{"gpu[model=h100]": 6, "gpu": 8})], "h2,h3", []),
    "it was short already": ([FOUR, owner(cpu=70)], "h0", [("owner", "cpu", 22, 6)]),
    "and gets no shorter": ([MODELS, owner(**{"gpu[model=h100]": 9})], "h3", []),
    "hosts of others": ([FOUR, update("h3", reserved_for="b"), owner(cpu=48)], "h0", [("owner", "cpu", 16, 0)]),
}


@pytest.mark.parametrize(("messages", "lose", "expected"), CASES.values(), ids=CASES)
def test_what_a_guarantee_would_lack(messages, lose, expected):
    bench = Bench(messages)
    report = capacity(bench.engine.finder, named_hosts(bench.pool, [lose]))
    found = report.failure.guarantees if report.failure else []
    assert [(one.group, one.resource, one.lacks, one.lacked) for one in found] == expected
    assert bool(report.failure) == bool(expected)
    assert not expected or report.survives.at_most < len(report.lost)


def test_every_form_of_the_command_says_so(allotd):
    file = allotd.file(FOUR, owner(cpu=48), adopt("t", "h0"))
    told = allotd("capacity", "--file", file, "--lose", "h1,h2,h3", status=1).stdout
    assert "is not survived" in told and "owner cpu 48 33 0" in " ".join(told.split())
    report = allotd.json("capacity", "--file", file)
    assert report["survives"] == {"at_least": 0, "at_most": 0}
    idle = allotd("capacity", "--file", allotd.file(many(100, host, "h", cpu=16), owner(cpu=160))).stdout
    assert "owner" in idle and "can lose any 90 of its 100 hosts at once, and no more" in idle


def test_the_bounds_agree_with_trying_every_loss():
    proven = 0
    for seed in range(30):
        draw = random.Random(seed)
        hosts = [host(f"h{n}", cpu=draw.randint(3, 8), labels={"model": draw.choice("ab")}) for n in range(5)]
        quotas = [owner(name, **{draw.choice(["cpu", "cpu[model=a]"]): draw.randint(1, 4)}) for name in "xy"]
        terms = [{"group": draw.choice("xyz"), "preemptible": draw.random() < 0.3} for _ in range(3)]
        work = [task("s", cpu=2, **terms[0]), task("t", **terms[1]), job("j", part("w", 2), restart="job", **terms[2])]
        finder = as_in_a_round(Bench(hosts, quota("*"), quotas, work).engine.finder)
        census = Census(finder)
        losses = (loss for size in range(1, 6) for loss in combinations(census.alive.tolist(), size))
        truth = len(next(loss for loss in losses if try_loss(finder, loss).places is None)) - 1
        survives = capacity(finder).survives
        assert proven_bound(census, 4, quietly) <= truth == survives.at_least == survives.at_most, seed
        proven += proven_bound(census, 4, quietly)
    assert proven > 5


@pytest.mark.parametrize(("ceiling", "survives"), [(4, 0), (64, 1)])
def test_a_task_that_has_its_host_to_itself_moves_only_within_its_ceiling(allotd, ceiling, survives):
    alone = adopt("t", "small", group="a", rules=[rule("exclusivity")])
    file = allotd.file(host("small", cpu=4), host("big", cpu=64), quota("a", max={"cpu": ceiling}), alone)
    report = allotd.json("capacity", "--file", file, "--lose", "small", status=1 - survives)
    assert report["survives"] == {"at_least": survives, "at_most": survives}

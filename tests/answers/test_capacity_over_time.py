"""`capacity` against what the engine really does on a loss, with holds, guarantees, limits and unreliable hosts."""

import random
from itertools import combinations

import pytest

from allotd.analysis.asking import as_in_a_round
from allotd.analysis.capacity.census import Census
from allotd.analysis.capacity.growth import growth
from allotd.analysis.capacity.loss import try_loss
from allotd.analysis.capacity.proof import proven_bound
from allotd.analysis.capacity.survival import capacity
from allotd.analysis.host_names import named_hosts
from allotd.analysis.progress import quietly
from allotd.engine.plugins import Plugins
from allotd.journal.snapshot import digest
from tests.engine.kit import Bench, adopt, batch, host, job, many, part, policy, quota, task, update


def h100(id, **fields):
    return host(id, gpu=2, labels={"model": "h100"}, **fields)


def held(**terms):
    """`big` holds b, the only other host with room."""
    pool = Bench(policy(hold_after=1), host("a", cpu=2), host("b", cpu=4), adopt("t", "a", cpu=2, **terms))
    pool.send(adopt("stays", "b", cpu=1, time_limit=1_000), task("big", cpu=4, group="other"))
    pool.wait(900)
    assert pool.pool.holds.on_slot
    return pool


def kept(cpu, **terms):
    opening = [quota("*"), many(2, host, "b", cpu=2), host("a", cpu=2), adopt("t", "a", cpu=2, **terms)]
    return Bench(opening, quota("owner", guaranteed={"cpu": cpu}))


def capped(most):
    hosts = [host("a", gpu=2), h100("b"), quota("default", max={"gpu[model=h100]": most})]
    return Bench(hosts, adopt("t", "a", gpu=2))


def planned(**terms):
    return Bench(many(1, host, "b"), host("a"), adopt("t", "a", **terms), update("b0", state="draining", down_at=500))


def leased(until, *returns):
    pool = Bench(host("b", lease=30), host("a"), adopt("t", "a"))
    for time in returns:
        pool.send(host("b", lease=30), at=time)
    pool.wait(until)
    return pool


def bad_gpu(*bad):
    pool = Bench(many(1, host, "b", gpu=2), host("a", gpu=1), job("j", part("t", 2, gpu=1), restart="job"))
    pool.send(update("b0", bad_gpus=list(bad)))
    return pool


CASES = {
    "a hold does not bind displaced work": (held, True),
    "but does if it is preemptible and could not be evicted": (lambda: held(preemptible=True, max_attempts=2), False),
    "kept room moves aside": (lambda: kept(2), True),
    "kept room that cannot": (lambda: kept(3), False),
    "preemptible work borrows it": (lambda: kept(3, preemptible=True), True),
    "its owner uses it": (lambda: kept(4, group="owner"), True),
    "room under a ceiling on a label": (lambda: capped(2), True),
    "none": (lambda: capped(1), False),
    "it would end before the maintenance": (lambda: planned(time_limit=100), True),
    "it would not": (lambda: planned(time_limit=1_000), False),
    "a host that was heard lately": (lambda: leased(10), True),
    "a silent host": (lambda: leased(25), False),
    "a host on probation": (lambda: leased(85, 40, 80), False),
    "good GPUs": (bad_gpu, True),
    "a bad one is not given back": (lambda: bad_gpu(0), False),
}


@pytest.mark.parametrize(("build", "survives"), CASES.values(), ids=CASES)
def test_a_loss_is_survived_if_and_only_if_the_engine_places_its_tasks_again(build, survives):
    pool = build()
    ran, before = set(pool.running), digest(pool.pool)
    report = capacity(pool.engine.finder, named_hosts(pool.pool, ["a"]))
    assert digest(pool.pool) == before
    assert (report.failure is None) == survives
    assert survives or report.survives.at_most == 0
    pool.send(update("a", state="down"))
    assert (ran <= set(pool.running)) == survives


def test_counting_proves_no_loss_that_kept_room_or_a_ceiling_would_spoil():
    proven = 0
    for seed in range(40):
        draw = random.Random(seed)
        hosts = [(h100 if draw.random() < 0.4 else host)(f"h{n}", cpu=draw.randint(2, 6)) for n in range(6)]
        hosts = [each | {"resources": each["resources"] | {"gpu": 2}} for each in hosts]
        quotas = [
            quota("owner", guaranteed=draw.choice([{}, {"cpu": draw.randint(1, 9)}, {"gpu": draw.randint(1, 5)}])),
            quota("default", max={"gpu[model=h100]": draw.randint(0, 3)}),
        ]
        work = [
            task(
                f"t{n}",
                cpu=draw.randint(1, 2),
                gpu=draw.randint(0, 1),
                group=draw.choice(["default", "default", "owner"]),
            )
            for n in range(4)
        ]
        finder = as_in_a_round(Bench(hosts, quotas, work).engine.finder)
        bound = proven_bound(census := Census(finder), 3, quietly)
        for size in range(1, bound + 1):
            assert all(
                try_loss(finder, loss).places is not None for loss in combinations(census.alive.tolist(), size)
            ), seed
        proven += bound
    assert proven > 20


def test_a_lowered_time_limit_is_a_quota_that_would_keep_a_task_waiting():
    pool = Bench(many(2, host, "h"), task("t", time_limit=100))
    pool.send(quota("default", time_limit=10))
    assert capacity(pool.engine.finder).over_quota == ["default"]


def test_no_hosts_are_bought_for_work_that_waits_for_other_work():
    pool = Bench(host("h"), task("first"), task("second", after=["first"]), task("third"))
    grown = growth(pool.pool, Plugins(), batch(host("small")).commands)
    assert ([each.count for each in grown.add], grown.placed, grown.unplaced, grown.quota_blocked) == (
        [1],
        ["third"],
        [],
        [],
    )

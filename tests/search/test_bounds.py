"""Large jobs that do not fit are proven so; the rest end in SEARCH_LIMIT, within their steps."""

from collections import Counter

import pytest

from allotd.engine.search import SEARCH_STEPS, problem, search
from allotd.engine.search.shortlists import Shortlists
from allotd.kernels.rows import ALL_FENCES
from tests.engine.kit import Bench, host, job, part, rule
from tests.search import judge
from tests.search.worlds import world_of

# 30 racks of 10 hosts, in zones of 120, 120 and 60.
HOSTS = [host(f"h{n}", cpu=10, gpu=2, rack=f"r{n // 10}", zone=f"z{n // 120}") for n in range(300)]
PRIMES = (113, 127, 131, 137)
APART, NEAR = rule("diversity"), rule("affinity", "rack")


def unlike(parts, count, cpu, **fields):
    return [part(f"p{n}", count, cpu=cpu + n / 1000, **fields) for n in range(parts)]


def in_racks_of_their_own(count):
    return [part(f"p{n}", cpu=1 + n / 100, rules=[rule("exclusivity", "rack", name=f"n{n}")]) for n in range(count)]


@pytest.mark.parametrize(
    ("parts", "most"),
    [
        (lambda n: [part("w", n, cpu=3)], 900),
        (lambda n: [part("w", n, gpu=0.4)], 1_200),
        (lambda n: [part("a", 300, cpu=7), part("b", n, cpu=1)], 900),
        (lambda n: [*unlike(n, 1, 6), part("dust", 50, cpu=0.1)], 300),
        (lambda n: unlike(n, 1, 1, rules=[rule("diversity", "rack")]), 30),
        (lambda n: [part("w", n, rules=[rule("diversity", "rack", max=3), rule("diversity", "zone", max=25)])], 68),
        (lambda n: [part("w", n, rules=[rule("balance", "zone"), APART])], 182),
        (lambda n: unlike(n, 1, 1, rules=[NEAR, APART]), 10),
        (lambda n: [part(f"p{i}", 6, cpu=6, rules=[rule("affinity", "rack", name=f"n{i}")]) for i in range(n)], 30),
        (lambda n: [*unlike(n, 1, 6, require={"zone": "z2"}), part("free", 20, cpu=7)], 60),
    ],
    ids=["room", "gpus", "totals", "large", "domains", "nested", "balance", "affinity", "rivals", "labels"],
)
def test_the_largest_job_that_fits_is_placed_and_one_more_is_disproved(parts, most):
    fits, too_large = (world_of(HOSTS, [job("j", *parts(n))]) for n in (most, most + 1))
    assert search(fits.finder, fits.tasks, ALL_FENCES).places
    found = search(too_large.finder, too_large.tasks, ALL_FENCES)
    assert (found.places, found.proven) == (None, True)


def test_a_resource_that_no_host_has_is_a_proof_among_many_parts():
    world = world_of(HOSTS, [job("j", *unlike(200, 3, 1), part("odd", resources={"fpga": 1}))])
    found = search(world.finder, world.tasks, ALL_FENCES)
    assert (found.places, found.proven) == (None, True)


@pytest.mark.parametrize("steps", [SEARCH_STEPS, 4 * SEARCH_STEPS])
def test_a_search_that_settles_nothing_says_so_and_keeps_to_its_steps(steps):
    world = world_of(HOSTS, [job("j", *in_racks_of_their_own(31))])
    found = search(world.finder, world.tasks, ALL_FENCES, steps=steps)
    assert (found.places, found.proven) == (None, False)
    assert steps // 2 < found.steps < steps * 5 // 4


def test_a_job_at_the_search_limit_starts_once_there_is_plainly_room():
    pool = Bench(HOSTS)
    assert pool.send(job("j", *in_racks_of_their_own(31))) == ["j waits: SEARCH_LIMIT"]
    assert pool.send(host("new", cpu=10, rack="new"))[-1] == "j is placed"


def test_a_job_whose_first_pass_uses_up_the_steps_gets_a_second():
    fussy = part("fussy", 5, cpu=0.9, require={"host": "h0"})
    world = world_of(HOSTS, [job("j", *unlike(900, 1, 1, rules=[rule("diversity", max=9)]), fussy)])
    found = search(world.finder, world.tasks, ALL_FENCES)
    assert found.places
    assert found.steps > 2 * SEARCH_STEPS


@pytest.mark.parametrize(
    ("parts", "count", "rules"),
    [
        (300, 4, [rule("balance", "zone"), rule("diversity", "rack", soft=True), APART]),
        (1, 4_000, [rule("balance", f"l{prime}", soft=True) for prime in PRIMES]),
    ],
    ids=["parts", "tasks"],
)
def test_a_job_that_is_slow_to_place_well_is_placed_by_its_hard_rules_or_given_up(parts, count, rules, monkeypatch):
    labels = [{f"l{prime}": n * n // 7 % prime for prime in PRIMES} for n in range(3_000)]
    hosts = [host(f"h{n}", cpu=4, rack=f"r{n // 10}", zone=f"z{n % 3}", labels=labels[n]) for n in range(3_000)]
    world = world_of(hosts, [job("j", *unlike(parts, count, 1, rules=rules))])
    monkeypatch.setattr(problem, "_STEPS_TO_HURRY", 10**9)
    at_leisure = search(world.finder, world.tasks, ALL_FENCES, steps=1)
    monkeypatch.setattr(problem, "_STEPS_TO_HURRY", 300 - 2 * len(world.tasks))
    hurried = search(world.finder, world.tasks, ALL_FENCES, steps=1)
    assert hurried.steps < at_leisure.steps and len(hurried.places) == parts * count
    if APART in rules:
        ids = [id for id, *_ in world.named(hurried.places)]
        assert Counter(int(id[1:]) % 3 for id in set(ids)) == {0: 400, 1: 400, 2: 400}
        monkeypatch.setattr(problem, "MOST_STEPS_OVER", 0)
        monkeypatch.setattr(problem, "_STEPS_TO_HURRY", 0)
        stopped = search(world.finder, world.tasks, ALL_FENCES, steps=1)
        assert (stopped.places, stopped.proven) == (None, False) and stopped.steps < 3 * len(world.tasks)


@pytest.mark.parametrize("kind", ["diversity", "affinity", "exclusivity"])
def test_hundreds_of_parts_do_not_each_look_at_every_host(kind, monkeypatch):
    hosts = [host(f"h{n}", cpu=2 + n % 3, rack=f"r{n // 10}", zone="z") for n in range(5_000)]
    zone = rule("affinity", "zone")
    parts = [part(f"p{n}", 2, cpu=1 + n / 1000, rules=[zone, rule(kind, "rack", name=f"n{n}")]) for n in range(200)]
    world = world_of(hosts, [job("j", *parts)])
    found = search(world.finder, world.tasks, ALL_FENCES)
    placed = []
    for item, (id, *_) in zip(world.waiting, world.named(found.places), strict=True):
        assert judge.obeys(world, item, id, placed)
        placed.append((item, id))
    monkeypatch.setattr(Shortlists, "suit", lambda *_: False)
    assert found.steps < search(world.finder, world.tasks, ALL_FENCES).steps

"""The search against an exact solver, on seeded random pools. ALLOTD_TEST_SEEDS sets how many."""

from collections import Counter

import pytest

from allotd.engine.fit.finder import ROOM_ONLY
from allotd.engine.search import exhaustive, search
from allotd.engine.search.problem import Problem
from allotd.engine.search.proofs import Prover
from allotd.journal.snapshot import digest
from allotd.kernels.rows import ALL_FENCES, FENCES, TASKS
from tests.search import judge
from tests.search.solver import least_bill
from tests.search.worlds import random_world
from tests.seeds import seeds

SEEDS = len(seeds(200))


def books(pool):
    room = pool.room
    return (
        digest(pool),
        [array.tobytes() for array in (room.rows[:, FENCES], room.rows[:, TASKS:], room.devices, room.cells)],
        {slot: dict(ports) for slot, ports in room.ports_taken.items() if ports},
        {key: (members.live, dict(members.placed)) for key, members in pool.rules.members.items()},
        {domain: dict(claims) for domain, claims in pool.rules.exclusive.items()},
        {path: +Counter(group.used) for path, group in pool.groups.by_path.items()},
        [(task.slot, task.seat) for task in pool.tasks.values()],
    )


def worlds(first, count, **sizes):
    for seed in range(first, first + count):
        print("seed", seed)
        yield random_world(seed, **sizes)


@pytest.mark.parametrize(
    ("fences", "steps", "first"), [(ALL_FENCES, 5_000, 0), (ALL_FENCES, 0, 10**6), (ROOM_ONLY, 0, 0)]
)
def test_a_small_job_is_placed_if_and_only_if_it_can_be(fences, steps, first):
    verdicts = Counter()
    for world in worlds(first, SEEDS):
        before = books(world.pool)
        found = search(world.finder, world.tasks, fences, steps=steps)
        assert books(world.pool) == before
        if found.places:
            judge.check(world, world.named(found.places), rules=bool(fences))
        else:
            assert found.proven
            assert least_bill(world, rules=bool(fences), priced=False) is None
        verdicts[bool(found.places)] += 1
    assert min(verdicts[True], verdicts[False]) > SEEDS // 8


def test_trying_everything_is_exact_by_itself_and_no_proof_is_wrong():
    """The quicker means settle most jobs first, which would hide faults in these two."""
    for world in worlds(2 * 10**6, SEEDS):
        problem = Problem(world.finder, world.tasks, ALL_FENCES, None, 0)
        places, final = exhaustive.exhaust(problem, 0)
        if places:
            judge.check(world, world.named(places))
            assert not any(Prover(problem).refutes(kind) for kind in problem.kinds)
        else:
            assert final
            assert least_bill(world, priced=False) is None


def test_cheapest_is_optimal_for_a_small_job():
    bills = []
    for world in worlds(3 * 10**6, SEEDS // 2):
        before = books(world.pool)
        places = world.named(search(world.finder, world.tasks, ALL_FENCES, cheapest=True, steps=0).places)
        assert books(world.pool) == before
        if places:
            judge.check(world, places)
            bills.append(judge.bill(world, places))
            assert bills[-1] == least_bill(world)
    assert len(set(bills)) > 5


@pytest.mark.parametrize("cheapest", [False, True])
def test_a_larger_job_is_placed_rightly_or_refused_honestly(cheapest):
    verdicts = Counter()
    for world in worlds((4 + cheapest) * 10**6, SEEDS // 5, most_hosts=20, most_tasks=20):
        before = books(world.pool)
        found = search(world.finder, world.tasks, ALL_FENCES, cheapest=cheapest, steps=2_000)
        assert books(world.pool) == before
        if found.places:
            judge.check(world, world.named(found.places))
        elif found.proven:
            assert least_bill(world, priced=False, patience=10) is None  # a rare refusal is too hard for it
        verdicts["placed" if found.places else "refused" if found.proven else "open"] += 1
    assert verdicts["open"] <= SEEDS // 50 < min(verdicts["placed"], verdicts["refused"])

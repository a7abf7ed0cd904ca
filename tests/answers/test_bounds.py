"""The bounds against brute force. ALLOTD_TEST_SEEDS runs more pools."""

import random
from itertools import combinations

import pytest

from allotd.analysis.capacity.census import Census
from allotd.analysis.capacity.fatal_loss import find_fatal_loss
from allotd.analysis.capacity.loss import try_loss
from allotd.analysis.capacity.matching import can_share
from allotd.analysis.capacity.proof import proven_bound
from allotd.analysis.capacity.survival import capacity
from allotd.analysis.host_names import named_hosts
from allotd.analysis.progress import quietly
from allotd.journal.snapshot import digest
from tests.answers.brute import Brute
from tests.answers.pools import drawn
from tests.engine.kit import Bench, adopt, host, rule
from tests.seeds import seeds

SEEDS = seeds(100)


def pools(**options):
    for seed in SEEDS:
        messages, bench = drawn(seed, **options)
        if bench.running:
            yield seed, Brute(messages, bench), bench


@pytest.mark.parametrize("alike", [False, True])
def test_small_pools_get_the_exact_answer_and_are_left_as_they_were(alike):
    for seed, brute, bench in pools(alike=alike):
        truth, before = brute.most_survived(), digest(bench.pool)
        report = capacity(bench.engine.finder)
        assert (report.survives.at_least, report.survives.at_most) == (truth, truth), seed
        assert len(report.failure.hosts) == truth + 1 and not brute.survives(report.failure.hosts), seed
        assert {task.id for task in report.failure.stranded} <= brute.displaced(report.failure.hosts), seed
        assert digest(bench.pool) == before, seed


def test_a_loss_that_was_tried_leaves_no_trace_in_the_next_proof():
    """Without rack s, rack r is two ahead of the empty rack q, which the affinity rules out."""
    racks = {"a": "r", "b": "r", "c": "s", "d": "q", "e": "q"}
    hosts = [host(id, cpu=4, rack=rack, zone="y" if rack == "q" else "z") for id, rack in racks.items()]
    rules = [rule("affinity", "zone", name="near"), rule("balance", "rack", name="even", max=2)]
    bench = Bench(hosts, [adopt(f"on-{id}", id, cpu=1, rules=rules) for id in "abc"])
    census = Census(bench.engine.finder)
    try_loss(census.finder, [bench.pool.hosts.by_id[id].slot for id in "cde"])
    assert proven_bound(census, 2, quietly) == 0


def test_counting_alone_brackets_the_answer():
    """As it must on pools too large for every loss to be tried."""
    truths = proven = 0
    for seed, brute, bench in pools(hosts=(5, 9), tasks=6):
        truth, census = brute.most_survived(), Census(bench.engine.finder)
        bound = proven_bound(census, len(census.alive), quietly)
        assert bound <= truth, seed
        assert not brute.survives([bench.pool.hosts.by_slot[slot].id for slot in find_fatal_loss(census, quietly)]), (
            seed
        )
        truths, proven = truths + truth, proven + bound
    assert proven > truths / 2


def test_a_named_loss_is_judged_rightly_and_its_moves_can_be_made():
    survived = 0
    for seed, brute, bench in pools():
        loss = random.Random(seed).sample(sorted(brute.hosts), 2)
        report = capacity(bench.engine.finder, named_hosts(bench.pool, loss))
        assert (report.failure is None) == brute.survives(loss), seed
        stranded = {task.id for task in report.failure.stranded} if report.failure else set()
        assert sorted([*stranded, *(move.id for move in report.moves)]) == sorted(brute.displaced(loss)), seed
        if report.moves and not report.failure:
            assert brute.survives(loss, {move.id: move.to for move in report.moves}), seed
            survived += 1
    assert survived > len(SEEDS) / 10


def test_the_flow_agrees_with_halls_condition():
    for seed in range(300):
        draw = random.Random(seed)
        wants, room = ([draw.randint(0, 4) for _ in range(4)] for _ in range(2))
        caps = [[draw.randint(0, 2) for _ in room] for _ in wants]
        subsets = (subset for size in range(1, 5) for subset in combinations(range(4), size))
        possible = all(
            sum(wants[g] for g in subset)
            <= sum(min(free, sum(caps[g][d] for g in subset)) for d, free in enumerate(room))
            for subset in subsets
        )
        assert can_share(wants, caps, room) == possible, seed

import itertools

import numpy as np
import pytest

from allotd.kernels.search.cheapest import cheapest


def solve(demand, free, cost=None, kind=None, allowed=None, **options):
    """The assignment and its cost, after checking that it is feasible and that the inputs are untouched."""
    demand, free = (np.array(rows, np.int64).reshape(len(rows), -1) for rows in (demand, free))
    cost = np.ones(len(free), np.int64) if cost is None else np.array(cost, np.int64)
    kind = np.zeros(len(demand), np.int64) if kind is None else np.array(kind)
    allowed = np.ones((1, len(free)), bool) if allowed is None else np.array(allowed, bool)
    inputs = (demand, free, cost, kind, allowed)
    copies = [array.copy() for array in inputs]
    place = cheapest(*inputs, **options)
    assert all(np.array_equal(*pair) for pair in zip(inputs, copies, strict=True))
    if place is None:
        return None, None
    room = np.maximum(free, 0)
    np.subtract.at(room, place, demand)
    assert (room >= 0).all()
    assert allowed[kind, place].all()
    return place.tolist(), int(cost[np.unique(place)].sum())


def test_one_large_host_beats_four_small_ones_when_it_costs_less():
    assert solve([2] * 4, [2, 2, 2, 2, 8], [3, 3, 3, 3, 7]) == ([4] * 4, 7)
    assert solve([2] * 4, [2, 2, 2, 2, 8], [3, 3, 3, 3, 13])[1] == 12


def test_it_finds_what_first_fit_misses_and_uses_the_first_like_hosts():
    assert set(solve([5, 4, 4, 3, 2, 2], [10] * 4)[0]) == {0, 1}
    assert solve([3, 2, 2, 2], [4, 5])[0][0] == 1


def test_hosts_in_use_cost_nothing():
    assert solve([1, 1, 1], [8, 1, 2], [1, 0, 0])[1] == 0


def test_it_gives_up_on_what_cannot_fit():
    assert solve([3, 3, 3], [5, 5]) == (None, None)
    assert solve([3, 3], [5]) == (None, None)
    assert solve([1], [5], allowed=[[False]]) == (None, None)


def test_a_host_that_is_short_of_one_resource_serves_the_others():
    assert solve([[1, 0], [0, 1]], [[1, -5], [0, 1]])[0] == [0, 1]


def test_tasks_that_ask_for_nothing_share_the_cheapest_host():
    assert solve([0, 0], [1, 1, 1], [5, 2, 9]) == ([1, 1], 2)


def test_the_largest_amounts_are_exact():
    assert solve([2**49, 2**49 + 1], [2**50] * 2)[1] == 2
    assert solve([2**50] * 10_000, [2**50] * 10_001)[1] == 10_000


def test_with_no_steps_it_keeps_a_better_start():
    start = np.array([0, 1, 1, 0, 0, 1])
    assert solve([5, 4, 4, 3, 2, 2], [10] * 4, start=start, steps=0)[1] == 2


@pytest.mark.parametrize("seed", range(4))
def test_it_comes_near_a_planted_optimum_and_repeats_itself(seed):
    draw = np.random.default_rng(seed)
    cuts = np.sort(draw.integers(1, 96, (30, 3, 3)), axis=1)
    demand = draw.permutation(np.diff(cuts, axis=1, prepend=0, append=96).reshape(-1, 3))
    place, cost = solve(demand, [[100] * 3] * 120)
    assert cost <= 31
    assert solve(demand, [[100] * 3] * 120)[0] == place


def test_small_cases_come_near_exhaustive_search():
    draw = np.random.default_rng(0)
    every = np.array(list(itertools.product(range(5), repeat=5)))
    on = every[:, :, None] == np.arange(5)
    found = least = 0
    for _ in range(60):
        demand, free, cost = draw.integers(1, 8, (5, 2)), draw.integers(3, 20, (5, 2)), draw.integers(0, 9, 5)
        kind, allowed = draw.integers(0, 2, 5), draw.random((2, 5)) < 0.8
        feasible = (np.einsum("ath,td->ahd", on, demand) <= free).all(axis=(1, 2)) & allowed[kind, every].all(axis=1)
        _, bill = solve(demand, free, cost, kind, allowed)
        assert (bill is not None) == feasible.any()
        if bill is not None:
            found += bill
            least += (on[feasible].any(axis=1) @ cost).min()
    assert least <= found <= 1.02 * least


def test_the_largest_job_on_a_large_pool_comes_near_the_bound():
    draw = np.random.default_rng(0)
    demand = draw.integers(1, 9, (20, 2))[draw.integers(0, 20, 20_000)]
    model = draw.integers(0, 3, 100_000)
    _, cost = solve(demand, np.array([[32, 32], [64, 64], [96, 96]])[model], np.array([40, 64, 120])[model])
    assert cost <= 1.05 * demand.sum(axis=0).max()

"""Tries every placement: to the end for a small problem, and otherwise for as long as steps last."""

from typing import NamedTuple

import numpy as np

from allotd.engine.fit.finder import Place
from allotd.engine.search.model import Model, limits_of
from allotd.engine.search.problem import EXACT_HOSTS, EXACT_TASKS, LOOKS_PER_STEP, MOST_STEPS_OVER, Problem
from allotd.engine.search.seats import seated
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import Ints
from allotd.kernels.search.exhaustive import BILL, DEEPEST, GPU_BITS, HOST, LOOKS, PLACE, STATE, try_all

# Only the choice among dozens of unlike NUMA cells can make a small problem this long, and it must not stop the pool.
_EXACT_LOOKS = MOST_STEPS_OVER * LOOKS_PER_STEP
_FIRST_RUN_LOOKS = 10_000
_RESTARTS = 8


class Solution(NamedTuple):
    places: list[Place] | None
    final: bool  # there are none, or none that cost less


def exhaust(problem: Problem, looks: int, bill: int | None = None) -> Solution:
    """Finds any placement or, given a `bill`, the cheapest that costs less. No plug-in that reads load is asked."""
    limits, kinds, tasks = limits_of(problem), len(problem.kinds), len(problem.tasks)
    fixed = (20 + 12 * kinds + 10 * len(limits)) * LOOKS_PER_STEP + (4 * problem.hosts + 50 * len(limits)) * kinds
    per_host = 100 + 15 * (kinds + len(limits))
    most_hosts = (looks - fixed) // 2 // per_host
    if tasks > EXACT_TASKS and most_hosts < min(tasks, problem.hosts):
        return Solution(None, False)
    end = problem.looks + looks
    model = Model(problem, limits, most_hosts, bill is not None)
    problem.spend(20 + 8 * kinds + 10 * len(limits), per_host * model.considered)
    if tasks <= EXACT_TASKS and len(model.slots) <= EXACT_HOSTS and model.whole:
        end = problem.looks + _EXACT_LOOKS

    # A kind that keeps running out of hosts is tried first in the next run, where its failure costs the least.
    order = sorted(range(kinds), key=lambda kind: not model.ordered[kind])
    state, best, found = np.zeros(STATE, np.int64), np.zeros((tasks, PLACE), np.int64), None
    state[BILL] = BLOCKED if bill is None else bill
    for run in range(_RESTARTS + 1):
        kind_at = np.repeat(order, [len(problem.kinds[kind].tasks) for kind in order])
        left = end - problem.looks
        state[LOOKS] = given = (
            left if run == _RESTARTS or kinds == 1 else min(left, _FIRST_RUN_LOOKS * 3**run // 2**run)
        )
        state[DEEPEST] = 0
        if try_all(
            *(model.rows.copy(), model.devices, model.cells, model.prices, model.twins, model.asks, model.choices),
            *(kind_at, int(np.flatnonzero(model.ordered[kind_at]).max(initial=-1)) + 1),
            *(model.limits.copy(), model.roles, model.domains, model.tallies.copy(), state, best),
        ):
            found = order.copy(), best.copy()
        problem.spend(3, given - int(state[LOOKS]) + tasks + len(limits) * len(model.slots))
        if state[LOOKS] >= 0 or state[BILL] == 0 or problem.looks >= end:
            break
        order.insert(0, order.pop(order.index(int(kind_at[state[DEEPEST]]))))
    return Solution(found and _places(problem, model, *found), bool(model.whole and state[LOOKS] >= 0))


def _places(problem: Problem, model: Model, order: list[int], best: Ints) -> list[Place]:
    slots, tasks = model.slots[best[:, HOST]].tolist(), list[int]()
    for kind in order:
        # Like tasks may swap, so each gets its home if any of them did.
        members = problem.kinds[kind].tasks
        at_home: dict[int, list[int]] = {}
        for index in reversed(members):
            at_home.setdefault(problem.homes.get(index, -1), []).append(index)
        chosen = [at_home[slot].pop() if at_home.get(slot) else None for slot in slots[len(tasks) :][: len(members)]]
        others = iter(sorted(set(members).difference(chosen)))
        tasks += [next(others) if index is None else index for index in chosen]
    places = dict(zip(tasks, seated(problem, tasks, slots, best[:, GPU_BITS:].tolist()), strict=True))
    return [places[index] for index in range(len(tasks))]

"""Tries every placement: to the end for a small problem, and otherwise for as long as steps last."""

from typing import NamedTuple

import numpy as np

from allotd.engine.search.model import Model, limits_of
from allotd.engine.search.problem import EXACT_HOSTS, EXACT_TASKS, MOST_STEPS_OVER, Problem
from allotd.engine.search.seats import seated
from allotd.engine.steps import LOOK, LOOKS_PER_STEP, MODEL, MODEL_COLUMN, SEVERAL_PASSES
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import Ints
from allotd.kernels.search.exhaustive import BILL, DEEPEST, GPU_BITS, HOST, LOOKS, PLACE, STATE, try_all
from allotd.state.work import Place

# Only the choice among dozens of unlike NUMA cells can make a small problem this long, and it must not stop the pool.
_EXACT_LOOKS = MOST_STEPS_OVER * LOOKS_PER_STEP
_FIRST_RUN_LOOKS = 10_000
_RESTARTS = 8
_LOOKS_FOR_A_ROLE = 50  # of one kind under one rule


class Solution(NamedTuple):
    places: list[Place] | None
    final: bool  # more searching would not help: there are no places, or no better ones


def exhaust(problem: Problem, looks: int, bill: int | None = None) -> Solution:
    """Finds any placement or, given a `bill`, the cheapest that costs less. No plug-in that reads load is asked."""
    limits = limits_of(problem)
    kinds = len(problem.kinds)
    tasks = len(problem.tasks)
    most_hosts = _affordable_hosts(problem, len(limits), looks)
    if tasks > EXACT_TASKS and most_hosts < min(tasks, problem.hosts):
        return Solution(None, final=False)
    end = problem.looks + looks
    model = Model(problem, limits, max(most_hosts, EXACT_HOSTS), priced=bill is not None)
    problem.spend(MODEL, model.considered)
    problem.spend(MODEL_COLUMN, model.considered, times=kinds + len(limits))
    if tasks <= EXACT_TASKS and len(model.slots) <= EXACT_HOSTS and model.has_every_host:
        end = problem.looks + _EXACT_LOOKS
    return _run_with_restarts(problem, model, end, BLOCKED if bill is None else bill)


def _affordable_hosts(problem: Problem, limits: int, looks: int) -> int:
    """How many hosts a model may have, if copying them takes half of the looks that its fixed costs leave."""
    kinds = len(problem.kinds)
    to_find_hosts = 4 * (LOOKS_PER_STEP + problem.hosts) + _LOOKS_FOR_A_ROLE * limits
    fixed = MODEL.fixed + kinds * to_find_hosts + (kinds + limits) * MODEL_COLUMN.fixed
    per_host = MODEL.each + (kinds + limits) * MODEL_COLUMN.each
    return (looks - fixed) // 2 // int(per_host)


def _run_with_restarts(problem: Problem, model: Model, end: int, bill: int) -> Solution:
    """Runs the kernel until it finishes, or the problem's looks reach `end`.

    A kind that keeps running out of hosts is tried first in the next run, where its failure costs the least.
    """
    kinds = problem.kinds
    order = sorted(range(len(kinds)), key=lambda kind: not model.order_matters[kind])
    state = np.zeros(STATE, np.int64)  # the kernel lowers the bill to beat, spends looks, and notes how deep it got
    state[BILL] = bill
    chosen = np.zeros((len(problem.tasks), PLACE), np.int64)
    order_of_chosen = None  # the order of kinds in the last run that found places
    for run in range(_RESTARTS + 1):
        looks = end - problem.looks
        may_restart = run < _RESTARTS and len(kinds) > 1
        if may_restart:
            looks = min(looks, _FIRST_RUN_LOOKS * 3**run // 2**run)  # each run is half as long again
        state[LOOKS] = looks
        state[DEEPEST] = 0
        kind_at = np.repeat(order, [len(kinds[kind].tasks) for kind in order])  # by depth, which is one for each task
        found = _run_kernel(model, kind_at, state, chosen)
        if found:
            order_of_chosen = order.copy()
        problem.spend(SEVERAL_PASSES, len(problem.tasks) + len(model.limits) * len(model.slots))  # to copy the model
        problem.spend(LOOK, looks - int(state[LOOKS]))
        has_tried_everything = bool(state[LOOKS] >= 0)  # the kernel ended with looks to spare
        cannot_be_cheaper = state[BILL] == 0
        if has_tried_everything or cannot_be_cheaper or problem.looks >= end:
            break
        stuck = int(kind_at[state[DEEPEST]])
        order.remove(stuck)
        order.insert(0, stuck)
    places = None if order_of_chosen is None else _read_places(problem, model, order_of_chosen, chosen)
    return Solution(places, final=model.has_every_host and has_tried_everything)


def _run_kernel(model: Model, kind_at: Ints, state: Ints, chosen: Ints) -> bool:
    """Whether it found a placement below the bill in `state`. Only then does it write to `chosen`."""
    ordered = int(np.flatnonzero(model.order_matters[kind_at]).max(initial=-1)) + 1  # tasks, whose order may matter
    hosts = model.rows.copy(), model.devices, model.cells, model.prices, model.twins
    tasks = model.asks, model.choices, kind_at, ordered
    limits = model.limits.copy(), model.roles, model.domains, model.tallies.copy()
    return try_all(*hosts, *tasks, *limits, state, chosen)


def _read_places(problem: Problem, model: Model, order: list[int], chosen: Ints) -> list[Place]:
    """A place for each task. `chosen` has a row for each, kind after kind in this order."""
    slots = model.slots[chosen[:, HOST]].tolist()
    tasks: list[int] = []
    for kind in order:
        members = problem.kinds[kind].tasks
        first = len(tasks)
        tasks += _match_to_homes(problem, members, slots[first : first + len(members)])
    places = dict(zip(tasks, seated(problem, tasks, slots, chosen[:, GPU_BITS:].tolist()), strict=True))
    return [places[index] for index in range(len(tasks))]


def _match_to_homes(problem: Problem, tasks: list[int], slots: list[int]) -> list[int]:
    """One of these like tasks for each slot: one whose home it is, if there is any."""
    at_home: dict[int, list[int]] = {}
    for index in reversed(tasks):
        if index in problem.homes:
            at_home.setdefault(problem.homes[index], []).append(index)
    matched = [at_home[slot].pop() if at_home.get(slot) else None for slot in slots]
    others = iter(sorted(set(tasks).difference(matched)))
    return [next(others) if index is None else index for index in matched]

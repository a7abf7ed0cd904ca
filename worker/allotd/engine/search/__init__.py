"""Finds places for several tasks at once, or proves that there are none."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from allotd.engine.fit.finder import Finder, Place
from allotd.engine.search.emptied import emptied
from allotd.engine.search.offers import HostOrder
from allotd.engine.search.problem import LOOKS_PER_STEP, SEARCH_STEPS, Problem
from allotd.engine.search.solver import cheapen, solve
from allotd.kernels.rows import ALL_FENCES, Ints
from allotd.state.rules import rule_key
from allotd.state.work import Task

__all__ = ["SEARCH_STEPS", "Outcome", "search", "search_emptied"]

_CHEAPEST_EFFORT = 2  # lowering the cost may take this many times the steps of finding a place


class Outcome(Struct):
    places: list[Place] | None  # one for each task, in the order given
    proven: bool  # without places: that there are none
    steps: int


def search(
    finder: Finder,
    tasks: Sequence[Task],
    fences: int,
    *,
    cheapest: bool = False,
    homes: Mapping[str, int] | None = None,
    steps: int = SEARCH_STEPS,
) -> Outcome:
    """The tasks are in the pool and occupy nothing. Quotas are not looked at, and the pool is left as it was.

    `homes` gives the slots that tasks would rather have, in place of their `last_host`.
    """
    if not tasks:
        return Outcome([], True, 0)
    problem = Problem(finder, tasks, fences, homes, steps)
    places, final = solve(problem, HostOrder())
    if places and cheapest:
        places = cheapen(problem, places, _CHEAPEST_EFFORT * steps * LOOKS_PER_STEP)
    return Outcome(places, final, problem.steps)


def search_emptied(finder: Finder, tasks: Sequence[Task], reluctance: Ints) -> Outcome:
    """Where the tasks could go, under all fences and their own rules, once every other task had left.

    Hosts of lower `reluctance` come first, and few hosts are better than many.
    """
    if not tasks:
        return Outcome([], True, 0)
    pool, spent = finder.pool, 0
    ordering = HostOrder(tight=True, prices=reluctance - reluctance[pool.hosts.present].min(initial=0) + 1)
    # The members that run may be the last to leave, so a place that suits them too is better.
    has_members = any(pool.rules.members[rule_key(task, rule)].placed for task in tasks for rule in task.shape.rules)
    for members_stay in (True, False) if has_members else (False,):
        empty = Finder(emptied(pool, tasks, members_stay=members_stay), finder.plugins)
        empty.refresh()
        problem = Problem(empty, tasks, ALL_FENCES, None, SEARCH_STEPS // (1 + has_members))
        problem.homes.clear()
        problem.spend(10, 10 * problem.hosts)
        places, final = solve(problem, ordering)
        spent += problem.steps
        if places:
            break
    return Outcome(places, final, spent)

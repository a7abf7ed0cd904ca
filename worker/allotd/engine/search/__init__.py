"""Finds places for several tasks at once, or proves that there are none. `solver.py` says what is tried, in order.

The search has a few words of its own:

- A *kind* is a set of tasks that could swap places.
- A task's *home* is the host that it would rather have, usually the one where it last ran.
- A *region* is the only hosts that a kind may use, such as the rack that has been chosen for it.
- A *cluster* is the kinds that are placed together: one, or several that affinity rules connect.
- An *offer* is the hosts that have room for one task of a kind.
- A *descent* is one greedy try at placing all the kinds, and a *survey* counts the room for them in each domain.
- A *split* closes some hosts to some tasks, so that they cannot go over a ceiling.
- A *tier* is the high bits of a bias, which no score can outweigh. A *miss* is an unmet preference or soft rule.
- A *look* is the unit of effort. `engine/steps.py` has the prices.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from allotd.engine.fit.finder import Finder
from allotd.engine.reserve.enforce.ceilings import Headroom
from allotd.engine.reserve.enforce.reserved import RESERVED
from allotd.engine.search.emptied import emptied
from allotd.engine.search.exhaustive import Solution
from allotd.engine.search.offers import TIGHT, USUAL
from allotd.engine.search.problem import SEARCH_STEPS, Problem
from allotd.engine.search.solver import cheapen, solve
from allotd.engine.search.splits import Attempt, Closed, SplitSearch
from allotd.engine.steps import COPY_HOSTS, LOOKS_PER_STEP
from allotd.kernels.rows import ALL_FENCES
from allotd.state.work import Place, Task

__all__ = ["INCONCLUSIVE", "SEARCH_STEPS", "Outcome", "could_ever_fit", "search"]

_CHEAPEST_EFFORT = 2  # lowering the cost may take this many times the steps of finding a place


class Outcome(Struct):
    places: list[Place] | None  # one for each task, in the order given
    proven: bool  # without places: that there are none
    steps: int
    was_refused: bool = False  # there were places, but other groups' guarantees would have been the worse for them

    @property
    def is_impossible(self) -> bool:
        return self.places is None and self.proven


INCONCLUSIVE = Outcome(None, proven=False, steps=0)  # given this, a diagnosis makes no search of its own


def search(
    finder: Finder,
    tasks: Sequence[Task],
    fences: int,
    *,
    cheapest: bool = False,
    homes: Mapping[str, int] | None = None,
    steps: int = SEARCH_STEPS,
) -> Outcome:
    """Finds a place for each of these tasks, which are in the pool and occupy nothing, or else for none.

    Of quotas, it looks only at the ceilings that turn on the choice of hosts. The pool is left as it was. `homes` gives
    the slots that tasks would rather have, in place of their `last_host`.
    """
    if not tasks:
        return Outcome([], True, 0)
    reserved = finder.reserved

    def attempt(closed: Closed) -> tuple[Problem, Solution]:
        problem = Problem(finder, tasks, fences & ~RESERVED, homes, steps, closed)
        places, final = solve(problem, USUAL)
        if places and cheapest:
            places = cheapen(problem, places, _CHEAPEST_EFFORT * steps * LOOKS_PER_STEP)
        return problem, Solution(places, final)

    headrooms = reserved.headrooms(tasks, fences)
    closed = reserved.closed_hosts(tasks, headrooms, fences)
    if not (fences & RESERVED and reserved.in_force):
        return _within(headrooms, attempt, closed)
    with reserved.confining(tasks, fences):
        return _within(headrooms, attempt, closed)


def could_ever_fit(finder: Finder, tasks: Sequence[Task], headrooms: Sequence[Headroom] = ()) -> Outcome:
    """Where the tasks could go, off the spares and under their own rules, once every other task had left."""
    empty = Finder(emptied(finder.pool, tasks), finder.plugins)
    empty.refresh()

    def attempt(closed: Closed) -> tuple[Problem, Solution]:
        problem = Problem(empty, tasks, ALL_FENCES & ~RESERVED, None, SEARCH_STEPS, closed)
        problem.homes.clear()
        problem.spend(COPY_HOSTS, problem.hosts)
        return problem, solve(problem, TIGHT)

    return _within(headrooms, attempt, {})


def _within(headrooms: Sequence[Headroom], attempt: Attempt, closed: Closed) -> Outcome:
    if not headrooms:
        problem, (places, final) = attempt(closed)
        return Outcome(places, final, problem.steps)
    splits = SplitSearch(attempt, headrooms)
    places, final = splits.run(closed)
    return Outcome(places, final, splits.steps)

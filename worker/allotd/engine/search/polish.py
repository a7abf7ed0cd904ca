"""Brings a placement that was found the hard way closer to the usual order of hosts."""

from allotd.engine.search.like import place_like
from allotd.engine.search.offers import USUAL
from allotd.engine.search.placement import Placement
from allotd.engine.search.problem import EXACT_TASKS, Kind, Problem
from allotd.engine.search.stepwise import has_load_constraints
from allotd.engine.steps import CALL, OCCUPY
from allotd.state.rules import traits
from allotd.state.trial import Trial
from allotd.state.work import Place


def polished(problem: Problem, places: list[Place], *, move: bool = True) -> list[Place]:
    """Lifts each task in turn and gives it the best place that the others leave.

    Without `move` each stays on its host, and only gets the best devices, cells and ports there.
    """
    if has_load_constraints(problem) or _is_out_of_looks(problem):
        return places
    # A task that leaves may unbalance those that came after it.
    may_move = move and not any(map(_must_balance, problem.kinds))
    places = places.copy()
    turns = [(kind, index) for kind in problem.kinds for index in kind.tasks]
    with Trial(problem.pool) as trial:
        trial.occupy(problem.tasks, places)
        problem.spend(OCCUPY, len(places))
        for kind, index in turns:
            if _is_out_of_looks(problem):
                break
            task = problem.tasks[index]
            trial.lift([task])
            place = _best_place(problem, kind, index) if may_move else None
            if place is None:
                slot, _ = places[index]
                place = slot, problem.finder.seat(task, slot)
            trial.occupy([task], [place])
            places[index] = place
            problem.spend(CALL)
    return places


def _is_out_of_looks(problem: Problem) -> bool:
    return problem.looks_left < 0 and len(problem.tasks) > EXACT_TASKS


def _must_balance(kind: Kind) -> bool:
    return any(traits(rule).balances and not rule.soft for rule in kind.rules.values())


def _best_place(problem: Problem, kind: Kind, index: int) -> Place | None:
    with Placement(problem) as placement:
        place_like(problem, placement, kind, [index], USUAL, problem.homes)
        return placement.places.get(index)

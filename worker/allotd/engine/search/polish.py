"""Brings a placement that was found the hard way closer to the usual order of hosts."""

from allotd.engine.fit.finder import Place
from allotd.engine.search.like import place_like
from allotd.engine.search.offers import HostOrder
from allotd.engine.search.problem import EXACT_TASKS, Problem
from allotd.engine.search.stepwise import has_moving_constraints
from allotd.engine.search.trial import Trial
from allotd.state.rules import traits


def polished(problem: Problem, places: list[Place], *, move: bool = True) -> list[Place]:
    """Lifts each task in turn and gives it the best place that the others leave, or only the best seat."""
    if has_moving_constraints(problem) or (problem.looks_left < 0 and len(places) > EXACT_TASKS):
        return places
    # A task that leaves may unbalance those that came after it.
    move &= not any(traits(rule).balances and not rule.soft for kind in problem.kinds for rule in kind.rules.values())
    pool, places = problem.pool, places.copy()
    turns = [(kind, index) for kind in problem.kinds for index in kind.tasks]
    with Trial(problem) as whole:
        whole.add(list(range(len(places))), places)
        whole.show()
        for kind, index in turns:
            task, slot = problem.tasks[index], places[index][0]
            if problem.looks_left < 0 and len(places) > EXACT_TASKS:
                break
            pool.vacate([task])
            lifted = Trial(problem)
            if move and place_like(problem, lifted, kind, [index], HostOrder(), problem.homes):
                places[index] = lifted.places[index]
            else:
                places[index] = slot, problem.finder.seat(task, slot)
            pool.occupy([task], [places[index]])
            problem.spend(1)
    return places

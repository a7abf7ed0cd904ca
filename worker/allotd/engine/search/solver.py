"""The order in which a search tries its means, from the quickest to the most thorough."""

from allotd.engine.fit.finder import Place
from allotd.engine.search import stepwise
from allotd.engine.search.descent import Descent
from allotd.engine.search.exhaustive import Solution, exhaust
from allotd.engine.search.offers import CHEAPEST, TIGHT, HostOrder, has_room
from allotd.engine.search.packing import repacked
from allotd.engine.search.polish import polished
from allotd.engine.search.problem import EXACT_HOSTS, EXACT_TASKS, FEW_PAIRS, LOOKS_PER_STEP, Kind, Problem
from allotd.engine.search.proofs import Prover
from allotd.kernels.rows import TASKS

_MANY_TASKS = 500  # trying so many out costs more than counting room for them
_RETRIES = 4  # in each ordering
_FEW_TASKS = 16  # for which trying every placement may find a cheaper one
_STEPWISE_LOOKS = 50_000 * LOOKS_PER_STEP  # for a small problem


def solve(problem: Problem, ordering: HostOrder) -> Solution:
    if problem.wants_what_no_host_has():
        return Solution(None, True)
    prover, kinds = Prover(problem), problem.kinds
    if problem.hosts * len(kinds) <= FEW_PAIRS and any(has_room(problem, kind) is None for kind in kinds):
        return Solution(None, True)
    if len(problem.tasks) >= _MANY_TASKS and len(kinds) > 1 and prover.refutes(None):
        return Solution(None, True)
    descent = Descent(problem, ordering, problem.homes)
    if places := descent.run():
        return Solution(places, True)
    if (len(problem.tasks) == 1 and problem.looks_to_stop > 0) or prover.refutes(descent.stuck):
        return Solution(None, True)

    solution = _retry(problem, prover, ordering, descent.stuck)
    if solution.places or solution.final:
        return solution
    if len(problem.tasks) > _FEW_TASKS and len(kinds) > 1 and problem.looks_left > problem.allowance // 2:
        solution = Solution(repacked(problem, problem.looks_left // 3), False)
    if not solution.places:
        solution = _try_everything(problem)
    if solution.places:
        return Solution(polished(problem, solution.places, move=not ordering.tight), True)
    return solution


def _retry(problem: Problem, prover: Prover, ordering: HostOrder, stuck: Kind) -> Solution:
    """Descends again with the kinds that got stuck first; then packing tightly, whatever the tasks would prefer."""
    owed = problem.retries_owed
    for tight in (False,) if ordering.tight else (False, True):
        urgent = [] if tight else [stuck]
        tried = [] if tight or problem.homes else [problem.kinds]
        for _ in range(_RETRIES):
            order = list(dict.fromkeys([*urgent, *problem.kinds]))
            if (
                order in tried
                or problem.looks_to_stop < 0
                or (owed <= 0 and problem.looks_left < problem.allowance * (2 if tight else 3) // 4)
            ):
                break
            descent = Descent(problem, TIGHT if tight else ordering, {} if tight else problem.homes, urgent)
            if places := descent.run():
                return Solution(polished(problem, places) if tight else places, True)
            if prover.refutes(descent.stuck):
                return Solution(None, True)
            urgent, tried, owed = list(dict.fromkeys([descent.stuck, *urgent])), [*tried, order], owed - 1
    return Solution(None, False)


def _try_everything(problem: Problem) -> Solution:
    if not stepwise.has_moving_constraints(problem):
        return exhaust(problem, problem.looks_left)
    solution = exhaust(problem, problem.looks_left // 2)
    if stepwise.is_allowed(problem, solution.places) if solution.places else solution.final:
        return solution
    is_small = len(problem.tasks) <= EXACT_TASKS and problem.hosts <= EXACT_HOSTS
    return stepwise.backtrack(problem, _STEPWISE_LOOKS if is_small else problem.looks_left)


def cheapen(problem: Problem, places: list[Place], looks: int) -> list[Place]:
    """The cheapest placement that it can find. Of those that cost the same, the one given is kept."""
    pool = problem.pool

    def bill(places: list[Place]) -> int:
        slots = list({slot for slot, _ in places})
        return sum(pool.hosts.price[slots][pool.room.rows[slots, TASKS] == 0].tolist())

    def cheaper(other: list[Place] | None) -> list[Place]:
        return other if other and bill(other) < bill(places) else places

    if bill(places):
        places = cheaper(Descent(problem, CHEAPEST, {}).run())
    if bill(places) and len(problem.tasks) <= _FEW_TASKS:
        found, final = exhaust(problem, looks // 8, bill(places))
        if found and stepwise.has_moving_constraints(problem) and not stepwise.is_allowed(problem, found):
            found, final = None, False
        places = cheaper(found and polished(problem, found, move=False))
        if final:
            return places
    return cheaper(repacked(problem, looks, places)) if bill(places) else places

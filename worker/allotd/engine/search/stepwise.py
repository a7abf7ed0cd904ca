"""Searches that put each placement to the finder, for plug-ins that read load and so cannot be reasoned about."""

from collections.abc import Iterator

import numpy as np

from allotd.engine.fit.finder import Place
from allotd.engine.search import offers
from allotd.engine.search.exhaustive import Solution
from allotd.engine.search.offers import HostOrder
from allotd.engine.search.problem import Kind, Problem
from allotd.engine.search.trial import Trial
from allotd.kernels.fit.scan import BLOCKED
from allotd.kernels.rows import GPU, RANK, SPLIT, Ints


def has_moving_constraints(problem: Problem) -> bool:
    return bool(problem.finder.plugins.constraints) and any(kind.reads_load for kind in problem.kinds)


def _bias(problem: Problem, kind: Kind) -> Ints:
    problem.spend(5 + 3 * len(kind.rules), problem.hosts * (2 + len(kind.rules)))
    return problem.finder.bias(kind.sample, kind.fences)


def is_allowed(problem: Problem, places: list[Place]) -> bool:
    """Whether places that have room can be taken one after another, each time by the first task that may."""
    with Trial(problem) as trial:
        waiting = [(kind, index) for kind in problem.kinds for index in kind.tasks]
        while waiting:
            refused = []
            for kind, index in waiting:
                if _bias(problem, kind)[places[index][0]] < BLOCKED:
                    trial.add([index], [places[index]])
                    trial.show()
                else:
                    refused.append((kind, index))
            if len(refused) == len(waiting):
                return False
            waiting = refused
    return True


def backtrack(problem: Problem, looks: int) -> Solution:
    """Tries every order of the tasks, and every host, but only the best devices and cells."""
    end, seen = problem.looks + looks, set[tuple[tuple[int, int], ...]]()
    with Trial(problem) as trial:
        stack, path = [_moves(problem, trial)], list[tuple[int, int]]()
        while stack and problem.looks < end:
            del path[len(stack) - 1 :]
            trial.back_to(len(path))
            if (move := next(stack[-1], None)) is None:
                stack.pop()
                continue
            kind, index, slot = move
            path.append((kind.tasks[0], slot))
            problem.looks += 200 + 10 * len(path)
            if (position := tuple(sorted(path))) not in seen:
                seen.add(position)
                trial.add([index], [(slot, problem.finder.seat(kind.sample, slot))])
                if len(path) == len(problem.tasks):
                    return Solution(trial.in_order(), True)
                trial.show()
                stack.append(_moves(problem, trial))
    had_choice_of_seats = bool(seen) and any(kind.ask[GPU] or kind.ask[SPLIT] for kind in problem.kinds)
    return Solution(None, not stack and not had_choice_of_seats)


def _moves(problem: Problem, trial: Trial) -> Iterator[tuple[Kind, int, int]]:
    """Each time it is resumed, the trial is as it was at first."""
    for kind in problem.kinds:
        index = next((index for index in kind.tasks if index not in trial.places), None)
        if index is not None:
            bias, hosts = _bias(problem, kind), offers.offer_for(problem, kind).hosts
            hosts = hosts[bias[hosts] < BLOCKED]
            keys = offers.keys_of(problem, kind, HostOrder(), hosts, bias[hosts])
            problem.looks += 15 * len(hosts)
            for slot in hosts[np.lexsort((problem.pool.room.rows[hosts, RANK], keys))]:
                yield kind, index, int(slot)

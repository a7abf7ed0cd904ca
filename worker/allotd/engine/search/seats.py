"""Turns a kernel's bits into seats, and hands out ports."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from allotd.engine.search.problem import Problem
from allotd.engine.steps import CHOOSE_SEATS
from allotd.state.changes import Seat
from allotd.state.room import indexes
from allotd.state.work import Place


def seated(problem: Problem, tasks: Sequence[int], slots: list[int], bits: list[list[int]]) -> list[Place]:
    """A place for each task, on its host in `slots`. `bits` has its GPUs and cells. The tasks occupy nothing yet."""
    problem.spend(CHOOSE_SEATS, len(tasks))
    shapes = [problem.tasks[index].shape for index in tasks]
    ports_wanted = Counter[int]()
    for shape, slot in zip(shapes, slots, strict=True):
        if shape.request.ports:
            ports_wanted[slot] += shape.request.ports
    free_ports = {slot: iter(problem.pool.room.free_ports(slot, count)) for slot, count in ports_wanted.items()}

    places: list[Place] = []
    for shape, slot, (gpus, cells) in zip(shapes, slots, bits, strict=True):
        seat = None
        if shape.has_seat:
            ports = tuple(islice(free_ports[slot], shape.request.ports)) if shape.request.ports else ()
            seat = Seat(indexes(gpus), indexes(cells), ports)
        places.append((slot, seat))
    return places

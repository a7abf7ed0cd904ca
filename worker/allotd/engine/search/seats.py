"""Turns a kernel's bits into seats, and hands out ports."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from allotd.engine.fit.finder import Place
from allotd.engine.search.problem import Problem
from allotd.state.changes import Seat
from allotd.state.room import indexes


def seated(problem: Problem, tasks: Sequence[int], slots: list[int], bits: list[list[int]]) -> list[Place]:
    """`bits` has each task's GPUs and cells. The tasks occupy nothing yet."""
    shapes = [problem.tasks[index].shape for index in tasks]
    wanted = Counter[int]()
    for shape, slot in zip(shapes, slots, strict=True):
        wanted[slot] += shape.request.ports
    ports = {slot: iter(problem.pool.room.free_ports(slot, count) if count else ()) for slot, count in wanted.items()}
    problem.looks += 200 * len(tasks)
    seats = (
        Seat(indexes(gpus), indexes(cells), tuple(islice(ports[slot], shape.request.ports))) if shape.has_seat else None
        for shape, slot, (gpus, cells) in zip(shapes, slots, bits, strict=True)
    )
    return list(zip(slots, seats, strict=True))

"""What keeps a task off each host, and the hosts counted by cause."""

from collections.abc import Iterator

import numpy as np

from allotd.engine.constraints import Block
from allotd.engine.fit import rules
from allotd.engine.fit.finder import Finder
from allotd.kernels import rows as layout
from allotd.kernels.rows import ALL_FENCES, DEVICE, Ints
from allotd.messages.events import HostTally
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.work import Task

_MOST_CAUSES = 100


def blocks(finder: Finder, task: Task) -> Iterator[Block]:
    """Every cause that keeps a task off some host. A cause may come more than once."""
    filter = finder.filter(task)
    yield from filter.blocks()
    yield from shortages(finder.pool, task)
    yield from filter.load_blocks()
    if task.shape.rules:
        yield from finder.rule_tables.judge(task, filter)[0]
    yield from rules.shut_out_by_name(finder.pool, task)
    yield from finder.fenced(task, ALL_FENCES)


def by_cause(causes: Iterator[Block]) -> dict[str, Mask]:
    """For each cause, all the hosts that it stops."""
    merged: dict[str, Mask] = {}
    for cause, where in causes:
        merged[cause] = merged[cause] | where if cause in merged else where
    return merged


def largest_share(pool: Pool, task: Task) -> float:
    """The most that a task asks of any resource, as a share of the pool's."""
    totals = pool.hosts.totals
    return max((amount / (totals[name] or 1) for name, amount in task.shape.request.resources), default=0)


def tally(causes: Iterator[Block], among: Mask) -> HostTally:
    """How many of these hosts each cause stops, the commonest first; and how many it alone stops."""
    stopped_by = by_cause(causes)
    cause_counts = np.zeros(len(among), np.int16)
    for where in stopped_by.values():
        cause_counts += where
    has_one_cause = among & (cause_counts == 1)
    counts = {cause: int(np.count_nonzero(where & among)) for cause, where in stopped_by.items()}
    commonest = sorted(counts, key=lambda cause: (-counts[cause], cause))[:_MOST_CAUSES]
    blocked = {cause: counts[cause] for cause in commonest if counts[cause]}
    alone = {cause: int(np.count_nonzero(stopped_by[cause] & has_one_cause)) for cause in blocked}
    return HostTally(int(np.count_nonzero(among)), blocked, {cause: count for cause, count in alone.items() if count})


def shortages(pool: Pool, task: Task) -> Iterator[Block]:
    """The hosts that have too little free of each thing that the task asks for."""
    room = pool.room
    request = task.shape.request
    for resource, amount in request.resources:
        yield Block(f"resource:{resource}", pool.hosts.free(resource) < amount)
    gpu = task.shape.gpu
    if gpu:
        fitting_devices = (room.devices >= min(gpu, DEVICE)).sum(axis=1)
        yield Block("resource:gpu", fitting_devices * DEVICE < gpu)
    if request.numa:
        in_each_cell: Ints = room.ask(task.shape)[layout.CELL_CPU : layout.CELL_MEMORY + 1]
        exists = np.arange(room.cells.shape[1]) < room.rows[:, layout.CELLS, None]
        fitting_cells = ((room.cells.clip(0) >= in_each_cell).all(axis=2) & exists).sum(axis=1)
        yield Block("numa", fitting_cells < request.numa)
    if request.ports:
        yield Block("ports", room.rows[:, layout.PORTS] < request.ports)

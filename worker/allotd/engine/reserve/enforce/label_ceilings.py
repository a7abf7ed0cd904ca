"""Turns a ceiling on a label, such as `gpu[model=h100]`, into room on hosts, which is all that a search knows."""

import numpy as np

from allotd.engine.reserve.enforce.kept import fill_in_turn
from allotd.kernels.copies import copies_in
from allotd.kernels.rows import CPU, RANK, Ints
from allotd.messages.quantities import resource_of
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.work import Task, demand


def share_out(pool: Pool, tasks: list[Task], key: str, headroom: int, usable: Mask, allowed: Ints) -> None:
    """Lowers `allowed`, which has a row for each slot, until the tasks cannot take more than `headroom` under the key.

    The headroom goes to the label's `usable` hosts in units of the largest task, those with most room first.
    """
    resource = resource_of(key)
    headroom = max(headroom, 0)  # a ceiling may have been lowered below what runs
    if demand(tasks).get(resource, 0) <= headroom:
        return
    sizes = [task.shape.amounts.get(resource, 0) for task in tasks]
    largest = tasks[sizes.index(max(sizes))].shape
    ask = pool.room.ask(largest)
    slots = np.flatnonzero(pool.labelled.hosts(key))
    most_on_a_host = 1 if largest.rules else len(tasks)
    room_for = copies_in(allowed[slots], ask, usable[slots] * most_on_a_host)
    order = np.lexsort((pool.room.rows[slots, RANK], -room_for))
    copies = fill_in_turn(room_for[order], headroom // largest.amounts[resource])

    # A ceiling on the number of tasks has no column of its own, so it limits all that the task asks for.
    column = pool.room.columns.get(resource)
    columns = CPU + np.flatnonzero(ask[CPU:]) if column is None else np.array([column])
    cells = np.ix_(slots[order], columns)
    allowed[cells] = np.minimum(allowed[cells], np.outer(copies, ask[columns]))

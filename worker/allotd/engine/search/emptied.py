"""A pool as it would be if nothing ran. It shares what does not depend on load with the real one."""

from collections.abc import Sequence

import numpy as np

from allotd.kernels.rows import FENCES, RANK, SPARE
from allotd.state.holds import Holds
from allotd.state.pool import Pool
from allotd.state.shut_out import ShutOut
from allotd.state.work import Task


def emptied(real: Pool, tasks: Sequence[Task]) -> Pool:
    pool = real.fork()
    room = pool.room
    room.rows = room.capacity.copy()
    room.devices = room.all_devices.copy()
    room.cells = room.all_cells.copy()
    room.rows[:, RANK] = real.room.rows[:, RANK]
    # A rented host that is set aside has the same fence as a spare, but only for the moment.
    room.rows[:, FENCES] = np.where(real.hosts.rented, 0, real.room.rows[:, FENCES] & SPARE)
    room.ports_taken = {}
    room.withheld[:] = 0
    room.shut_out[:] = 0
    pool.holds = Holds(pool.hosts, pool.groups, pool.table)
    pool.rules = real.rules.emptied(pool.hosts, tasks)
    pool.shut_out = ShutOut(pool.hosts, pool.groups, pool.labelled, pool.rules)
    return pool

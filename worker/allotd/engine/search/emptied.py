"""A pool as it would be if nothing ran. It shares what does not depend on load with the real one."""

from collections.abc import Sequence

from allotd.kernels.rows import FENCES, RANK, SPARE
from allotd.state.holds import Holds
from allotd.state.pool import Pool
from allotd.state.work import Task


def emptied(real: Pool, tasks: Sequence[Task]) -> Pool:
    pool = real.fork()
    room = pool.room
    room.rows, room.devices, room.cells = room.capacity.copy(), room.all_devices.copy(), room.all_cells.copy()
    room.rows[:, RANK], room.rows[:, FENCES] = real.room.rows[:, RANK], real.room.rows[:, FENCES] & SPARE
    room.ports_taken = {}
    pool.holds = Holds(pool.hosts, pool.groups.accounts, pool.table)
    pool.rules = real.rules.emptied(pool.hosts, tasks)
    return pool

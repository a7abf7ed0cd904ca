"""A pool as it would be if nothing ran. It shares what does not depend on load with the real one."""

from collections.abc import Sequence

from allotd.kernels.rows import FENCES, HELD, RANK, SPARE
from allotd.state.pool import Pool
from allotd.state.rules import Members, RuleBook, rule_key, traits
from allotd.state.work import Task


def emptied(real: Pool, tasks: Sequence[Task], *, members_stay: bool) -> Pool:
    """With `members_stay`, the running members of the tasks' rules still count in their domains, but take no room."""
    pool = real.fork()
    room = pool.room
    room.rows, room.devices, room.cells = room.capacity.copy(), room.all_devices.copy(), room.all_cells.copy()
    room.rows[:, RANK], room.rows[:, FENCES] = real.room.rows[:, RANK], real.room.rows[:, FENCES] & (SPARE | HELD)
    room.ports_taken = {}
    pool.rules = RuleBook(pool.hosts)
    for key in {rule_key(task, rule) for task in tasks for rule in task.shape.rules}:
        members = real.rules.members[key]
        stays = members_stay and not traits(key).excludes
        pool.rules.members[key] = Members(members.live, members.placed.copy() if stays else {})
    return pool

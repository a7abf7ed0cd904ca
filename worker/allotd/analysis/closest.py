"""The hosts that come closest to taking a task, and what each of them lacks."""

import numpy as np

from allotd.answers.explanation import CloseHost
from allotd.engine.fit.finder import Finder
from allotd.engine.report.tallies import blocks, by_cause
from allotd.kernels.rows import DEVICE, RANK, Ints
from allotd.messages.quantities import plain
from allotd.state.pool import Pool
from allotd.state.work import Task

_SHOWN = 3
_PASSING = ("resource:", "rule:", "numa", "ports", "spare", "held")  # causes that other work's ending can lift


def closest_hosts(finder: Finder, task: Task) -> tuple[list[CloseHost], int]:
    """Those that only need to be emptier first, then by causes and the share missing; and how many fit outright."""
    pool, hosts = finder.pool, finder.pool.hosts
    causes = by_cause(blocks(finder, task))
    lasting, passing, missing = np.zeros((3, hosts.slots))
    for cause, where in causes.items():
        (passing if cause.startswith(_PASSING) else lasting)[where] += 1
    short = {name: _short(pool, name, amount) for name, amount in task.shape.request.resources}
    for name, amount in task.shape.request.resources:
        missing += short[name] / amount
        lasting += hosts.capacity(name) < amount
    slots = np.flatnonzero(hosts.present)
    slots = slots[np.lexsort([key[slots] for key in (pool.room.rows[:, RANK], missing, passing, lasting)])]
    closest = [
        CloseHost(
            hosts.by_slot[slot].id,
            sorted(cause for cause, where in causes.items() if where[slot]),
            {name: plain(name, int(amounts[slot])) for name, amounts in short.items() if amounts[slot]},
        )
        for slot in slots[:_SHOWN].tolist()
    ]
    return closest, int(np.count_nonzero((lasting + passing == 0)[slots]))


def _short(pool: Pool, name: str, amount: int) -> Ints:
    free = pool.hosts.free(name)
    if name == "gpu":
        devices = pool.room.devices
        free = np.minimum(free, devices.max(axis=1) if amount < DEVICE else (devices == DEVICE).sum(axis=1) * DEVICE)
    return np.maximum(amount - free, 0)

"""Finds the waiting work that its group's work of lower priority must not put off.

That is work which has waited `hold_after`, or which has been started before: it failed, lost its host or was evicted.
"""

from collections.abc import Hashable, Iterable
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import Line, likeness, order
from allotd.kernels.queue.lines import MOVING, VACANT
from allotd.kernels.rows import PLENTY
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.work import WAITING, Work


class LikeWork(NamedTuple):
    """So many pieces of like work."""

    first: Work
    last: Work
    size: int


class Outranking:
    """Make it before a round's passes. `pausing` is the work that waits for a retry."""

    def __init__(self, pool: Pool, backlog: Backlog, pausing: Iterable[Work]) -> None:
        self._pool = pool
        self._ripe_since = pool.time - pool.policy.hold_after + 1e-6
        self._lines: dict[Group, list[Line]] = {}
        self._loose: dict[Group, list[Work]] = {}  # what stands in no line

        lines = backlog.lines
        table = lines.table
        arrivals = [work for work in backlog.arrivals if work.state == WAITING]
        rows = np.flatnonzero(table.waits_for != VACANT)
        lowest = np.full(len(pool.groups.accounts.table.parent), PLENTY)  # by leaf, of the work that could start
        np.minimum.at(lowest, table.account[rows], table.priority[rows])
        leaves = np.array([work.group.leaf for work in arrivals], np.int64)
        priorities = np.array([work.terms.priority for work in arrivals], np.int64)
        np.minimum.at(lowest, leaves, priorities)

        rows = rows[(table.priority[rows] > lowest[table.account[rows]]) & (table.urgency[rows] != MOVING)]
        has_run = pool.table.columns.attempt[table.head[rows]] > 0
        has_waited = table.since <= self._ripe_since
        for id in pool.holds.history.setbacks:  # a line's wait counts from the lapse, but only for its next hold
            if lapsed := backlog.line_of(pool.work(id)):
                has_waited[lapsed.row] = self._goes_first(lapsed.head)
        for row in rows[has_run | has_waited[rows]].tolist():
            line = lines.by_row[row]
            self._lines.setdefault(line.group, []).append(line)
        above_lowest = [arrivals[index] for index in np.flatnonzero(priorities > lowest[leaves]).tolist()]
        above_lowest += [work for work in pausing if work.terms.priority > lowest[work.group.leaf]]
        for work in dict.fromkeys(above_lowest):
            if self._goes_first(work) and not backlog.line_of(work):
                self._loose.setdefault(work.group, []).append(work)

    @property
    def groups(self) -> set[Group]:
        """Those that have such work, and work of lower priority that could start."""
        return self._lines.keys() | self._loose.keys()

    def came_back(self, group: Group, last_round: float) -> bool:
        """Whether some of the group's such work has stopped running since then."""
        return any(work.since > last_round for work in self._loose.get(group, ()))

    def batches(self, group: Group) -> list[LikeWork]:
        """The group's such work, in the order of its turns."""
        pool = self._pool
        most = pool.table.running + len(pool.hosts.by_id)  # more than could ever be short of room together
        alike: dict[Hashable, list[Work]] = {}
        for line in self._lines.get(group, ()):
            alike[line.key, WAITING] = [line.head, *takewhile(self._goes_first, islice(line, 1, most))]
        for work in self._loose.get(group, ()):
            alike.setdefault((likeness(pool, work), work.state), []).append(work)
        batches = [LikeWork(min(works, key=order), max(works, key=order), len(works)) for works in alike.values()]
        return sorted(batches, key=lambda batch: order(batch.first))

    def _goes_first(self, work: Work) -> bool:
        return work.since <= self._ripe_since or self._pool.first_task(work).attempt > 0

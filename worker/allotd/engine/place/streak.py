"""Lets kernels/streak.py take the turns of new tasks for which the placer would do no more than find the best host.

It stops at any other work, and at a task that finds no room. The placer tries that, and the streak goes on afterwards.
So it saves calls, and changes no decision.
"""

from typing import cast

import numpy as np

from allotd.engine.fit.finder import UNWELCOME, Finder
from allotd.engine.fit.views import NO_RULES
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.enforce import quotas
from allotd.engine.work.draft import Draft
from allotd.kernels import streak as kernel
from allotd.kernels.accounts import uses_of
from allotd.kernels.compiler import bound
from allotd.kernels.fit.best import NO_FILTER
from allotd.kernels.rows import PLENTY, stacked
from allotd.kernels.streak import CLOSED, Arrivals, Requests
from allotd.state.groups import Group
from allotd.state.shapes import Shape
from allotd.state.work import Task, Work

FEWEST_TASKS = 16  # fewer are placed sooner than a streak is prepared


class Streak:
    """Good for one round. It knows the arrivals that there are when it is first asked."""

    def __init__(self, record: RoundRecord, finder: Finder, backlog: Backlog, draft: Draft) -> None:
        self._pool, self._finder, self._backlog, self._draft = finder.pool, finder, backlog, draft
        self._record, self._turns = record, backlog.turns
        self._scans: dict[tuple[Shape, int], int] | None = None

    def run(self) -> int:
        """Drafts tasks from the turn that is next, and returns how many."""
        turns, reserved = self._turns, self._finder.reserved
        self._record.working_on = None  # a fault here is not that of the work which was tried last
        if self._scans is None:
            self._prepare()
        if not self._scans or reserved.shelters:
            return 0
        count, leaf = self._place(turns.turn, UNWELCOME if reserved.in_force else PLENTY)
        leaves, slots, gpus, cells = self._placed[:, :count].tolist()
        self._draft.add_charged(cast(list[Task], turns.skip_to(leaf, leaves)), slots, gpus, cells)
        return count

    def _prepare(self) -> None:
        pool, turns, self._scans = self._pool, self._turns, {}
        if sum(map(len, turns.arrivals.values())) < FEWEST_TASKS:
            return
        index = self._finder.index
        starts, requests, preemptible = np.empty_like(turns.left), list[int](), list[bool]()
        for leaf, works in turns.arrivals.items():
            if works and self._is_open(works[0].group):
                own = self._requests_of(works, self._scans)
                if own.count(CLOSED) < len(own):
                    starts[leaf] = len(requests)
                    turns.open(leaf)
                    requests += own
                    preemptible += [work.terms.preemptible for work in works]
        if not self._scans:
            return
        if self._finder.index is not index:
            requests = [CLOSED] * len(requests)
        asks = stacked([pool.room.ask(shape) for shape, _ in self._scans])
        self._requests = Requests(asks, np.array([row for _, row in self._scans], np.int64))
        arrivals = Arrivals(turns.first_line, turns.left, starts, np.array(requests), np.array(preemptible, np.int64))
        self._placed = np.empty((kernel.PLACE, len(requests)), np.int64)
        accounts = pool.groups.accounts.table
        books = turns.table, accounts, uses_of(accounts), index, pool.room.lent, pool.room.all_devices
        self._place = bound(kernel.place_in_turn, *books, arrivals, self._requests, NO_RULES, self._placed, like=(0, 0))

    def _is_open(self, group: Group) -> bool:
        """Whether the kernels see all that quotas make of its tasks."""
        pool = self._pool
        if pool.labelled.parts and (group.labelled_ceilings or group.guarded):
            return False
        if pool.holds.on_quota and any(node.path in pool.holds.on_quota for node in group.lineage):
            return False  # a hold counts them until its next review, even if its ceiling has gone
        return not ((pool.holds.on_quota or pool.groups.owners) and quotas.shared_ceilings(pool, group))

    def _requests_of(self, works: list[Work], scans: dict[tuple[Shape, int], int]) -> list[int]:
        """Of one group's arrivals."""
        record, lines = self._record, self._backlog.lines
        has_lines = works[0].group in lines.by_group
        requests: list[int] = []
        for work in works:
            record.working_on = work.id  # plug-ins are asked about it here
            requests.append(
                self._number(work, scans)
                if type(work) is Task
                and not (work.attempt or work.reason or work.job or work.shape.rules)
                and not (work.terms.time_limit and quotas.is_too_long(work))
                and not (has_lines and lines.like(work))
                else CLOSED
            )
        record.working_on = None
        return requests

    def _number(self, task: Task, scans: dict[tuple[Shape, int], int]) -> int:
        row = self._finder.filter_row(task)
        return CLOSED if row == NO_FILTER else scans.setdefault((task.shape, row), len(scans))

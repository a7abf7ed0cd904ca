"""Runs the placement loop of kernels/placing.py, and enters what it has placed in the draft."""

import numpy as np

from allotd.engine import steps
from allotd.engine.fit.bias import MISS
from allotd.engine.fit.finder import UNWELCOME, Finder
from allotd.engine.fit.index import NO_RULES
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.work.draft import Draft
from allotd.kernels import placing as kernel
from allotd.kernels.compiler import bound
from allotd.kernels.fit.best import NO_FILTER, HostIndex
from allotd.kernels.queue.lines import NO_LINE
from allotd.kernels.rows import PLENTY, Ints
from allotd.kernels.tasks import BARS_OTHER_HOSTS, HAS_HOME, IS_IN_JOB, NEEDS_SEARCH, NO_ROW, PREFERS_BY_RULE
from allotd.messages import limits
from allotd.state.caches import HOSTS, depends_on
from allotd.state.work import DRAFTED, Task, Work

_FILTER_ENTRIES = 8_191
_PLACEMENTS_AT_A_TIME = 10_000


class PlacementLoop:
    def __init__(self, record: RoundRecord, finder: Finder, backlog: Backlog) -> None:
        self.pool = record.pool
        self._record = record
        self._finder = finder
        self._backlog = backlog
        self._placed: Ints = np.empty(_PLACEMENTS_AT_A_TIME + limits.JOB_TASKS, np.int64)
        self._noted: Ints = np.empty((_PLACEMENTS_AT_A_TIME, kernel.NOTED_COLUMNS), np.int64)

    def could_place(self, work: Work) -> bool:
        """Whether work like this is the loop's to place, where there is room for it."""
        flags = self.pool.groups.accounts.table.flags
        if flags.item(work.group.leaf) or any(flags.item(node.account) for node in work.group.lineage):
            return False
        return not self.pool.first_task(work).flags & self._flags_handed_over()

    def run(self, draft: Draft) -> None:
        """Places work in turn, until the steps run out or it is the turn of work that the loop cannot place."""
        while not self._record.spent:
            self._record.working_on = None  # a fault in the loop is not that of the work which was tried last
            bounds = self._bounds()
            hosts = self._hosts()
            number = self._backlog.turns.number
            books = self.pool.books()
            outcome = bound(
                kernel.place_in_turn,
                self._queue(),
                self._waiting(),
                books,
                hosts,
                bounds,
                number,
                self._placed,
                self._noted,
            )()
            self._backlog.turns.leaf = outcome.leaf
            if outcome.placed:
                self._take(outcome, draft)
            if outcome.unknown_row != NO_ROW:
                self._supply_filter(self.pool.table.by_row[outcome.unknown_row], hosts.filters[outcome.unknown_entry])
            elif not outcome.is_cut_short:
                return

    def _take(self, outcome: kernel.Outcome, draft: Draft) -> None:
        """Enters the loop's placements in the draft, takes their work out of the backlog, and pays for retries."""
        pool = self.pool
        tasks = pool.table.at(self._placed[: outcome.placed])
        pool.charge_by_name(tasks, 1)
        draft.tasks += tasks

        retried: list[Work] = []
        taken_from: dict[int, list[Work]] = {}  # by line
        for row, line in self._noted[: outcome.noted].tolist():
            task = pool.table.by_row[row]
            work: Work = task.job or task
            work.state = DRAFTED
            if work.reason is not None:  # new work paid as it was read
                retried.append(work)
            if line != NO_LINE:
                taken_from.setdefault(line, []).append(work)
        if retried:
            self._record.spend_on_retries(retried)
        self._backlog.take_served(outcome.served, taken_from)

    def _supply_filter(self, task: Task, entry: Ints) -> None:
        """The loop has stopped at a task whose filter it does not know. This writes it into the loop's entry."""
        self._record.working_on = (task.job or task).id  # plug-ins are asked about it here
        finder = self._finder
        entry[kernel.FILTER] = finder.filter_row(task)
        if entry[kernel.FILTER] != NO_FILTER:
            entry[kernel.FILTER_NUMBER] = finder.filter(task).number

    def _flags_handed_over(self) -> int:
        """The loop stops at a task with any of these flags, and leaves it to the placer."""
        flags = HAS_HOME | NEEDS_SEARCH
        if self._finder.reserved.in_force:
            flags |= IS_IN_JOB | PREFERS_BY_RULE
        if self.pool.holds.on_slot:
            flags |= BARS_OTHER_HOSTS
        return flags

    def _bounds(self) -> kernel.Bounds:
        unwelcome = UNWELCOME if self._finder.reserved.in_force else PLENTY
        # So many retries cannot overspend, whatever each turns out to cost.
        retries = max((self._record.most_steps - self._record.steps) // self._dearest_try, 1)
        return kernel.Bounds(self._flags_handed_over(), unwelcome, retries, _PLACEMENTS_AT_A_TIME)

    @depends_on(HOSTS)
    def _dearest_try(self) -> int:
        return steps.dearest_try(len(self.pool.hosts.by_id))

    def _queue(self) -> kernel.Queue:
        turns = self._backlog.turns
        lines = self._backlog.lines
        accounts = self.pool.groups.accounts.table
        return kernel.Queue(turns.table, accounts, turns.agenda, lines.table, lines.links, lines.by_bucket)

    def _waiting(self) -> kernel.Waiting:
        columns = self.pool.table.columns
        return kernel.Waiting(columns.state, columns.flags, columns.reason, columns.strategy, columns.asked_limit)

    def _hosts(self) -> kernel.Hosts:
        finder = self._finder
        shapes = self.pool.shapes.table
        index, filters = self._known_filters
        return kernel.Hosts(
            index,
            finder.rule_tables.scratch,
            NO_RULES,
            filters,
            shapes.serial if finder.plugins.are_any else shapes.selector,  # a plug-in may read all of a request
            self._filters_differ_by_group,
            bool(self.pool.hosts.planned),
            MISS,
        )

    @depends_on("_filter_revision")
    def _known_filters(self) -> tuple[HostIndex, Ints]:
        """The index of hosts, and the table in which the loop remembers each kind of task's filter in that index."""
        return self._finder.index, np.zeros((_FILTER_ENTRIES, kernel.FILTER_COLUMNS), np.int64)

    @property
    def _filters_differ_by_group(self) -> bool:
        return bool(self.pool.hosts.reservations.code_of or self.pool.hosts.suspected)

    @property
    def _filter_revision(self) -> object:
        """The hosts that a task may use also turn on its group's place in the tree, and near maintenance on time."""
        pool = self.pool
        tree = pool.groups.accounts.vacated if self._filters_differ_by_group else 0
        time = pool.time if pool.hosts.planned else None
        return id(self._finder.index), tree, time

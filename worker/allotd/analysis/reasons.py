"""Why work waits now. Far back in a queue, that need not be the reason that was last announced."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import get_args

import numpy as np

from allotd.analysis.asking import as_in_a_round, waiting_work
from allotd.analysis.scope import Scope
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.lines import Line, likeness
from allotd.engine.report.reasons import NOT_QUEUED, diagnose_afresh
from allotd.kernels.tasks import BACKING_OFF, BLOCKED, DOOMED
from allotd.messages.codes import WaitReason
from allotd.state.arrays import is_held
from allotd.state.work import Job, Work


class Reasons:
    """Like work is diagnosed once. A leader's `lines` have their reasons already."""

    def __init__(self, finder: Finder, lines: Sequence[Line] | None = None) -> None:
        self._pool = finder.pool
        self._finder = finder
        self._lines = lines
        self._known: dict[Hashable, WaitReason] = {line.key: line.reason for line in lines or () if line.reason}

    def of(self, work: Work) -> WaitReason:
        """Of a task that waits by itself, or of a job that has a gang."""
        if is_held(work):
            return "ARRAY_LIMIT"
        key = work.state if work.state in NOT_QUEUED else likeness(self._pool, work)
        if key not in self._known:
            self._known[key] = diagnose_afresh(self._in_a_round, work)
        return self._known[key]

    def count(self, scope: Scope) -> dict[WaitReason, int]:
        """The asker's waiting tasks by reason, a job's counted one by one."""
        counts = Counter[WaitReason]()
        for first, alike in self._alike():
            owned = len(alike) if scope.tenant is None else sum(map(scope.owns, alike))
            if owned:
                counts[self.of(first)] += owned * waiting_tasks(first)
        return {reason: counts[reason] for reason in get_args(WaitReason) if counts[reason]}

    @cached_property
    def _in_a_round(self) -> Finder:
        return as_in_a_round(self._finder)

    def _alike(self) -> Iterator[tuple[Work, Line | list[Work]]]:
        """All the waiting work, in lots that have one reason and one size, each with its first."""
        pool = self._pool
        singly: Iterable[Work]
        if self._lines is None:
            singly = waiting_work(pool)
        else:
            yield from ((line.head, line) for line in self._lines)
            for state in (BLOCKED, DOOMED, BACKING_OFF):
                tasks: list[Work] = [*pool.table.at(np.flatnonzero(pool.table.columns.state == state))]
                held = [task for task in tasks if is_held(task)] if state == BLOCKED and pool.arrays.by_id else []
                others = [task for task in tasks if not is_held(task)] if held else tasks
                yield from ((alike[0], alike) for alike in (held, others) if alike)
            singly = (job for job in pool.jobs.values() if job.gang and job.state in NOT_QUEUED)
        yield from ((work, [work]) for work in singly)


def waiting_tasks(work: Work) -> int:
    """How many wait with it."""
    return len(work.gang) + len(work.deferred) if isinstance(work, Job) else 1


def reasons_now(finder: Finder) -> Iterator[tuple[Work, WaitReason]]:
    reasons = Reasons(finder)
    return ((work, reasons.of(work)) for work in waiting_work(finder.pool))

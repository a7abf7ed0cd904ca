"""What every question needs of a pool before the engine's checks can be put to it."""

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import get_args

import numpy as np

from allotd.analysis.progress import Progress, quietly
from allotd.engine.fit.finder import Finder
from allotd.engine.fit.spares import Spares
from allotd.engine.queue.lines import likeness
from allotd.engine.queue.news import News
from allotd.engine.report.reasons import diagnose_afresh
from allotd.kernels.rows import FENCES, SPARE
from allotd.messages.codes import WaitReason
from allotd.state.pool import Pool
from allotd.state.work import Work


@contextmanager
def as_in_a_round(finder: Finder) -> Iterator[None]:
    """The journal does not say which hosts are spare, so choose them as a round would, and undo that afterwards."""
    pool = finder.pool
    finder.refresh()
    before = _spares(pool)
    Spares(pool, News()).choose()
    try:
        yield
    finally:
        after = _spares(pool)
        pool.room.fence(after - before, -SPARE)
        pool.room.fence(before - after, SPARE)


def waiting_work(pool: Pool) -> Iterator[Work]:
    """Each task that waits by itself, and each job that has a gang."""
    yield from (task for task in pool.waiting.values() if not (task.job and task.id in task.job.gang))
    yield from (job for job in pool.jobs.values() if job.gang)


def reasons_now(finder: Finder) -> Iterator[tuple[Work, WaitReason]]:
    """All waiting work with its true reason, which far back in a line need not be the announced one."""
    known: dict[Hashable, WaitReason] = {}
    with as_in_a_round(finder):
        for work in waiting_work(finder.pool):
            key = work.group, likeness(finder.pool, work)
            if key not in known:
                known[key] = diagnose_afresh(finder, work)
            yield work, known[key]


def count_reasons_now(finder: Finder, progress: Progress = quietly) -> dict[WaitReason, int]:
    counts = Counter[WaitReason]()
    for done, (work, reason) in enumerate(reasons_now(finder) if finder.pool.waiting else ()):
        if not done % 256:
            progress("finding why work waits", done, len(finder.pool.waiting))
        counts[reason] += len(finder.pool.tasks_of(work))
    return {reason: counts[reason] for reason in get_args(WaitReason) if counts[reason]}


def _spares(pool: Pool) -> set[int]:
    return set(np.flatnonzero(pool.room.rows[:, FENCES] & SPARE).tolist())

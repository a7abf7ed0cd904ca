"""Waiting work with its reasons. A leader knows each reason as it is now; a standby has only what was announced."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from allotd.analysis.reasons import waiting_tasks
from allotd.engine.report.reasons import NOT_QUEUED
from allotd.runtime.pool_reader import Steps, in_steps
from allotd.runtime.status import Status
from allotd.state.pool import Pool
from allotd.state.work import WAITING, Work

UNDECIDED = "UNDECIDED"  # stands for a reason until a round has tried the work


class AlikeWork(NamedTuple):
    """Work of one group that waits for one reason, oldest first. Read `works` before the next round."""

    reason: str
    first: Work
    works: Iterable[Work]
    tasks: int


def waiting_alike(status: Status, pool: Pool) -> Iterator[AlikeWork | None]:
    """Rounds may run between two items. None comes only so that they can, during a search that finds nothing."""
    states = {*NOT_QUEUED, WAITING}
    unseen = len(pool.waiting)
    if status.engine and status.engine.pool is pool:
        states.remove(WAITING)
        for line in status.engine.lines():
            if len(line):
                unseen -= (tasks := len(line) * waiting_tasks(line.head))
                yield AlikeWork(line.reason or line.head.reason or UNDECIDED, line.head, line, tasks)
    everything: list[Work] = [*pool.waiting.values(), *pool.jobs.values()] if unseen > 0 else []
    for some in in_steps(everything):
        for work in [work for work in some if work.state in states]:
            yield AlikeWork(work.reason or UNDECIDED, work, (work,), waiting_tasks(work))
        yield None


def count_reasons(status: Status, pool: Pool) -> Steps[Counter[str]]:
    """Waiting tasks by reason."""
    counts, waiting = Counter[str](), len(pool.waiting)
    for alike in waiting_alike(status, pool):
        if alike:
            counts[alike.reason] += alike.tasks
        yield
    counts[UNDECIDED] += max(0, waiting - counts.total())
    return +counts

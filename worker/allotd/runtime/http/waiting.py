"""Waiting work with its reasons. A leader knows each reason as it is now; a standby has only what was announced."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from allotd.runtime.http.reader import Steps
from allotd.runtime.status import Status
from allotd.state.pool import Pool
from allotd.state.work import ENDED, IN_GANG, RUNNING, Task, Work

UNDECIDED = "UNDECIDED"  # stands for a reason until a round has tried the work


class AlikeWork(NamedTuple):
    """Work of one group that waits for one reason, oldest first. Read `works` before the next round."""

    reason: str
    first: Work
    works: Collection[Work]


def waiting_alike(status: Status, pool: Pool) -> Iterator[AlikeWork]:
    """Rounds may run between two items."""
    if status.engine and status.engine.pool is pool:
        for line in status.engine.lines():
            if len(line):
                yield AlikeWork(line.reason or line.head.reason or UNDECIDED, line.head, line)  # type: ignore[arg-type]
        return
    everything: list[Work] = [*pool.waiting.values(), *pool.jobs.values()]
    for work in everything:
        if work.state not in (IN_GANG, RUNNING, ENDED):
            yield AlikeWork(work.reason or UNDECIDED, work, (work,))


def waiting_tasks(work: Work) -> int:
    return 1 if isinstance(work, Task) else len(work.gang)


def count_reasons(status: Status, pool: Pool) -> Steps[Counter[str]]:
    """Waiting tasks by reason."""
    counts, waiting = Counter[str](), len(pool.waiting)
    for reason, first, works in waiting_alike(status, pool):
        counts[reason] += len(works) * waiting_tasks(first)
        yield
    counts[UNDECIDED] += max(0, waiting - counts.total())
    return +counts

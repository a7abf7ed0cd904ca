"""Waiting tasks by reason. A leader knows each reason as it is now; a standby has only what was announced."""

from collections import Counter

import numpy as np

from allotd.analysis.reasons import waiting_tasks
from allotd.engine.report.reasons import NOT_QUEUED
from allotd.runtime.pool_reader import Steps, in_steps
from allotd.runtime.status import Status
from allotd.state.pool import Pool
from allotd.state.work import REASONS, STATES, WAITING, State

UNDECIDED = "UNDECIDED"  # stands for a reason until a round has tried the work


def count_reasons(status: Status, pool: Pool) -> Steps[Counter[str]]:
    waiting = len(pool.waiting)
    engine = status.engine if status.engine and status.engine.pool is pool else None
    counts = yield from _as_announced(pool, {*NOT_QUEUED} if engine else {*NOT_QUEUED, WAITING})
    for lines in in_steps(engine.lines() if engine else []):
        for line in filter(len, lines):  # a round may have emptied one
            counts[line.reason or line.head.reason or UNDECIDED] += len(line) * waiting_tasks(line.head)
        yield
    counts[UNDECIDED] += max(0, waiting - counts.total())
    return +counts


def _as_announced(pool: Pool, states: set[State]) -> Steps[Counter[str]]:
    """Of the tasks and the jobs that are in these states."""
    counts = Counter[str]()
    for state in states:
        columns = pool.table.columns
        codes = columns.reason[columns.state == STATES.index(state)]
        for reason, count in zip(REASONS, np.bincount(codes).tolist(), strict=False):
            counts[reason or UNDECIDED] += count
        yield
    for jobs in in_steps(list(pool.jobs.values())):
        for job in jobs:
            if job.state in states:
                counts[job.reason or UNDECIDED] += waiting_tasks(job)
        yield
    return counts

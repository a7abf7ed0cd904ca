"""The tasks of a snapshot, as copies of the table's columns.

A column is stored under its name, and is left out where it is all zeros. So a later release can add one.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property
from itertools import chain, count, repeat
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from allotd.journal.snapshot_records import TaskColumnsPart
from allotd.kernels import tasks as table
from allotd.kernels.rows import Ints
from allotd.kernels.tasks import Bools
from allotd.messages.commands import Terms
from allotd.state import apply
from allotd.state.pool import Pool
from allotd.state.task_table import rows_of
from allotd.state.trails import TRAIL
from allotd.state.work import REASONS, STATES, Job, RareColumns, Task

Value = TypeVar("Value", bound=Hashable)

# The other columns follow from these and from what was submitted. Numbers are little-endian.
STORED_COLUMNS = {
    **dict.fromkeys(("arrival", "started", "attempt", "excused", "gpus", "cells"), "<i8"),
    **dict.fromkeys(("since", "delay", "pause", "start_after", "time_limit"), "<f8"),
    **dict.fromkeys(("displaced", "moved", "backfilled", "had_hold"), "?"),
}

_OTHER_COLUMNS = "host", "state", "reason", "priority", "asked_limit", "size"


class FrozenTasks:
    """A pool's tasks as they are now, whatever later rounds do to them; or only those in `rows`."""

    def __init__(self, pool: Pool, rows: Ints | None = None) -> None:
        columns = pool.table.columns
        rare = pool.table.rare
        if rows is None:
            rows = np.flatnonzero(columns.state != table.ENDED)
        self._rows = _compact(rows)
        self._table_rows = len(columns.state)
        self._columns = {
            name: _compact(column[rows])
            for name, column in columns._asdict().items()
            if name in _OTHER_COLUMNS or name in STORED_COLUMNS
        }
        self._tasks = pool.table.by_row[rows]  # a task's own fields never change, but for two of its terms
        self._trails = {name: _compact(pool.trails.by_row[name][rows]) for name in TRAIL.fields or ()}
        self._host_ids = pool.hosts.ids.copy()
        self._rare = RareColumns._make(column.copy() for column in rare)
        self._blockers = {row: tuple(ids) for row, ids in rare.blockers.items()}  # the only ones to change in place

    def parts(self, part_bytes: int) -> Iterator[TaskColumnsPart]:
        """In the order in which the tasks arrived."""
        if not len(self._rows):
            return
        order = _compact(np.argsort(self._columns["arrival"]))
        for some in _cut(order, self._columns["size"][order], part_bytes):
            terms, codes = self._terms_of(some)
            # No column counts dependencies, so the terms are asked, a part at a time.
            after_bytes = np.take([sum(map(len, each.dependencies)) for each in terms], codes)
            pieces = _cut(some, after_bytes, part_bytes)
            for fewer in pieces:
                their_terms = (terms, codes) if len(pieces) == 1 else self._terms_of(fewer)
                yield self._part(fewer, their_terms)
            self._tasks[some] = None  # so that those which have ended since are freed

    @cached_property
    def _has_rare(self) -> Bools:
        """By row, whether any rare column has it."""
        has_rare = np.zeros(self._table_rows, np.bool_)
        has_rare[list(chain.from_iterable(self._rare))] = True
        return has_rare

    def _terms_of(self, some: Ints) -> tuple[list[Terms], list[int]]:
        """As they were when the columns were copied, and coded. Few tasks are updated, so that is checked in bulk."""
        tasks: list[Task] = self._tasks[some].tolist()
        priorities = self._columns["priority"][some]
        limits = self._columns["asked_limit"][some]
        terms, codes = coded([task.terms for task in tasks])
        now = np.array([(each.priority, each.time_limit or 0) for each in terms])[codes]
        if (now[:, 0] == priorities).all() and (now[:, 1] == limits).all():
            return terms, codes
        return coded(map(_terms_then, tasks, priorities.tolist(), limits.tolist()))

    def _part(self, some: Ints, terms: tuple[list[Terms], list[int]]) -> TaskColumnsPart:
        columns = {name: column[some] for name, column in self._columns.items()}
        tasks: list[Task] = self._tasks[some].tolist()
        rare = self._rare
        (with_rare,) = self._has_rare[self._rows[some]].nonzero()
        rows = dict(zip(with_rare.tolist(), self._rows[some[with_rare]].tolist(), strict=True))
        trails = np.empty(len(some), TRAIL)
        for name, field in self._trails.items():
            trails[name] = field[some]

        return TaskColumnsPart(
            ids=[task.id for task in tasks],
            metas=[task.meta for task in tasks],
            groups=_coded_as(attrgetter("path"), [task.group for task in tasks]),
            requests=_coded_as(attrgetter("request"), [task.shape for task in tasks]),
            terms=terms,
            jobs=_coded_as(_id_of, [task.job for task in tasks]),
            hosts=_coded_as(self._host_ids.item, columns["host"].tolist()),
            states=_coded_as(STATES.__getitem__, columns["state"].tolist()),
            reasons=_coded_as(REASONS.__getitem__, columns["reason"].tolist()),
            columns={
                name: columns[name].astype(kind).tobytes()
                for name, kind in STORED_COLUMNS.items()
                if columns[name].any()
            },
            last_hosts=_by_index(rare.last_host, rows),
            ports=_by_index(rare.ports, rows),
            fingerprints=_by_index(rare.fingerprint, rows),
            blockers={index: sorted(ids) for index, ids in _by_index(self._blockers, rows).items()},
            failures=_by_index(rare.failures, rows),
            cut_graces=_by_index(rare.cut_grace, rows),
            postponements=_by_index(rare.postponement, rows),
            answers_by=_by_index(rare.answer_by, rows),
            traceparents=_by_index(rare.traceparent, rows),
            trails=trails.tobytes(),
        )


def enter_tasks(pool: Pool, part: TaskColumnsPart) -> None:
    """They all wait, until `run_tasks` is called."""
    groups = [pool.groups.by_path[path] for path in _decoded(part.groups)]
    shapes = [pool.shapes[request] for request in _decoded(part.requests)]
    jobs = [pool.jobs[id] if id else None for id in _decoded(part.jobs)]
    rows = pool.table.take_rows(len(part.ids))
    terms = _decoded(part.terms)
    tasks = list(map(Task, part.ids, groups, shapes, terms, part.metas, jobs, rows, repeat(pool.table.cells)))
    apply.tasks.enter(pool, tasks)

    columns = pool.table.columns
    at = rows_of(tasks)
    for name, kind in STORED_COLUMNS.items():
        column = getattr(columns, name)
        if name in part.columns:
            column[at] = np.frombuffer(part.columns[name], kind)
        elif column[at].any():  # zeros that are never written take no memory
            column[at] = 0
    pool.trails.by_row[at] = np.frombuffer(part.trails, TRAIL) if part.trails else 0
    columns.state[at] = np.take([STATES.index(state) for state in part.states[0]], part.states[1])
    columns.reason[at] = np.take([REASONS.index(reason) for reason in part.reasons[0]], part.reasons[1])
    slots = [table.NO_HOST if id is None else pool.hosts.by_id[id].slot for id in part.hosts[0]]
    columns.host[at] = np.take(slots, part.hosts[1])
    for index, host in part.last_hosts.items():
        tasks[index].last_host = host
    apply.tasks.register_resources(pool, at[columns.host[at] != table.NO_HOST])  # before their past use is loaded
    rare = pool.table.rare
    rare.ports.update(_by_row(part.ports, rows))
    rare.fingerprint.update(_by_row(part.fingerprints, rows))
    rare.failures.update(_by_row(part.failures, rows))
    rare.cut_grace.update(_by_row(part.cut_graces, rows))
    rare.postponement.update(_by_row(part.postponements, rows))
    rare.answer_by.update(_by_row(part.answers_by, rows))
    rare.traceparent.update(_by_row(part.traceparents, rows))
    for index, ids in part.blockers.items():
        apply.dependencies.block(pool, tasks[index], ids)
    if pool.arrays.by_id:
        for task in tasks:
            if task.terms.array:
                apply.arrays.restore(pool, task)


def run_tasks(pool: Pool) -> None:
    """Puts the tasks that have a host on it. Their devices, cells and ports are in their rows already."""
    rows = pool.table.running_rows()
    rows = rows[np.argsort(pool.table.columns.started[rows])]
    tasks = pool.table.at(rows)
    places = [(slot, None) for slot in pool.table.columns.host[rows].tolist()]
    apply.tasks.occupy_as_recorded(pool, tasks, rows, places)
    apply.tasks.list_as_running(pool, tasks, rows)

    rare = pool.table.rare
    for row in list(rare.postponement):
        apply.clocks.set_postponement(pool, pool.table.by_row[row], rare.postponement.pop(row))
    pool.table.columns.limit_due[list(rare.answer_by)] = np.inf


def coded(values: Iterable[Value]) -> tuple[list[Value], list[int]]:
    """The different values, and which of them each is."""
    codes: dict[Value, int] = defaultdict(count().__next__)
    each = list(map(codes.__getitem__, values))
    return list(codes), each


def _coded_as(stored: Callable[[Any], Value], values: Iterable[Hashable]) -> tuple[list[Value], list[int]]:
    """The same, with each different value in the form in which it is `stored`."""
    different, each = coded(values)
    return list(map(stored, different)), each


def _compact(column: NDArray[Any]) -> NDArray[Any]:
    """The copies are kept until the snapshot is written. Many are all zeros, and most whole numbers are small."""
    if not column.any():
        return np.broadcast_to(np.zeros(1, column.dtype), len(column))
    if column.dtype.kind != "i":
        return column
    lowest = min(int(column.min()), -int(column.max()) - 1)  # so that the type has a sign
    return column.astype(np.min_scalar_type(lowest))


def _terms_then(task: Task, priority: int, time_limit: float) -> Terms:
    """The task's terms as they were when its columns were copied."""
    terms = task.terms
    if terms.priority == priority and (terms.time_limit or 0) == time_limit:
        return terms
    return structs.replace(terms, priority=priority, time_limit=time_limit or None)


def _cut(indexes: Ints, sizes: Ints, part_bytes: int) -> list[Ints]:
    """Into pieces whose sizes add up to about so many bytes."""
    piece_of_each = sizes.cumsum(dtype=np.int64)
    piece_of_each //= part_bytes
    return np.split(indexes, np.flatnonzero(piece_of_each[1:] != piece_of_each[:-1]) + 1)


def _id_of(job: Job | None) -> str | None:
    return job.id if job else None


def _decoded(column: tuple[list[Value], list[int]]) -> list[Value]:
    values, codes = column
    return [values[code] for code in codes]


def _by_row(by_index: dict[int, Value], rows: list[int]) -> dict[int, Value]:
    return {rows[index]: value for index, value in by_index.items()}


def _by_index(by_row: dict[int, Value], rows: dict[int, int]) -> dict[int, Value]:
    """`rows` are by index."""
    if not by_row:
        return {}
    return {index: by_row[row] for index, row in rows.items() if row in by_row}

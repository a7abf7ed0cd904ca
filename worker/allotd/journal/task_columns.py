"""The tasks of a snapshot, as copies of the table's columns.

A column is stored under its name, so a later release can add one: where it is missing, tasks have what they enter with.
"""

from collections.abc import Hashable, Iterable, Iterator
from itertools import repeat
from typing import TypeVar

import numpy as np
from msgspec import structs

from allotd.journal.snapshot_records import TaskColumnsPart
from allotd.kernels import tasks as table
from allotd.kernels.rows import Ints
from allotd.state import apply
from allotd.state.pool import Pool
from allotd.state.task_table import rows_of
from allotd.state.work import REASONS, STATES, Task

Value = TypeVar("Value", bound=Hashable)

# The other columns follow from these and from what was submitted. Numbers are little-endian.
STORED_COLUMNS = {
    **dict.fromkeys(("arrival", "started", "attempt", "excused", "gpus", "cells"), "<i8"),
    **dict.fromkeys(("since", "delay", "pause", "start_after", "time_limit"), "<f8"),
    **dict.fromkeys(("displaced", "shuns_last_host", "moved", "backfilled", "had_hold"), "?"),
}


class FrozenTasks:
    """A pool's tasks as they are now, whatever later rounds do to them."""

    def __init__(self, pool: Pool) -> None:
        columns = pool.table.columns
        rare = pool.table.rare
        copied = (*STORED_COLUMNS, "state", "reason", "host", "priority", "size")
        self._columns = {name: getattr(columns, name).copy() for name in copied}
        self._by_row = pool.table.by_row.copy()  # a task's own fields never change, but for the priority in its terms
        self._host_ids = pool.hosts.ids.copy()
        self._last_hosts = rare.last_host.copy()
        self._ports = rare.ports.copy()
        self._fingerprints = rare.fingerprint.copy()
        self._blockers = {row: tuple(ids) for row, ids in rare.blockers.items()}

    def parts(self, part_bytes: int) -> Iterator[TaskColumnsPart]:
        """In the order in which the tasks arrived."""
        rows = np.flatnonzero(self._columns["state"] != table.ENDED)
        rows = rows[np.argsort(self._columns["arrival"][rows])]
        part_of_each = self._columns["size"][rows].cumsum(dtype=np.int64) // part_bytes
        for some in np.split(rows, np.flatnonzero(np.diff(part_of_each)) + 1):
            if len(some):
                yield self._part(some)

    def _part(self, rows: Ints) -> TaskColumnsPart:
        columns = self._columns
        listed = rows.tolist()
        tasks = self._by_row[rows].tolist()
        terms = [
            task.terms if task.terms.priority == priority else structs.replace(task.terms, priority=priority)
            for task, priority in zip(tasks, columns["priority"][rows].tolist(), strict=True)
        ]
        return TaskColumnsPart(
            ids=[task.id for task in tasks],
            metas=[task.meta for task in tasks],
            groups=coded([task.group.path for task in tasks]),
            requests=coded([task.shape.request for task in tasks]),
            terms=coded(terms),
            jobs=coded([task.job.id if task.job else None for task in tasks]),
            hosts=coded(self._host_ids[columns["host"][rows]].tolist()),
            states=coded([STATES[code] for code in columns["state"][rows].tolist()]),
            reasons=coded([REASONS[code] for code in columns["reason"][rows].tolist()]),
            columns={name: columns[name][rows].astype(kind).tobytes() for name, kind in STORED_COLUMNS.items()},
            last_hosts=_by_index(self._last_hosts, listed),
            ports=_by_index(self._ports, listed),
            fingerprints=_by_index(self._fingerprints, listed),
            blockers={index: sorted(ids) for index, ids in _by_index(self._blockers, listed).items()},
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
    for name, stored in part.columns.items():
        if name in STORED_COLUMNS:
            getattr(columns, name)[at] = np.frombuffer(stored, STORED_COLUMNS[name])
    columns.state[at] = np.take([STATES.index(state) for state in part.states[0]], part.states[1])
    columns.reason[at] = np.take([REASONS.index(reason) for reason in part.reasons[0]], part.reasons[1])
    slots = [table.NO_HOST if id is None else pool.hosts.by_id[id].slot for id in part.hosts[0]]
    columns.host[at] = np.take(slots, part.hosts[1])
    for index, host in part.last_hosts.items():
        tasks[index].last_host = host
    for index, ports in part.ports.items():
        tasks[index].ports = ports
    for index, fingerprint in part.fingerprints.items():
        tasks[index].fingerprint = fingerprint
    for index, ids in part.blockers.items():
        apply.dependencies.block(pool, tasks[index], ids)


def run_tasks(pool: Pool) -> None:
    """Puts the tasks that have a host on it. Their devices, cells and ports are in their rows already."""
    rows = pool.table.running_rows()
    rows = rows[np.argsort(pool.table.columns.started[rows])]
    tasks = pool.table.at(rows)
    apply.tasks.occupy_as_recorded(pool, tasks, [(slot, None) for slot in pool.table.columns.host[rows].tolist()])
    apply.tasks.list_as_running(pool, tasks, rows)


def coded(values: Iterable[Value]) -> tuple[list[Value], list[int]]:
    """The different values, and which of them each is."""
    codes: dict[Value, int] = {}
    each = [codes.setdefault(value, len(codes)) for value in values]
    return list(codes), each


def _decoded(column: tuple[list[Value], list[int]]) -> list[Value]:
    values, codes = column
    return [values[code] for code in codes]


def _by_index(by_row: dict[int, Value], rows: list[int]) -> dict[int, Value]:
    if not by_row:
        return {}
    return {index: by_row[row] for index, row in enumerate(rows) if row in by_row}

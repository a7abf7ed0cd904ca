"""The events that say where work runs."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Raw

from allotd.engine.record import attribute
from allotd.kernels.rows import Ints
from allotd.kernels.tasks import NO_HOST
from allotd.messages.arrays import index_of
from allotd.messages.events import Gang, TaskAssigned
from allotd.state.changes import Seat
from allotd.state.pool import Pool
from allotd.state.work import FINISHED, Job, Task, task_ids

# Lists are cut at this, counting a character as its longest escape would, so that an event fits a record.
LIST_BYTES = 800_000

JobHosts = dict[str, list[str | None]]  # by part and index


def assignments(
    pool: Pool, tasks: Sequence[Task], rows: Ints, seats: Sequence[Seat | None], seqs: Iterable[int]
) -> list[TaskAssigned]:
    """The `task.assigned` event of each of these running tasks."""
    columns = pool.table.columns
    round = pool.round
    time = pool.time
    hosts = pool.hosts.ids.take(columns.host[rows]).tolist()
    attempts = columns.attempt[rows].tolist()
    limits = columns.time_limit[rows].tolist()
    starts = columns.start_after[rows].tolist()
    cut_graces = pool.table.rare.cut_grace
    events = []
    for task, seat, seq, host, attempt, limit, start_after in zip(
        tasks, seats, seqs, hosts, attempts, limits, starts, strict=True
    ):
        event = TaskAssigned(seq, round, time, task.id, task.group.path, host, attempt, task.shape.shown)
        event.grace = cut_graces.get(task.row, task.terms.grace)
        if limit:
            event.time_limit = limit
        if start_after > time:
            event.start_after = start_after
        if task.meta:
            event.meta = Raw(task.meta)
        if seat:
            event.gpus = seat.gpus or None
            event.numa = seat.cells or None
            event.ports = seat.ports or None
        if task.job:
            event.job = task.job.id
            event.gang = _gang(pool, task.job, task) if pool.hosts.by_id[host].address else None
        if task.terms.array:
            event.index = index_of(task.id)
        if task.terms.tenant:
            event.user = pool.tenant(task.terms.tenant).user
        events.append(event)
    attribute(pool, events, tasks)
    return events


def job_hosts(pool: Pool, job: Job) -> Iterator[JobHosts]:
    """The host of each of the job's tasks, in pieces that each fit an event."""
    piece = JobHosts()
    size = 0
    for name, part in job.parts.items():
        piece[name] = []
        size += 4 * len(name) + 6
        for task in map(pool.tasks.get, task_ids(job.id, name, range(part.count))):
            slot = task.host if task and task.job is job else NO_HOST
            host = None if slot == NO_HOST else pool.hosts.by_slot[slot].id
            size += 4 * len(host or "") + 5
            if size > LIST_BYTES:
                yield piece
                piece = {name: []}
                size = 0
            piece[name].append(host)
    yield piece


def _gang(pool: Pool, job: Job, task: Task) -> Gang:
    """The task's rank among all of its job's, how many they are, and where the first of them listens."""
    _, name, index = task.id.rsplit("/", 2)
    indexes = _indexes_in_gang(job, task)
    sizes = [len(some) for some in indexes.values()]
    ranks_before = sum(sizes[: list(indexes).index(name)])
    gang = Gang(ranks_before + bisect_left(indexes[name], int(index)), sum(sizes))
    first_part = next(part for part, some in indexes.items() if some)
    first = pool.tasks.get(f"{job.id}/{first_part}/{indexes[first_part][0]}")
    if first and first.slot >= 0:
        gang.address = pool.hosts.by_slot[first.slot].address
        gang.port = first.seat.ports[0] if first.seat and first.seat.ports else None
    return gang


def _indexes_in_gang(job: Job, task: Task) -> dict[str, Sequence[int]]:
    """By part. A gang that restarts is numbered anew, without parts that finished and ranks that were cancelled."""
    indexes: dict[str, Sequence[int]] = {name: range(part.count) for name, part in job.parts.items()}
    has_restarted = job.restart == "job" and task.attempt > 1
    if not has_restarted:
        return indexes
    for name in job.incomplete_parts - {task.part_name}:
        indexes[name] = ()
    if job.cancelled:
        for name, some in indexes.items():
            ids = task_ids(job.id, name, range(len(some)))
            indexes[name] = [index for index in some if job.retired.get(ids[index], FINISHED) == FINISHED]
    return indexes

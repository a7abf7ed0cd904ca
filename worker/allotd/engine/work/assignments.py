"""The events that say where work runs."""

from collections.abc import Iterator

from msgspec import Raw

from allotd.messages.events import Gang, TaskAssigned
from allotd.state.hosts import Host
from allotd.state.pool import Pool
from allotd.state.work import Job, Task, task_ids

# Lists are cut at this, counting a character as its longest escape would, so that an event fits a record.
LIST_BYTES = 800_000

JobHosts = dict[str, list[str | None]]  # by part and index


def assignment(pool: Pool, seq: int, task: Task, host: Host) -> TaskAssigned:
    event = TaskAssigned(seq, pool.round, pool.time, task.id, task.group.path, host.id, task.attempt, task.shape.shown)
    event.time_limit, event.grace, event.start_after = task.time_limit, task.terms.grace, task.start_after
    if job := task.job:
        event.job, event.gang = job.id, _gang(pool, job, task) if host.address else None
    if seat := task.seat:
        event.gpus, event.numa, event.ports = seat.gpus or None, seat.cells or None, seat.ports or None
    if task.meta:
        event.meta = Raw(task.meta)
    return event


def job_hosts(pool: Pool, job: Job) -> Iterator[JobHosts]:
    """In pieces that each fit an event."""
    piece, size = JobHosts(), 0
    for name, part in job.parts.items():
        piece[name], size = [], size + 4 * len(name) + 6
        for task in map(pool.tasks.get, task_ids(job.id, name, range(part.count))):
            host = pool.hosts.by_slot[task.slot].id if task and task.started and task.job is job else None
            size += 4 * len(host or "") + 5
            if size > LIST_BYTES:
                yield piece
                piece, size = {name: []}, 0
            piece[name].append(host)
    yield piece


def _gang(pool: Pool, job: Job, task: Task) -> Gang:
    _, name, index = task.id.rsplit("/", 2)
    counts = [part.count for part in job.parts.values()]
    gang = Gang(sum(counts[: list(job.parts).index(name)]) + int(index), sum(counts))
    first = pool.tasks.get(next((f"{job.id}/{part.name}/0" for part in job.parts.values() if part.count), ""))
    if first and first.slot >= 0:
        gang.address = pool.hosts.by_slot[first.slot].address
        gang.port = first.seat.ports[0] if first.seat and first.seat.ports else None
    return gang

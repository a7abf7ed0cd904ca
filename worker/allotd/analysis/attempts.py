"""What there is to say of attempts besides where they run: which stop, which have not begun, and how many are left."""

from collections.abc import Iterable

from allotd.answers.explanation import Retries
from allotd.answers.listing import StoppingAttempt
from allotd.engine.work.attempts import count_failures, retries_left
from allotd.state.pool import Pool
from allotd.state.stops import Stopping
from allotd.state.work import Job, Task, Work


def stopping_attempts(stops: Iterable[Stopping], now: float) -> list[StoppingAttempt]:
    """The soonest to go first. No round marks the end of a grace, so this goes by the time."""
    found = [StoppingAttempt(s.id, s.attempt, s.group, s.host, s.until, s.job) for s in stops if s.until > now]
    return sorted(found, key=lambda stop: (stop.until, stop.id, stop.attempt))


def count_stopping(pool: Pool, now: float) -> int:
    return sum(stop.until > now for stop in pool.stops.by_attempt.values())


def begins_after(pool: Pool, task: Task) -> str | None:
    """What an attempt that is assigned still waits for, in words that can follow "for". None if it has begun."""
    postponement = task.postponement
    if postponement is None:
        return None
    host = pool.hosts.by_slot[task.host]
    if host.awaits_executor:
        return f"an executor to appear on {host.id}"
    if (task.start_after or 0) > pool.time:
        stopping = [id for id in task.terms.after_any if id in pool.stops.by_work]
        return f"{stopping[0]} to stop" if stopping else "the attempt before it to stop"
    if postponement.clear_at > max(postponement.preparing_until, pool.time):
        return f"the work that had its room on {host.id} to stop"
    if postponement.preparing_until > pool.time:
        return "its executor to prepare it"
    return "the other tasks of its job to be ready"


def retries_of(pool: Pool, work: Work) -> Retries | None:
    """None if it has not failed and would not be tried again, and for a job whose tasks each have their own."""
    job = work if isinstance(work, Job) else work.job
    if job is not None and job.restart == "job":
        tasks = [pool.tasks[id] for id in job.members]
    elif isinstance(work, Task):
        tasks = [work]
    else:
        return None
    failed, host_faults = count_failures(tasks)
    found = Retries(failed, host_faults, sorted({host for task in tasks for host in task.failed_on}))
    terms = work.terms
    if terms.retries is None and terms.max_attempts is None:
        return found if failed or host_faults else None
    attempts_left = min(task.attempts_left - (not task.running) for task in tasks)  # one that waits has yet to use one
    found.left = int(max(min(attempts_left, retries_left(terms, failed)), 0))
    return found


def cannot_restart(pool: Pool, work: Work) -> bool:
    """Whether it is a gang, or a rank of one, that is on its last attempt because another rank has finished."""
    job = work if isinstance(work, Job) else work.job
    if job is None or not job.incomplete_parts:
        return False
    return any(pool.tasks[id].part_name in job.incomplete_parts for id in job.members)

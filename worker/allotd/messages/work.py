"""Messages about tasks and jobs, checked and turned into commands."""

from collections.abc import Set
from functools import lru_cache

from allotd.messages import checks, commands, containers_only, limits, wire
from allotd.messages.arrays import array_of
from allotd.messages.checks import RefusedError
from allotd.messages.events import Used
from allotd.messages.requests import request

DEFAULT_GROUP = "default"
_MOST_USED = 2**53  # the largest whole number that every JSON parser reads exactly
_EVENT_BYTES = 200  # the field names and numbers of one task.assigned


def submit_task(message: wire.TaskSubmit, default_group: str = DEFAULT_GROUP) -> commands.SubmitTask:
    task = commands.SubmitTask(
        checks.name("id", message.id, limits.ID_BYTES),
        group_path(message.group, default_group),
        request(message),
        _terms(message),
        checks.opaque("meta", message.meta, limits.META_BYTES),
        bool(message.ack),
        checks.traceparent(message.traceparent),
    )
    if task.terms.array:
        check_id_in_array(task.id)
    task.request = containers_only.fitted(task.request, task.meta)
    return task


def check_id_in_array(id: str) -> None:
    if array_of(id) is None:
        raise checks.invalid("id", id, "a task with `array` needs an id such as sweep/7: the array's, and an index")


def adopt_task(message: wire.TaskAdopt) -> commands.AdoptTask:
    task = submit_task(message)
    if task.terms.array:
        raise RefusedError("INVALID", "an adopted task runs already, so it cannot join an array")
    for field, ids in (("after", message.after), ("after_any", message.after_any)):
        if ids:
            raise checks.invalid(field, ids, "an adopted task runs already, so it cannot wait for others")
    using = message.using or wire.Using()
    devices = checks.whole("resources.gpu", -(-dict(task.request.resources).get("gpu", 0) // 1000), 0, limits.GPUS)
    return commands.AdoptTask(
        task,
        checks.name("host", message.host, limits.ID_BYTES),
        commands.Using(
            _in_use("using.gpus", using.gpus, devices, range(limits.GPUS)),
            _in_use("using.numa", using.numa, task.request.numa, range(limits.NUMA_CELLS)),
            _in_use("using.ports", using.ports, task.request.ports, range(1, 65536)),
        ),
    )


def finish_task(message: wire.TaskFinish) -> commands.FinishTask:
    if message.host_fault and not message.failed:
        raise checks.invalid("host_fault", True, 'it needs "failed": true in the same message')
    if message.unsuited and not message.host_fault:
        raise checks.invalid("unsuited", True, 'it needs "host_fault": true in the same message')
    return commands.FinishTask(
        *_id_and_attempt(message),
        checks.opaque("result", message.result, limits.RESULT_BYTES),
        bool(message.failed),
        bool(message.host_fault),
        used=_used(message.used),
        unsuited=bool(message.unsuited),
    )


def stopped_task(message: wire.TaskStopped) -> commands.StoppedTask:
    result = checks.opaque("result", message.result, limits.RESULT_BYTES)
    return commands.StoppedTask(*_id_and_attempt(message), bool(message.succeeded), result, _used(message.used))


def _used(used: wire.Used | None) -> Used | None:
    if used is None:
        return None
    checks.number("used.cpu_seconds", used.cpu_seconds or 0, _MOST_USED)
    checks.whole("used.peak_memory", used.peak_memory or 0, 0, _MOST_USED)
    if used.directory is not None:
        checks.name("used.directory", used.directory, limits.PATH_BYTES)
    return Used(used.cpu_seconds, used.peak_memory, used.directory)


def preparing_task(message: wire.TaskPreparing) -> commands.PreparingTask:
    return commands.PreparingTask(*_id_and_attempt(message))


def running_task(message: wire.TaskRunning) -> commands.RunningTask:
    return commands.RunningTask(*_id_and_attempt(message))


def cancel_task(message: wire.TaskCancel) -> commands.CancelTask:
    return commands.CancelTask(checks.reference("id", message.id))


def update_task(message: wire.TaskUpdate) -> commands.UpdateTask:
    return commands.UpdateTask(checks.reference("id", message.id), *_updates(message))


def update_job(message: wire.JobUpdate) -> commands.UpdateJob:
    return commands.UpdateJob(checks.reference("id", message.id, limits.ID_BYTES), *_updates(message))


def submit_job(message: wire.JobSubmit, default_group: str = DEFAULT_GROUP) -> commands.SubmitJob:
    checks.at_most("tasks", message.tasks, limits.JOB_PARTS)
    job = commands.SubmitJob(
        checks.name("id", message.id, limits.ID_BYTES),
        group_path(message.group, default_group),
        tuple(_part(f"tasks[{index}].", part) for index, part in enumerate(message.tasks)),
        _terms(message),
        message.restart or "task",
        bool(message.ack),
        checks.traceparent(message.traceparent),
    )
    firsts: dict[str, int] = {}
    for index, part in enumerate(job.parts):
        if (first := firsts.setdefault(part.name, index)) != index:
            raise checks.invalid(f"tasks[{index}].name", part.name, f"tasks[{first}] has that name")
    checks.whole("the number of tasks", sum(part.count for part in job.parts), 1, limits.JOB_TASKS)
    size = sum(part.count * task_bytes(job.id, job.group, part) for part in job.parts)
    if size > limits.JOB_BYTES:
        raise RefusedError(
            "TOO_LARGE",
            f"the job's assignments, each with its meta, come to {size:,} bytes: the limit is {limits.JOB_BYTES:,}",
        )
    return job


def job_of(id: str) -> str | None:
    """The job that an id of the form <job>/<name>/<index> names. A job's own id may have "/" too."""
    levels = id.rsplit("/", 2)
    return levels[0] if len(levels) == 3 and levels[2].isdigit() else None


def is_named(id: str, names: Set[str]) -> bool:
    """Whether these have the id itself, or that of the job or the array whose task it is by its form."""
    return id in names or job_of(id) in names or array_of(id) in names


def task_bytes(job_id: str, group: str, part: commands.Part) -> int:
    """What one task of this part counts towards limits.JOB_BYTES."""
    names = "".join([job_id, job_id, group, part.name, *(name for name, _ in part.request.resources)])
    return _EVENT_BYTES + len(names.encode()) + len(part.meta) + 6 * part.request.ports


def resize_job(message: wire.JobResize) -> commands.ResizeJob:
    return commands.ResizeJob(
        checks.reference("id", message.id, limits.ID_BYTES),
        _part_name("name", message.name),
        checks.whole("count", message.count, 0, limits.JOB_TASKS),
        bool(message.ack),
    )


def cancel_job(message: wire.JobCancel) -> commands.CancelJob:
    return commands.CancelJob(checks.reference("id", message.id, limits.ID_BYTES))


@lru_cache(maxsize=4096)
def group_path(path: str | None, default: str = DEFAULT_GROUP) -> str:
    return default if path is None else checks.group("group", path)


def _id_and_attempt(message: wire.Report) -> tuple[str, int]:
    id = checks.reference("id", message.id)
    return id, 1 if message.attempt is None else checks.whole("attempt", message.attempt, 1, limits.PRIORITY)


def _updates(message: wire.TaskUpdate | wire.JobUpdate) -> tuple[int | None, float | None]:
    if message.priority is None and message.time_limit is None:
        raise RefusedError("INVALID", "priority is missing, and so is time_limit: give at least one of them")
    priority = None if message.priority is None else checks.rank("priority", message.priority)
    return priority, checks.seconds("time_limit", message.time_limit, zero=False)


def _terms(message: wire.TaskSubmit | wire.JobSubmit) -> commands.Terms:
    attempts = message.max_attempts
    after = _ids("after", message.after)
    after_any = _ids("after_any", message.after_any) - after
    return _shared(
        commands.Terms(
            checks.rank("priority", message.priority or 0),
            bool(message.preemptible),
            checks.seconds("timeout", message.timeout),
            None if attempts is None else checks.whole("max_attempts", attempts, 1, limits.PRIORITY),
            message.strategy,
            checks.seconds("time_limit", message.time_limit, zero=False),
            checks.grace(message.grace),
            tuple(sorted(after)),
            tuple(sorted(after_any)),
            None if message.retries is None else checks.whole("retries", message.retries, 0, limits.PRIORITY),
            checks.seconds("retry_delay", message.retry_delay),
            array=_array(message.array) if isinstance(message, wire.TaskSubmit) and message.array else None,
        )
    )


def _array(array: wire.Array) -> commands.ArrayTerms:
    return commands.ArrayTerms(
        None if array.size is None else checks.whole("array.size", array.size, 1, limits.ARRAY_TASKS),
        None if array.at_once is None else checks.whole("array.at_once", array.at_once, 1, limits.ARRAY_TASKS),
    )


def _ids(field: str, ids: list[str] | None) -> set[str]:
    checks.at_most(field, ids or [], limits.AFTER, "ids")
    return {checks.reference(f"an id in {field}", id) for id in ids or []}


def _shared(terms: commands.Terms) -> commands.Terms:
    """Tasks with equal terms keep one copy of them."""
    return terms if terms.dependencies else _first_seen(terms)


@lru_cache(maxsize=4096)
def _first_seen(terms: commands.Terms) -> commands.Terms:
    return terms


def _part(path: str, part: wire.Part) -> commands.Part:
    name = _part_name(path + "name", part.name)
    count = 1 if part.count is None else checks.whole(path + "count", part.count, 0, limits.JOB_TASKS)
    asked = request(part, path)
    meta = checks.opaque(path + "meta", part.meta, limits.META_BYTES)
    return commands.Part(name, count, containers_only.fitted(asked, meta), meta)


def _part_name(field: str, name: str) -> str:
    if "/" in checks.name(field, name):
        raise checks.invalid(field, name, 'it must not have "/", which divides the ids of a job\'s tasks')
    return name


def _in_use(field: str, numbers: list[int] | None, asked: int, possible: range) -> tuple[int, ...] | None:
    if numbers is None:
        return None
    if len(numbers) != asked:
        raise RefusedError("INVALID", f"{field} lists {len(numbers):,}, but the task asks for {asked:,}")
    if len(set(numbers)) != asked:
        raise checks.invalid(field, numbers, "each must be listed once")
    if not all(number in possible for number in numbers):
        raise checks.invalid(field, numbers, f"each must be from {possible[0]} to {possible[-1]}")
    return tuple(sorted(numbers))

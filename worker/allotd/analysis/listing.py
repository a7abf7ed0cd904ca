"""A pool's live tasks, chosen by group, state, host and reason."""

from collections.abc import Iterable

from allotd.analysis.asking import reasons_now
from allotd.analysis.attempts import begins_after, stopping_attempts
from allotd.analysis.status import in_plain_units
from allotd.answers.listing import ListedTask, Selection, StoppingAttempt
from allotd.engine.fit.finder import Finder
from allotd.messages.codes import WaitReason
from allotd.messages.events import Number
from allotd.state.pool import Pool
from allotd.state.shapes import Shape
from allotd.state.work import Task, Work


def is_within(path: str, group: str) -> bool:
    return path == group or path.startswith(group + "/")


def list_tasks(finder: Finder, wanted: Selection) -> list[ListedTask]:
    """By group. In each, the running tasks come first, and then the waiting ones in the order of their line."""
    pool, groups = finder.pool, _groups_within(finder.pool, wanted.group)
    chosen: list[tuple[Task, WaitReason | None]] = []
    if wanted.state in (None, "running") and wanted.reason is None:
        chosen += ((task, None) for task in _running(pool, wanted.host) if task.group.path in groups)
    if wanted.state in (None, "waiting") and wanted.host is None and pool.waiting:
        for work, reason in reasons_now(finder):
            if work.group.path in groups and wanted.reason in (None, reason):
                chosen += ((task, reason) for task in pool.tasks_of(work))
    chosen.sort(key=lambda pair: _place(pair[0], groups))
    asks: dict[Shape, dict[str, Number]] = {}
    listed = []
    for task, why in chosen:
        if task.shape not in asks:
            asks[task.shape] = in_plain_units(task.shape.request.resources)
        listed.append(
            ListedTask(
                *(task.id, task.group.path, "waiting" if why else "running", _since(task), asks[task.shape]),
                *(task.terms.priority, task.terms.preemptible, task.attempt, task.job.id if task.job else None),
                *(None if why else pool.hosts.by_slot[task.slot].id, why),
                *(begins_after(pool, task), task.answer_by is not None),
            )
        )
    return listed


def list_stopping(pool: Pool, wanted: Selection, now: float) -> list[StoppingAttempt]:
    """Their tasks may have ended, or may wait or run again."""
    if wanted.state not in (None, "stopping") or wanted.reason is not None:
        return []
    stops = pool.stops.by_attempt if wanted.host is None else pool.stops.by_host.get(wanted.host, {})
    chosen = (stop for stop in stops.values() if wanted.group is None or is_within(stop.group, wanted.group))
    return stopping_attempts(chosen, now)


def submissions_of(pool: Pool, group: str) -> list[Work]:
    """The jobs, and the tasks that belong to none, of a group and its subgroups."""
    groups = _groups_within(pool, group)
    everything: list[Work] = [*pool.jobs.values(), *(task for task in pool.tasks.values() if not task.job)]
    return [work for work in everything if work.group.path in groups]


def _groups_within(pool: Pool, group: str | None) -> dict[str, int]:
    """Each path, with its place in the tree's order."""
    paths = (path for path in pool.groups.by_path if group is None or is_within(path, group))
    return {path: place for place, path in enumerate(sorted(paths, key=lambda path: path.split("/")))}


def _running(pool: Pool, host: str | None) -> Iterable[Task]:
    if host is None:
        return (task for task in pool.tasks.values() if task.running)
    return pool.tasks_on(pool.hosts.by_id[host].slot) if host in pool.hosts.by_id else ()


def _since(task: Task) -> float:
    return task.since if task.attempt else task.since - task.delay


def _place(task: Task, groups: dict[str, int]) -> tuple[int, bool, int, int, int]:
    submitted = (task.job or task).arrival
    return groups[task.group.path], not task.running, -task.terms.priority, submitted, task.arrival

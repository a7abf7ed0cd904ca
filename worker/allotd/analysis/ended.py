"""Finds ended work in events. The pool keeps only its ids, and the events serve a tenant and a file just as well.

Events are taken newest first. A final event opens an entry, earlier ones add its attempts, and the first assignment
closes it. So a search can stop once it is past the period that was asked for and no entry is open.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from allotd.answers.ended import (
    EndedAttempt,
    EndedState,
    EndedWork,
    Wanted,
    cause_in,
    command_in,
    command_text,
    decoded,
    exit_status,
)
from allotd.answers.listing import is_within
from allotd.messages.events import (
    ArrayEnded,
    Event,
    JobFailed,
    JobReleased,
    TaskAssigned,
    TaskEvicted,
    TaskFailed,
    TaskMeasured,
    TaskReleased,
    Used,
)
from allotd.messages.work import is_named, job_of

NEEDED_EVENTS: frozenset[type[Event]] = frozenset(
    (TaskAssigned, TaskEvicted, TaskReleased, TaskFailed, TaskMeasured, JobReleased, JobFailed, ArrayEnded)
)


@dataclass
class _OpenJob:
    entry: EndedWork
    tasks_seen: set[str] = field(default_factory=set)


class EndedSearch:
    """With `only_latest`, it is content with one ending for each of the wanted ids."""

    def __init__(self, wanted: Wanted, until: float = math.inf, *, only_latest: bool = False) -> None:
        self._wanted = wanted
        self._since = -math.inf if wanted.since is None else wanted.since
        self._until = until
        self._unseen = set(wanted.ids) if only_latest else None
        self._time = math.inf  # of the earliest event so far
        self._found: list[EndedWork] = []
        self._tasks: dict[str, EndedWork] = {}  # the open ones
        self._jobs: dict[str, _OpenJob] = {}
        self._job_ids: set[str] = set()  # of all jobs whose end has been seen
        self._measured: dict[tuple[str, int], Used] = {}

    @property
    def has_all_endings(self) -> bool:
        return self._time < self._since or self._unseen == set()

    @property
    def has_open_entries(self) -> bool:
        return bool(self._tasks or self._jobs)

    @property
    def is_done(self) -> bool:
        """Whether no earlier event can add anything."""
        return self.has_all_endings and not self.has_open_entries

    def add(self, newest_first: Iterable[Event]) -> None:
        for event in newest_first:
            if event.time > self._until:
                continue
            self._time = event.time
            if type(event) is TaskAssigned:
                self._note_start(event)
            elif type(event) is TaskReleased or type(event) is TaskFailed:
                self._note_task_end(event)
            elif type(event) is TaskEvicted:
                self._note_eviction(event)
            elif type(event) is JobReleased or type(event) is JobFailed:
                self._note_job_end(event)
            elif type(event) is ArrayEnded and self._unseen:
                self._unseen.discard(event.id)  # only its tasks are listed
            elif type(event) is TaskMeasured:
                self._measured[event.id, event.attempt] = event.used

    def found(self) -> list[EndedWork]:
        """Call it once, at the end."""
        for entry in self._found:
            _sum_up(entry)
        self._found.reverse()
        in_order = sorted(self._found, key=lambda entry: (entry.ended, entry.kind == "job"))
        return [entry for entry in in_order if self._matches(entry)]

    def _note_job_end(self, event: JobReleased | JobFailed) -> None:
        self._job_ids.add(event.id)
        entry = self._entry(event)
        if entry is None:
            return
        if type(event) is JobFailed and event.waited is not None:
            entry.queued = _before(event.time, event.waited)
        else:
            self._jobs[event.id] = _OpenJob(entry)

    def _note_task_end(self, event: TaskReleased | TaskFailed) -> None:
        job = self._job_of(event.id)
        if job:
            job.tasks_seen.add(event.id)
            job.entry.group = event.group
        self._tasks.pop(event.id, None)  # the id was used again
        entry = self._entry(event)
        if entry:
            entry.job = job_of(event.id) if job_of(event.id) in self._job_ids else None
            self._tasks[event.id] = entry
        if entry and type(event) is TaskReleased and event.host is not None:
            entry.attempts.append(EndedAttempt(event.host, event.time, event.reason, entry.result, event.used))
        has_never_run = event.resources is not None
        if has_never_run:
            self._close(event.id, event, None)

    def _note_eviction(self, event: TaskEvicted) -> None:
        job = self._job_of(event.id)
        if job and event.id not in job.tasks_seen:
            # A job's failure is final for its tasks, which get no event of their own.
            job.tasks_seen.add(event.id)
            entry = msgspec.structs.replace(job.entry, id=event.id, kind="task", job=job.entry.id, attempts=[])
            entry.result = decoded(event.result)
            self._found.append(entry)
            self._tasks[event.id] = entry
            if self._unseen:
                self._unseen.discard(event.id)
        if task := self._tasks.get(event.id):
            result = decoded(event.result)
            task.attempts.append(EndedAttempt(event.host, event.time, event.reason, result, event.used, event.attempt))

    def _note_start(self, event: TaskAssigned) -> None:
        measured = self._measured.pop((event.id, event.attempt), None)
        entry = self._tasks.get(event.id)
        if entry and entry.attempts:
            attempt = entry.attempts[-1]
            attempt.attempt = event.attempt
            attempt.started = event.time
            attempt.time_limit = event.time_limit
            attempt.used = attempt.used or measured
            entry.job = event.job
            entry.resources = event.resources
            entry.command = command_in(event.meta)
        if event.attempt == 1:
            self._close(event.id, event, event.time)

    def _close(self, id: str, event: TaskAssigned | TaskReleased | TaskFailed, started: float | None) -> None:
        """This event is the first that says anything of the task. For the task with index 0, so it is of its job."""
        queued = _before(event.time, event.waited or 0)
        if entry := self._tasks.pop(id, None):
            entry.resources = event.resources
            entry.queued = queued
            entry.started = started
        job = self._job_of(id)
        if job and id.endswith("/0"):
            job.entry.queued = queued
            job.entry.started = started
            del self._jobs[job.entry.id]

    def _job_of(self, id: str) -> _OpenJob | None:
        return self._jobs.get(job_of(id) or "") if self._jobs else None

    def _entry(self, event: TaskReleased | TaskFailed | JobReleased | JobFailed) -> EndedWork | None:
        """A new one, unless this final event alone shows that the work is not wanted."""
        state = _state(event)
        is_job = isinstance(event, JobReleased | JobFailed)
        group = None if isinstance(event, JobReleased) else event.group
        if event.time < self._since or self._wanted.state not in (state, "ended") or not self._is_in_group(group):
            return None
        if not (is_job or self._is_named(event.id)):  # a job may be the end of a task that is named
            return None
        if self._unseen:
            self._unseen.discard(event.id)
        reason = event.reason or "FINISHED"
        entry = EndedWork(event.id, "job" if is_job else "task", state, reason, event.time, group, tenant=event.tenant)
        if not isinstance(event, JobReleased):
            entry.result = decoded(event.result)
        if isinstance(event, TaskFailed | JobFailed):
            entry.cause = event.message
        self._found.append(entry)
        return entry

    def _is_in_group(self, group: str | None) -> bool:
        return self._wanted.group is None or group is None or is_within(group, self._wanted.group)

    def _is_named(self, id: str) -> bool:
        return not self._wanted.ids or is_named(id, self._wanted.ids)

    def _matches(self, entry: EndedWork) -> bool:
        wanted = self._wanted
        if not (self._is_named(entry.id) and self._is_in_group(entry.group) and wanted.reason in (None, entry.reason)):
            return False
        if wanted.host is not None and all(attempt.host != wanted.host for attempt in entry.attempts):
            return False
        if wanted.find is None:
            return True
        texts = (entry.id, entry.cause or "", command_text(entry.command) or "")
        return any(wanted.find.lower() in text.lower() for text in texts)


def _state(event: TaskReleased | TaskFailed | JobReleased | JobFailed) -> EndedState:
    if isinstance(event, TaskFailed | JobFailed):
        return "failed"
    return "finished" if event.reason in ("FINISHED", None) else "cancelled"


def _sum_up(entry: EndedWork) -> None:
    if entry.attempts:
        last = entry.attempts[0]
        entry.attempts.reverse()
        entry.host = last.host
        entry.used = last.used
    entry.exit = exit_status(entry.result)
    own_cause = cause_in(entry.result)
    if entry.state == "failed" and own_cause:
        entry.cause = f"{entry.cause}: {own_cause}" if entry.kind == "job" else own_cause


def _before(time: float, seconds: float) -> float:
    return round(time - seconds, 3) if seconds else time


def latest(work: list[EndedWork], id: str) -> EndedWork | None:
    return next((entry for entry in reversed(work) if entry.id == id), None)


def ending_in(in_order: Sequence[Event], id: str) -> EndedWork | None:
    """How this task or job last ended."""
    search = EndedSearch(Wanted(ids=frozenset([id])))
    search.add(reversed(in_order))
    return latest(search.found(), id)

"""The naive engine's work: how it waits, stops and ends, and the events that say so. Nothing here is a choice."""

import json
import math
from dataclasses import dataclass, field

from tests.engine.naive import RULES
from tests.engine.naive_hosts import Task
from tests.engine.naive_starts import StartModel

STEADY_RUN = 600
MOST_HOST_FAULTS = 10


@dataclass(eq=False)
class Job:
    id: str
    group: str
    terms: object
    restart: str
    parts: dict
    since: float
    gang: list = field(default_factory=list)  # the tasks that wait to start together
    deferred: list = field(default_factory=list)  # growth that waits until the job is back at its old size
    attempts: dict = field(default_factory=dict)  # of its ended tasks
    finished: set = field(default_factory=set)
    failures: list = field(default_factory=list)  # the results of its tasks that failed for good
    cancelled: bool = False
    has_run: bool = False
    has_shrunk: bool = False


def plain(resource, amount):
    return amount if resource in ("memory", "disk") else amount / 1000


class WorkModel(StartModel):
    """Work is a task by itself or a job. Events are gathered in `owed`, without stamps or wording."""

    def __init__(self):
        super().__init__()
        self.owed = []
        self.arrivals = {}  # by id, in order
        self.outcomes = {}  # of what has ended; None for a barred id
        self.told = {}  # the last reason that waiting work was given
        self.blockers, self.doomed = {}, set()
        self.pauses, self.paused_until = {}, {}

    def emit(self, type, **fields):
        self.owed.append({"type": type} | {name: value for name, value in fields.items() if value is not None})

    def work(self, id):
        return self.tasks.get(id) or self.jobs.get(id)

    def tasks_of(self, work):
        return [work] if isinstance(work, Task) else list(work.gang)

    def state_of(self, id):
        if not (work := self.work(id)):
            return "ended" if id in self.outcomes else None
        tasks = [work] if isinstance(work, Task) else self.members(work)
        return "running" if any(task.host for task in tasks) else "waiting"

    def queued(self):
        """The work that may be placed, by priority and then by arrival."""
        gangs = [job for job in self.jobs.values() if job.gang]
        alone = [t for t in self.tasks.values() if not (t.host or (t.job and self._is_in_a_gang(t)))]
        aside = {*self.blockers, *self.doomed, *self.paused_until}
        works = (work for work in (*gangs, *alone) if work.id not in aside)
        return sorted(works, key=lambda work: (-work.terms.priority, self.arrivals[work.id]))

    def _is_in_a_gang(self, task):
        return task in self.jobs[task.job].gang or task in self.jobs[task.job].deferred

    def is_whole_gang(self, job):
        return all(map(self._is_in_a_gang, self.members(job)))

    def is_overdue(self, work):
        has_run = (work.attempt or work.job) if isinstance(work, Task) else work.has_run
        return not has_run and work.terms.timeout is not None and work.since + work.terms.timeout <= self.now

    def tell(self, work, reason):
        self.told[work.id] = reason
        job = work.job if isinstance(work, Task) else None
        self.emit(f"{_kind(work)}.pending", id=work.id, group=work.group, reason=reason, job=job)

    # Starting

    def enter(self, work):
        (self.tasks if isinstance(work, Task) else self.jobs)[work.id] = work
        self.arrivals[work.id] = max(self.arrivals.values(), default=0) + 1

    def wait_for_others(self, work):
        if any(not self.work(id) and self.outcomes[id] != "FINISHED" for id in work.terms.after):
            self.fail(work, "DEPENDENCY_FAILED")
        elif live := set(filter(self.work, (*work.terms.after, *work.terms.after_any))):
            self.blockers[work.id] = live
            self.tell(work, "DEPENDENCY")

    def start(self, task, host, seat, is_adopted=False):
        task.put(host, *seat)
        task.attempt, task.since, task.displaced, task.last_host = task.attempt + 1, self.now, False, None
        longest = self.longest_limit(task.group)
        task.limit = task.terms.time_limit or (None if longest == float("inf") else longest)
        task.longest_grace = self.longest_grace(task.group)
        self.note_assigned(task, is_adopted)
        self.told.pop(task.id, None)
        if job := self.jobs.get(task.job):
            job.has_run = True
            self._leave_gang(job, task)

    def assignment(self, task):
        event = {"type": "task.assigned", "id": task.id, "group": task.group, "host": task.host.id}
        event |= {"attempt": task.attempt, "resources": {n: plain(n, amount) for n, amount in task.request.resources}}
        event |= {"job": task.job, "time_limit": task.limit}
        event["grace"] = None if task.terms.grace is None and task.grace == 10 else task.grace
        event["start_after"] = task.start_after if (task.start_after or 0) > self.now else None
        event |= {"gpus": list(task.gpus) or None, "numa": list(task.cells) or None, "ports": list(task.ports) or None}
        return {name: value for name, value in event.items() if value is not None}

    # Stopping

    def evict(self, task, reason, by=None, result=b"", excused=False):
        if reason not in ("HOST_LOST", "FAILED"):
            self.tell_to_stop(task)
            task.start_after = max(self.now + task.grace, task.start_after or 0)
        host = task.lift()[0]
        if self.now - task.since >= STEADY_RUN:
            self.pauses.pop(task.id, None)
        task.last_host, task.longest_grace, task.answer_by = host.id, math.inf, None
        task.displaced = reason in ("HOST_LOST", "HOST_DRAINING", "JOB_RESTART")
        task.since, task.limit, task.excused = self.now, None, task.excused + excused
        about = {"id": task.id, "group": task.group, "host": host.id, "attempt": task.attempt}
        self.emit("task.evicted", **about, reason=reason, by=by, result=_decoded(result))

    def regroup(self, job, displaced=False, excused=False):
        """All of its tasks wait to start together. Returns those that were stopped for it."""
        if not self.is_whole_gang(job):
            job.deferred += job.gang
        members = [task for task in self.members(job) if task not in job.deferred]
        stopped = [task for task in members if task.host]
        for task in stopped:
            self.evict(task, "JOB_RESTART", excused=excused)
        last_to_stop = max(task.start_after or 0 for task in members) or None
        for task in members:
            task.start_after, task.displaced = last_to_stop, displaced
            self.paused_until.pop(task.id, None)
        job.gang, job.since = members, self.now
        self.told.pop(job.id, None)
        self.paused_until.pop(job.id, None)
        return stopped

    def requeue(self, evicted, reason, excused=False):
        """One task, or some of one job's."""
        job = self.jobs.get(evicted[0].job)
        if job and (job.restart == "job" or reason != "HOST_LOST" or any(t.on_last_attempt for t in evicted)):
            evicted = evicted + self.regroup(job, reason == "HOST_LOST", excused)
        if any(task.on_last_attempt for task in evicted):
            self.fail(job or evicted[0], reason)

    def lose(self, host):
        for stop in [stop for stop in self.stops if stop.host is host]:
            self.note_gone(stop)
        self.evacuate(list(host.tasks))

    def evacuate(self, tasks, excused=False):
        owners = {}
        for task in tasks:
            owners.setdefault(task.job or task.id, []).append(task)
            self.evict(task, "HOST_LOST", excused=excused)
        for evicted in owners.values():
            self.requeue(evicted, "HOST_LOST", excused)

    def is_turned_away(self, task):
        """Keeps it and its like ranks off its host, if they could all run without that. Otherwise they start afresh."""
        ranks = [rank for rank in self.members(self.jobs[task.job]) if rank.host] if self.restarts_whole(task) else []
        alike = [rank for rank in ranks if rank.request == task.request] or [task]
        for rank in alike:
            rank.unsuited += (task.host.id,)
        if ranks:
            places = {each: each.lift() for host in self.hosts.values() for each in list(host.tasks)}
            has_other_hosts = self.can_place(task.job, ranks, RULES)
            for each, place in places.items():
                each.put(*place)
        else:
            matching = [host for host in self.hosts.values() if not self.mismatches(task, host)]
            has_other_hosts = any(not host.emptied().shortages(task) for host in matching)
        if not has_other_hosts:
            for rank in alike:
                rank.unsuited = ()
        return has_other_hosts

    def crash(self, task, result, host_fault, unsuited):
        job, terms = self.jobs.get(task.job), task.terms
        work = job if self.restarts_whole(task) else task
        ranks = self.members(job) if work is job else [task]
        host_faults = sum(rank.host_faults for rank in ranks)
        if excused := unsuited and self.is_turned_away(task):
            pause = 0
        elif excused := host_fault and not unsuited and host_faults < MOST_HOST_FAULTS:
            task.host_faults += 1
            pause = min(2**host_faults, 60)
        else:
            task.failures += 1
            last = 0 if self.now - task.since >= STEADY_RUN else self.pauses.get(work.id, 0)
            pause = max(min(2 * last, 60), 1 if terms.retry_delay is None else terms.retry_delay)
        if not unsuited:
            task.failed_on += (task.host.id,)
            task.host.failures += 1
        self.evict(task, "FAILED", result=result, excused=excused)
        stopped = self.regroup(job, excused=excused) if work is job else []
        retries = terms.retries if terms.retries is not None else math.inf if terms.max_attempts else 0
        if sum(rank.failures for rank in ranks) > retries or any(each.on_last_attempt for each in (task, *stopped)):
            self.fail(work, "FAILED", result)
        elif pause:
            self.pauses[work.id], self.paused_until[work.id] = pause, self.now + pause
            self.tell(work, "BACKOFF")

    def enforce_limits(self):
        for task in sorted(self.running(), key=lambda task: (task.ends, task.turn)):
            if not task.host or task.ends > self.now or task.answer_by:
                continue
            if task.host.confirms_limits:
                task.answer_by = self.now + 2 * task.host.lease
                self.ask_whether_it_runs(task)
            else:
                self.end_at_its_limit(task)
        for task in sorted(self.running(), key=lambda task: (task.answer_by or 0, task.turn)):
            if task.answer_by and task.answer_by <= self.now:
                self.end_at_its_limit(task)

    def ask_whether_it_runs(self, task):
        about = {"id": task.id, "group": task.group, "host": task.host.id, "attempt": task.attempt}
        self.emit("task.overdue", **about, time_limit=task.limit)

    def end_at_its_limit(self, task):
        job = self.jobs.get(task.job)
        for each in self.members(job) if job else [task]:
            if each.host and each.ends <= self.now:
                self.evict(each, "TIME_LIMIT")
        if job:
            self.regroup(job)
        self.fail(job or task, "TIME_LIMIT")

    # Ending

    def release(self, task, reason, result=b""):
        if task.host and reason != "FINISHED":
            self.tell_to_stop(task)
        host, job = task.lift()[0].id if task.host else None, self.jobs.get(task.job)
        self.emit("task.released", id=task.id, group=task.group, host=host, reason=reason, result=_decoded(result))
        self._note_if_never_run(task)
        self._end(task, "FINISHED" if reason == "FINISHED" else "CANCELLED")
        if job:
            job.cancelled |= reason == "CANCELLED"
            self.note_missing_ranks(job)
            self._end_if_empty(job)

    def _note_if_never_run(self, work):
        if isinstance(work, Task) and not work.attempt:
            self.owed[-1]["never_ran"] = True

    def note_missing_ranks(self, job):
        parts = {id.rpartition("/")[0] for id in job.finished if job.restart == "job"}
        for task in self.members(job):
            task.lacks_a_rank = task.id.rpartition("/")[0] in parts

    def fail(self, work, reason, result=b""):
        self.emit(f"{_kind(work)}.failed", id=work.id, group=work.group, reason=reason, result=_decoded(result))
        self._note_if_never_run(work)
        for each in (*self.members(work), work) if isinstance(work, Job) else (work,):
            self._end(each, "FAILED")
        if isinstance(work, Task) and (job := self.jobs.get(work.job)):
            job.failures.append(result)
            self._end_if_empty(job)

    def _end_if_empty(self, job):
        if self.members(job):
            return
        if job.failures and not job.cancelled:
            self.fail(job, "FAILED", job.failures[0])
        else:
            reason = "FINISHED" if job.finished and not job.cancelled else "CANCELLED"
            self.emit("job.released", id=job.id, reason=reason)
            self._end(job, reason)

    def _end(self, work, outcome):
        self.outcomes[work.id] = outcome
        self.doomed.discard(work.id)
        for table in (self.tasks, self.jobs, self.told, self.blockers, self.pauses, self.paused_until):
            table.pop(work.id, None)
        if isinstance(work, Task) and (job := self.jobs.get(work.job)):
            self._leave_gang(job, work)
            job.attempts[work.id] = work.attempt
            job.finished |= {work.id} if outcome == "FINISHED" else set()
        for id in [id for id, blockers in self.blockers.items() if work.id in blockers]:
            self.blockers[id].remove(work.id)
            if outcome != "FINISHED" and work.id in self.work(id).terms.after:
                self.doomed.add(id)
            if id in self.doomed or not self.blockers[id]:
                del self.blockers[id]
                self.work(id).since = self.now

    def _leave_gang(self, job, task):
        if task in job.deferred:
            job.deferred.remove(task)
        if task in job.gang:
            job.gang.remove(task)
            if not job.gang:
                self.told.pop(job.id, None)
                self.paused_until.pop(job.id, None)
                if job.deferred:
                    job.gang, job.deferred, job.since = job.deferred, [], self.now


def _kind(work):
    return "task" if isinstance(work, Task) else "job"


def _decoded(result):
    return json.loads(result) if result else None

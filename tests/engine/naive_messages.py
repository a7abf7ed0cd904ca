"""What each message, and each thing that falls due, does to the naive engine. Nothing here is a choice."""

import math

from msgspec import structs

from allotd.messages import commands
from tests.engine.naive_hosts import Host, Task, lineage
from tests.engine.naive_work import Job, WorkModel

_APPLIED = "applied"
_POLICY = {"strategy": "pack", "weights": (), "max_waiting": 1_000_000}
_POLICY |= {"hold_after": 600, "half_life": 7 * 86_400, "move_gap": 30}


class MessageModel(WorkModel):
    def __init__(self):
        super().__init__()
        self.policy = dict(_POLICY)
        self.requests = {}  # the submission that took each id

    def read(self, line, message, offered_seat, was_rejected):
        """The last two are what the fast engine chose, should this be an adoption or a new time limit."""
        self._offered_seat, self._was_rejected, self._about_duplicate = offered_seat, was_rejected, {}
        verdict = self._apply(message)
        if verdict == _APPLIED or (verdict is None and getattr(getattr(message, "task", message), "ack", False)):
            self.emit("message.applied", source=line)
        elif verdict:
            self.emit("message.rejected", reason=verdict, source=line, **self._about_duplicate)

    def run_due(self):
        for time, _, host in sorted((host.down_at, id, host) for id, host in self.hosts.items() if host.down_at):
            if time <= self.now:
                host.state, host.down_at = "down", None
                self.lose(host)
        for time, _, host in sorted((host.expires, id, host) for id, host in self.hosts.items() if host.expires):
            host.silent = time - host.machine.lease / 3 <= self.now < time
        for host in self._lapsing():
            if not host.left:
                host.lapses, host.lapsed_at = 1 + host.lapses * (self.now - host.lapsed_at <= 3_600), self.now
            host.lapsed, host.expires, host.on_probation, host.benched_until = True, None, False, None
            self.lose(host)
        for host in self.hosts.values():
            host.on_probation = host.on_probation and self.now < host.probation_ends
        self.enforce_limits()
        self.paused_until = {id: time for id, time in self.paused_until.items() if time > self.now}

    def _lapsing(self):
        late = [host for host in self.hosts.values() if host.expires and host.expires <= self.now]
        return sorted(late, key=lambda host: (host.expires, host.id))

    def _apply(self, message):
        """Returns the reason, if it is rejected."""
        match message:
            case commands.Rejection():
                return message.reason
            case commands.SubmitTask() | commands.SubmitJob():
                return self._submit(message)
            case commands.AdoptTask():
                return self._adopt(message)
            case commands.FinishTask():
                return self._finish(message)
            case commands.StoppedTask():
                return self._stopped(message)
            case commands.PreparingTask() | commands.RunningTask():
                return self._report(message)
            case commands.CancelTask() | commands.CancelJob():
                return self._cancel(message)
            case commands.ResizeJob():
                return self._resize(message)
            case commands.UpdateTask() | commands.UpdateJob():
                return self._update(message)
            case commands.SetQuota():
                self.quotas[message.group], self.had_quota = message, True
            case commands.DeleteQuota():
                if not self.quotas.pop(message.group, None):
                    return "UNKNOWN_ID"
            case commands.SetPolicy():
                if not self.policy["half_life"]:  # even if that lasted no time
                    self.shares.remembered.clear()
                self.policy |= {name: value for name in self.policy if (value := getattr(message, name)) is not None}
            case _:
                return self._apply_to_host(message)
        return _APPLIED

    # Hosts

    def _apply_to_host(self, message):
        if isinstance(message, commands.SetHost):
            host = self.hosts.setdefault(message.id, Host(message.id, message.machine))
            host.machine, host.left = message.machine, False
        if not (host := self.hosts.get(message.id)):
            return "UNKNOWN_ID"
        if isinstance(message, commands.SyncHost):
            return self._sync(host, message)
        if isinstance(message, commands.SetHost | commands.Heartbeat):
            self._hear_from(host, message)
        if isinstance(message, commands.Heartbeat):
            return None
        if isinstance(message, commands.RemoveHost):
            self.hosts.pop(host.id).state = "down"
        update = getattr(message, "update", message)
        state = getattr(update, "state", None)
        if state not in (None, host.state):
            host.awaits_executor = state == "provisioning"
        if state == "ready" and host.doubted:
            host.benched_until, host.doubted = None, False
        for name in ("state", "taints", "reserved_for", "bad_gpus"):
            if (value := getattr(update, name, None)) is not None:
                setattr(host, name, value)
        if state:
            host.down_at = update.down_at
        if host.state == "down":
            self.lose(host)
        return _APPLIED

    def _hear_from(self, host, message):
        lease, host.fault = host.machine.lease, message.fault
        if isinstance(message, commands.Heartbeat) or not message.update.state:
            host.awaits_executor = False
        if host.lapsed and host.lapses > 1 and lease:
            host.on_probation, host.probation_ends = True, self.now + lease * 2 ** (host.lapses - 1)
        host.lapsed, host.silent, host.expires = False, False, lease and self.now + lease

    def _sync(self, host, message):
        is_current = host.executor == message.executor
        if message.executor and (is_current or not message.leaving):
            if message.leaving or (host.executor and not is_current):
                self.evacuate([t for t in host.tasks if (t.id, t.attempt) not in message.keeps], message.leaving)
            host.executor, host.left = message.executor, message.leaving
            host.keeps_tenants_apart = host.keeps_tenants_apart if message.leaving else message.keeps_tenants_apart
            host.confirms_limits = host.confirms_limits if message.leaving else message.confirms_limits
        host.awaits_executor &= message.leaving
        self.emit("host.tasks", id=host.id, tasks=list(map(self.assignment, host.tasks)), executor=host.executor)
        for task in host.tasks:
            if task.answer_by:
                self.ask_whether_it_runs(task)

    def _adopt(self, message):
        submission, host = message.task, self.hosts.get(message.host)
        if self._is_duplicate(submission):
            return "DUPLICATE_ID"
        if not host:
            return "UNKNOWN_ID"
        if host.lapsed or host.state == "down":
            return "INVALID"
        self.requests[submission.id] = structs.replace(submission, ack=False)
        self.enter(task := Task(submission.id, submission.group, submission.request, submission.terms))
        assert host.shortages(task) or self._offered_seat in host.seats(task), f"{task.id} shares a seat needlessly"
        self.start(task, host, self._offered_seat, is_adopted=True)
        return self.owed.append(self.assignment(task))

    # Work

    def _is_duplicate(self, message):
        if state := self.state_of(message.id):
            taken_by = self.requests.get(message.id)
            self._about_duplicate = {
                "state": state,
                "same": taken_by and taken_by == structs.replace(message, ack=False),
            }
        return state

    def _is_full(self, group, count):
        waiting = [task for task in self.tasks.values() if not task.host]
        for path in lineage(group):
            limit = getattr(self.quota(path), "max_waiting", None)
            if sum(path in lineage(task.group) for task in waiting) + count > (math.inf if limit is None else limit):
                return True
        limit = part = self.policy["max_waiting"]
        if len(waiting) + count <= limit:
            return False
        paths = [(*lineage(task.group), "") for task in waiting]
        for depth, node in enumerate((*lineage(group), "")):
            part /= len({node, *(path[depth] for path in paths)})
            paths = [path for path in paths if path[depth] == node]
            if len(paths) + count <= (part if depth else max(part, 1)):
                return len(waiting) + count > limit + limit / 2**depth
        return True

    def _submit(self, message):
        is_job = isinstance(message, commands.SubmitJob)
        if self._is_duplicate(message):
            return "DUPLICATE_ID"
        if self._is_full(message.group, sum(part.count for part in message.parts) if is_job else 1):
            return "QUEUE_FULL"
        if not all(self.work(id) or self.outcomes.get(id) for id in message.terms.after):
            return "UNKNOWN_ID"
        if not all(map(self.state_of, message.terms.after_any)):
            return "UNKNOWN_ID"
        self.requests[message.id] = structs.replace(message, ack=False)
        if is_job:
            parts = {part.name: part for part in message.parts}
            self.enter(work := Job(message.id, message.group, message.terms, message.restart, parts, self.now))
            for part in message.parts:
                self._add_tasks(work, part, _ids(work, part.name, 0, part.count))
        else:
            self.enter(work := Task(message.id, message.group, message.request, message.terms, since=self.now))
        return self.wait_for_others(work)

    def _add_tasks(self, job, part, ids):
        gang = job.deferred if job.has_run and job.gang and self.is_whole_gang(job) else job.gang
        for id in ids:
            task = Task(id, job.group, part.request, job.terms, job.id, job.attempts.get(id, 0), since=self.now)
            task.start_after = self.gone_by(id) or None
            self.enter(task)
            gang.append(task)
        self.note_missing_ranks(job)

    def _resize(self, message):
        if not (job := self.jobs.get(message.id)):
            return "UNKNOWN_ID"
        if not (part := job.parts.get(message.name)):
            return "INVALID"
        added = [id for id in _ids(job, part.name, part.count, message.count) if id not in job.finished]
        if message.count > part.count and self._is_full(job.group, len(added)):
            return "QUEUE_FULL"
        job.parts[part.name] = structs.replace(part, count=message.count)
        job.since = job.since if job.gang else self.now
        self._add_tasks(job, part, added)
        for id in reversed(_ids(job, part.name, message.count, part.count)):
            job.has_shrunk = True
            if id in self.tasks:
                self.release(self.tasks[id], "RESIZED")
        return None

    def _finish(self, message):
        if not (task := self.tasks.get(message.id)):
            return "UNKNOWN_ID"
        if not (task.host and task.attempt == message.attempt):
            return "STALE_ATTEMPT"
        if message.failed:
            return self.crash(task, message.result, message.host_fault, message.unsuited)
        return self.release(task, "FINISHED", message.result)

    def _stopped(self, message):
        stop = next((each for each in self.stops if (each.id, each.attempt) == (message.id, message.attempt)), None)
        if not stop:
            return
        if message.succeeded and (task := self.tasks.get(message.id)):
            has_begun_again = task.host and (task.start_after or 0) <= self.now
            if not (has_begun_again or self.restarts_whole(task)):
                self.release(task, "FINISHED", message.result)
        self.note_gone(stop)

    def _report(self, message):
        task = self.tasks.get(message.id)
        if not (task and task.host and task.attempt == message.attempt):
            return
        if isinstance(message, commands.PreparingTask):
            task.has_begun = False
            task.kept_until = task.preparing_until = self.now + task.host.lease
        elif not task.has_begun:
            task.kept_until = task.preparing_until = 0
        elif task.answer_by:
            self.end_at_its_limit(task)

    def _cancel(self, message):
        is_job = isinstance(message, commands.CancelJob)
        if not (work := (self.jobs if is_job else self.tasks).get(message.id)):
            if not self.state_of(message.id):
                self.outcomes[message.id] = None
            return "UNKNOWN_ID"
        for task in self.members(work) if is_job else [work]:
            self.release(task, "CANCELLED")
        return None

    def _update(self, message):
        is_job = isinstance(message, commands.UpdateJob)
        if not (work := (self.jobs if is_job else self.tasks).get(message.id)):
            return "UNKNOWN_ID"
        if not is_job and work.job:
            return "INVALID"
        tasks, limit = self.members(work) if is_job else [work], message.time_limit
        running = [task for task in tasks if task.host and limit]
        promises = [hold.starts_by for hold in self.holds if hold.starts_by]
        may_delay = any(task.ends <= time < task.began + limit for task in running for time in promises)
        if (limit or 0) > self.longest_limit(work.group) or (may_delay and self._was_rejected):
            return "INVALID"
        given = {name: value for name in ("priority", "time_limit") if (value := getattr(message, name)) is not None}
        for each in (work, *tasks):
            each.terms = structs.replace(each.terms, **given)
        for task in running:
            task.limit, task.answer_by = limit, None
        return _APPLIED


def _ids(job, name, first, end):
    return [f"{job.id}/{name}/{index}" for index in range(first, end)]

"""What has happened to one task or job, from the recorded changes of each round."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Literal

from allotd.analysis.choice import PARTS_JUDGED, adopted, choice_then
from allotd.answers.ended import cause_in
from allotd.answers.explanation import Choice
from allotd.answers.timeline import Moment, held_quota
from allotd.engine.fit.finder import Finder
from allotd.messages import commands
from allotd.messages.commands import Rejection
from allotd.messages.work import job_of
from allotd.state import changes
from allotd.state.changes import AnyChange, Delta
from allotd.state.pool import Pool
from allotd.state.work import task_ids

_WHY_IT_FAILED = {
    "FAILED": "an attempt failed, and none is left",
    "TIME_LIMIT": "it ran until its time limit",
    "DEPENDENCY_FAILED": "work that it had to run after did not finish",
    "INTERNAL_ERROR": "it set off a fault in allotd or a plug-in",
}


def _what_was_updated(change: commands.UpdateTask | commands.UpdateJob) -> str:
    fields = []
    if change.priority is not None:
        fields.append(f"priority {change.priority}")
    if change.time_limit is not None:
        fields.append(f"time limit {change.time_limit:,.10g} s")
    return ", ".join(fields)


def _what_follows(change: changes.Evict, *, is_last: bool = False) -> str | None:
    """A pause is recorded even for an attempt that turns out to be the last."""
    cause = cause_in({"exit": change.exit, "error": change.cause})
    notes = [cause] if cause else []
    if change.excused and change.reason == "FAILED":
        notes.append("its host was to blame, so the attempt does not count")
    if change.pause and not is_last:
        notes.append(f"it is tried again after {change.pause:g} s")
    return "; ".join(notes) or None


class Timeline:
    """A job's has its tasks' moments too, and a task's has its job's. Each has the evictions that made room for it."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.moments: list[Moment] = []
        self.why: dict[str, Choice | None] = {id: None}  # at the latest assignment of the tasks that are judged
        self.kind: Literal["task", "job"] | None = None
        self._ids = {id}
        self._job: str | None = None
        self._hosts: dict[str, str] = {}
        self._evictions: dict[str, Moment] = {}
        self._pauses: list[tuple[Moment, changes.Evict]] = []  # in the latest round
        self._assigned: dict[str, int] = {}  # in the latest round, with the change's index
        self._postponed: set[str] = set()  # since their latest assignments
        self._can_time_out = False
        self._last: Moment | None = None
        self._ended = False

    def open(self, pool: Pool, since: Delta | None = None) -> None:
        """Take up from a state in which the work may already be. `since` is a round that the pool is already past."""
        if job := pool.jobs.get(self.id):
            self.kind = "job"
            self._ids.update(job.members)
            self._choose_judged(job.parts)
        elif task := pool.tasks.get(self.id):
            self.kind, self._job = "task", task.job.id if task.job else None
        moved = {change.id for change in since.changes if type(change) is changes.Assign} if since else set()
        running = (task for id in self._ids - moved if (task := pool.tasks.get(id)) and task.running)
        self._hosts.update((task.id, pool.hosts.by_slot[task.slot].id) for task in running)

    def refuse(self, delta: Delta, rejection: Rejection) -> None:
        if rejection.id == self.id:
            self.moments.append(
                Moment(delta.time, delta.round, "rejected", self.id, reason=rejection.reason, detail=rejection.message)
            )

    def follow(self, delta: Delta) -> None:
        ids, self._assigned = self._ids, {}
        self._pauses = []
        for index, change in enumerate(delta.changes):
            if type(change) is commands.SubmitJob or type(change) is commands.ResizeJob:
                self._enrol(change)
            elif type(change) is changes.Evict and change.by and change.by in (self.id, self._job):
                victim = Moment(delta.time, delta.round, "evicted", change.id, None, change.reason, change.by)
                self.moments.append(victim)
            id = getattr(change, "id", None)
            # After a task has ended, its job's doings are not its own, unless they add it again.
            if id is None or not (id in ids or (id == self._job and not self._ended)):
                continue
            if type(change) is changes.Delayed:
                self._note_sending(change, delta)
            elif aside := self._aside(Moment(delta.time, delta.round, "submitted", id), change):
                self.moments.append(aside)
            elif moment := self._moment(Moment(delta.time, delta.round, "submitted", id), change):
                self.moments.append(moment)
                self._last, self._ended = moment, moment.what in ("released", "failed")
            if type(change) is changes.Assign and id in self.why:
                self._assigned[id] = index

    def judge(self, finder: Finder, delta: Delta, was_adopted: Callable[[], bool]) -> None:
        """Find why the round just followed chose its hosts. The finder's pool must be as that round left it."""
        for id, index in self._assigned.items():
            self.why[id] = self._choice(finder, id, delta.changes[index + 1 :], was_adopted)

    def ending(self) -> Moment | None:
        """The moment at which the work ended, if it has and that was seen."""
        last = self._last
        return last if last and last.what in ("released", "failed", "barred") else None

    def _note_sending(self, change: changes.Delayed, delta: Delta) -> None:
        """It comes just after the submission, and happened before it."""
        unread = f"it then lay unread for {change.seconds:,.1f} s"
        self.moments.insert(
            -1, Moment(round(delta.time - change.seconds, 3), delta.round, "sent", change.id, detail=unread)
        )

    def _choose_judged(self, parts: Iterable[str]) -> None:
        self.why |= dict.fromkeys(f"{self.id}/{name}/0" for name in islice(parts, PARTS_JUDGED))

    def _enrol(self, change: commands.SubmitJob | commands.ResizeJob) -> None:
        if not self.id.startswith(change.id):
            return
        parts = change.parts if isinstance(change, commands.SubmitJob) else [change]
        members = {id for part in parts for id in task_ids(change.id, part.name, range(part.count))}
        if change.id == self.id:
            self.kind = "job"
            self._ids |= members
            self._choose_judged([part.name for part in parts] if isinstance(change, commands.SubmitJob) else [])
        elif self.id in members:
            self.kind, self._job = "task", change.id
            self._ended = bool(self._last and self._last.reason == "FINISHED")

    def _aside(self, moment: Moment, change: AnyChange) -> Moment | None:
        """What happens on the host, and does not change whether the work waits, runs or has ended."""
        match change:
            case changes.Postpone() if moment.id not in self._postponed:
                self._postponed.add(moment.id)
                moment.what = "postponed"
                moment.detail = "its executor is preparing it" if change.preparing_until else "it cannot begin yet"
            case changes.Begin():
                moment.what = "began"
            case changes.Overdue():
                moment.what, moment.detail = "overdue", "its executor is asked whether it still runs"
            case changes.Gone():
                moment.what, moment.detail = "stopped", f"attempt {change.attempt} has gone"
            case _:
                return None
        return moment

    def _moment(self, moment: Moment, change: AnyChange) -> Moment | None:
        match change:
            case commands.SubmitTask() | commands.SubmitJob():
                self.kind, moment.detail = self.kind or "task", f"group {change.group}"
                self._can_time_out = change.terms.timeout is not None
            case commands.ResizeJob():
                moment.what, moment.detail = "resized", f"{change.name} to {change.count}"
            case commands.UpdateTask() | commands.UpdateJob():
                moment.what, moment.detail = "updated", _what_was_updated(change)
            case changes.Announce():
                moment.what, moment.reason = "pending", change.reason
            case changes.Hold():
                hosts = [f"{len(change.hosts):,} hosts"] if change.hosts[5:] else change.hosts
                moment.what, moment.detail = "held", ", ".join([*hosts, *map(held_quota, change.groups)])
            case changes.Unhold() if change.lapsed:
                moment.what, moment.detail = "hold_ended", "nothing that it waited for was freed"
            case changes.Assign():
                moment.what, moment.host = "assigned", change.host
                self._hosts[moment.id] = change.host
                self._postponed.discard(moment.id)
            case changes.Evict():
                moment.what, moment.reason, moment.by = "evicted", change.reason, change.by
                moment.host = self._hosts.pop(moment.id, None)
                moment.detail = _what_follows(change)
                self._evictions[moment.id] = moment
                self._pauses.append((moment, change))
            case changes.Release():
                moment.what, moment.reason, moment.host = "released", change.reason, self._hosts.pop(moment.id, None)
            case changes.End():
                return self._end(moment, change.reason)
            case _:
                return None
        return moment

    def _end(self, moment: Moment, reason: str | None) -> Moment:
        """A journal of format 1 gives no reason, so there the moment before has to tell."""
        for eviction, change in self._pauses:
            if moment.id in (eviction.id, job_of(eviction.id)):
                eviction.detail = _what_follows(change, is_last=True)
        moment.reason = reason
        just_now = self._last.what if self._last and self._last.round == moment.round else None
        if self.kind is None:
            moment.what, moment.detail = "barred", "it was cancelled before it was submitted"
        elif reason in ("FINISHED", "CANCELLED") or (reason is None and just_now == "released"):
            moment.what = "released"
        elif reason in _WHY_IT_FAILED:
            moment.what, moment.detail = "failed", _WHY_IT_FAILED[reason]
        elif just_now == "evicted":
            moment.what, moment.detail = "failed", "it ran out of attempts"
        else:
            moment.what, moment.detail = "failed", "it was not placed in time" if self._can_time_out else None
        return moment

    def _choice(
        self, finder: Finder, id: str, later: list[AnyChange], was_adopted: Callable[[], bool]
    ) -> Choice | None:
        pool, task, eviction = finder.pool, finder.pool.tasks.get(id), self._evictions.get(id)
        if not (task and task.running):
            return None
        if not (eviction or task.job) and was_adopted():
            return adopted(pool)
        ids = dict.fromkeys(change.id for change in later if type(change) is changes.Assign and change.id != id)
        after = [other for each in ids if (other := pool.tasks.get(each)) and other.running]
        displaced = bool(eviction and eviction.reason not in ("PREEMPTED", "RECLAIMED"))
        return choice_then(finder, task, after, eviction.host if eviction else None, displaced)

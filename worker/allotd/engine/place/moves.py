"""Puts the running tasks that must move into the backlog, where they get room as if their hosts were lost.

They are on draining hosts, or break the rules of a job that has shrunk.
"""

from allotd.engine import steps
from allotd.engine.fit.finder import Finder
from allotd.engine.place.mending import must_move
from allotd.engine.place.pacing import Pacing, why_it_need_not_move
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.timers import Timers
from allotd.engine.work.lifecycle import Lifecycle
from allotd.messages.codes import EvictReason
from allotd.state.caches import depends_on
from allotd.state.changes import Mended
from allotd.state.work import DRAFTED, Job, Task


class Moves:
    def __init__(
        self, record: RoundRecord, timers: Timers, finder: Finder, backlog: Backlog, lifecycle: Lifecycle
    ) -> None:
        self.pool = record.pool
        self._record = record
        self._finder = finder
        self._backlog = backlog
        self._lifecycle = lifecycle
        self._alarm = timers.add_alarm(keeps_clock_running=True)
        self._paced: dict[Task, None] = {}  # moves that wait, because too many like them are under way
        # The jobs that have shrunk, each with its tasks that must move for its rules to hold again.
        self._mending: dict[Job, list[Task]] = {job: [] for job in self.pool.jobs.values() if job.mending}
        self._to_look_at = set(self.pool.hosts.draining)  # slots
        self._had_moves: set[int] = set()  # slots from which a task may be in the backlog

    @depends_on("pool.policy.move_gap")
    def _pacing(self) -> Pacing:
        """It is made anew when `move_gap` changes, since under a longer gap moves that it has forgotten still count."""
        return Pacing(self.pool)

    def note_host(self, slot: int) -> None:
        """This host has changed, or has adopted a task, so the next review looks at its tasks if any might move."""
        if slot in self.pool.hosts.draining or slot in self._had_moves:
            self._to_look_at.add(slot)

    def note_retimed(self, tasks: list[Task]) -> None:
        """The times at which these begin have changed, and with them their ends and how long their moves count."""
        for task in tasks:
            self.note_host(task.host)
            if task.moved:
                self._pacing.note_move(task)

    def note_shrunk(self, job: Job) -> None:
        if job.mending:
            self._mending.setdefault(job, [])

    def review(self) -> None:
        """Brings the moves in the backlog up to date.

        Call it before the round places anything, and again once its placements have started.
        """
        pool = self.pool
        self._to_look_at |= self._backlog.take_unsettled_moves()
        for job in sorted(self._mending, key=lambda job: job.arrival):
            self._mend(job)
        for slot in self._to_look_at:
            self._had_moves.discard(slot)
            for task in pool.tasks_on(slot):
                self._follow(task)
        self._to_look_at.clear()
        if self._paced:
            self._release_paced()
        if not self._paced:
            self._pacing.tidy()

    def must_wait(self, work: Task, tasks: list[Task]) -> bool:
        """Whether too many related moves are under way, or some of its job is only now starting."""
        pool = self.pool
        job = work.job
        is_starting = job and len(tasks) > 1 and any(pool.tasks[id].state == DRAFTED for id in job.members)
        return bool(is_starting) or self._pacing.next_move(tasks) > pool.time

    def put_off(self, work: Task) -> None:
        """Sets aside a move that must wait. A review wakes it once it may go."""
        self._paced[work] = None
        self._backlog.set_aside(work)

    def leave(self, tasks: list[Task]) -> None:
        """Evicts tasks that have found their new places, and counts their moves as under way."""
        for task in tasks:
            reason: EvictReason = "HOST_DRAINING" if task.slot in self.pool.hosts.draining else "JOB_RESTART"
            self._lifecycle.evict([task], reason, moved=True)
            self._pacing.note_move(task)

    def _follow(self, task: Task) -> None:
        """Puts a task in the backlog if it must move, or else takes it out. One stands for a job that moves whole."""
        pool = self.pool
        gang = task.restarts_with
        if gang:
            tasks = pool.running_tasks(gang)
            is_stuck = any(each.on_last_attempt for each in tasks)
            first = None if is_stuck else next(filter(self._must_move, tasks), None)
        else:
            tasks = [task]
            first = task if self._must_move(task) else None
        for each in tasks:
            if each is not first and self._backlog.line_of(each):
                self._lifecycle.withdraw(each)
        if first:
            self._had_moves.add(first.slot)
            self._backlog.add_move(first)

    def _must_move(self, task: Task) -> bool:
        host = self.pool.hosts.by_slot[task.slot]
        if task.job and task in self._mending.get(task.job, ()):
            return True
        return host.state == "draining" and why_it_need_not_move(host, task) is None

    def _mend(self, job: Job) -> None:
        """Works out again which of a shrunken job's tasks must move."""
        before = self._mending[job]
        is_live = self.pool.jobs.get(job.id) is job
        movable = [task for task in self.pool.running_tasks(job) if not task.on_last_attempt] if is_live else []
        self._mending[job] = must_move(self._finder, movable)
        self._record.spend(steps.MEND_JOB, len(movable))
        for task in dict.fromkeys((*before, *self._mending[job])):
            if task.running:
                self._follow(task)
        if not self._mending[job]:
            del self._mending[job]
            if is_live:
                self._record.apply(Mended(job.id))

    def _release_paced(self) -> None:
        """Wakes the lines of the moves that were put off and may now go, and sets the alarm for the next."""
        pool = self.pool
        times = []
        for work in list(self._paced):
            if self._backlog.line_of(work):
                time = self._pacing.next_move(pool.tasks_of(work))
                if time > pool.time:
                    times.append(time)
                    continue
            del self._paced[work]
            self._backlog.wake_work(work)
        self._alarm.set(min(times, default=None))

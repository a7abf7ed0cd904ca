"""The engine: a function of its log, from messages and a time to events.

It does no I/O and reads no clock. All that it keeps besides the pool can be rebuilt from the pool, and
sways a decision only through where a round's steps run out, or which lines may rearrange the draft.
`Conditions.fresh` drops it.
"""

import math
from collections.abc import Mapping, Sequence
from operator import attrgetter

from msgspec import structs

from allotd.engine import steps
from allotd.engine.admit.admission import Admission
from allotd.engine.admit.hosts import HostAdmission
from allotd.engine.admit.quotas import QuotaAdmission
from allotd.engine.admit.reports import ReportAdmission
from allotd.engine.admit.templates import TemplateAdmission
from allotd.engine.admit.tenants import TenantAdmission
from allotd.engine.admit.work import WorkAdmission
from allotd.engine.fit.finder import Finder
from allotd.engine.place.moves import Moves
from allotd.engine.place.placer import Placer
from allotd.engine.plugins import PluginFault, Plugins
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import Line
from allotd.engine.record import RoundRecord
from allotd.engine.rehearsal import rehearsal
from allotd.engine.rent.renting import Renting
from allotd.engine.report.announcer import Announcer
from allotd.engine.reserve.plan.holding import Holding
from allotd.engine.rounds import Batch, Conditions, Decided, EngineFaultError
from allotd.engine.timers import Timers
from allotd.engine.work.attempts import Attempts
from allotd.engine.work.host_watch import HostWatch
from allotd.engine.work.lifecycle import Lifecycle
from allotd.engine.work.starts import Starts
from allotd.engine.work.time_limits import TimeLimits
from allotd.kernels.fit.scan import host_keys
from allotd.state.changes import Delta
from allotd.state.pool import Pool
from allotd.state.work import Work

_USUAL = Conditions()


class Engine:
    def __init__(self, pool: Pool, plugins: Plugins | None = None) -> None:
        """Walks all the work that waits, which in a large pool takes seconds."""
        self.pool = pool
        self.busy = False  # older work is left over, so the next round should follow at once
        self._ran_out_of_steps = False  # if so, rounds hold their reading back until they have caught up
        self._plugin_faults: dict[str, PluginFault] = {}
        plugins = structs.replace(plugins or Plugins(), faults=self._plugin_faults)

        finder = Finder(pool, plugins)
        pool.call_before_trials(finder.reserved.keep_room)
        record = RoundRecord(pool)
        timers = Timers()
        backlog = Backlog(finder, timers)
        starts = Starts(record, timers, backlog)
        lifecycle = Lifecycle(record, backlog, starts)
        limits = TimeLimits(record, timers, lifecycle)
        announcer = Announcer(record, timers, finder, backlog)
        attempts = Attempts(record, timers, finder, backlog, lifecycle, announcer)
        moves = Moves(record, timers, finder, backlog, lifecycle)

        self.finder = finder
        self._record = record
        self._timers = timers
        self._backlog = backlog
        self._lifecycle = lifecycle
        self._starts = starts
        self._limits = limits
        self._announcer = announcer
        self._attempts = attempts
        self._moves = moves
        self._host_watch = HostWatch(record, timers, backlog, lifecycle, starts, moves.note_host)
        self._renting = Renting(record, timers, finder, backlog, self._host_watch)
        self._admission = Admission(
            record,
            WorkAdmission(record, backlog, lifecycle, attempts, moves),
            ReportAdmission(record, lifecycle, attempts, starts, limits, self._host_watch.health),
            QuotaAdmission(record, backlog, plugins),
            TenantAdmission(record, backlog),
            HostAdmission(record, lifecycle, self._host_watch, limits, self._renting.ledger),
            TemplateAdmission(record),
        )
        self._placer = Placer(record, timers, finder, backlog, lifecycle, moves, self._renting.offers)
        self._holding = Holding(record, timers, finder, backlog, lifecycle, attempts)

        live: list[Work] = [*pool.waiting.values(), *pool.jobs.values()]
        for work in sorted(live, key=attrgetter("arrival")):
            attempts.take_on(work)
        self._drop_caches()

    def lines(self) -> list[Line]:
        """The waiting work, in lines that each have one reason. They are only to be read."""
        return [line for line in self._backlog.lines.by_row.values() if not line.head.running]

    @property
    def has_rentals_to_plan(self) -> bool:
        """Whether it may want more hosts in the next second, though nothing else changes."""
        return self._renting.has_work_to_plan

    @property
    def steps_spent(self) -> int:
        """In all its rounds."""
        return self._record.earlier_steps

    def next_timeout(self) -> float | None:
        """When something next falls due that keeps a workload's clock running."""
        return self._timers.next_time(keeping_clock_running=True)

    def next_deadline(self) -> float | None:
        """When a round is next due, even with no messages."""
        return self._timers.next_time()

    def run_round(
        self, batches: Sequence[Batch], now: float, conditions: Conditions = _USUAL, *, bounded: bool = False
    ) -> Decided:
        """Changes the pool. If `bounded`, it reads only the messages that it has the steps to answer."""
        pool = self.pool
        record = self._record
        last_round = pool.time
        record.open()
        pool.begin_round(pool.round + 1, now, conditions.absent)
        try:
            if conditions.fresh:
                self._drop_caches()
            is_catching_up = self.busy and self._ran_out_of_steps and not conditions.fresh  # a new engine can't know
            taken = self._admission.read(batches, self._steps_for_reading(is_catching_up) if bounded else math.inf)
            read_until = -math.inf if is_catching_up else self._read_until(batches, taken, conditions)
            for id in conditions.condemned:
                self._lifecycle.condemn(id)
            self._host_watch.judge_failures()
            self._moves.note_retimed(self._starts.review())
            self.busy = conditions.place and not self._decide(last_round, read_until, conditions.tenant_lags)
            may_have_left_some = read_until < now - max(conditions.lag, conditions.hosts_lag)
            if conditions.place and may_have_left_some and self._limits.are_held_back:
                self.busy = True  # the next round shows whether anything was left unread
            self._announcer.note_unblocked_late()
            self._attempts.follow_dependencies()
            pool.end_round()
        except Exception as error:
            raise EngineFaultError(self._admission.reading, record.working_on) from error
        delta = Delta(pool.round, now, conditions.absent, pool.seq, record.changes, pool.format)
        decided = Decided(delta, record.events, taken, dict(self._plugin_faults), record.rejections)
        self._plugin_faults.clear()
        record.open()  # so that the round's events are freed as soon as the caller is done with them
        return decided

    def _steps_for_reading(self, is_catching_up: bool) -> int:
        """While it catches up, a pool reads nothing; or a little if it has tenants, so that none waits for another."""
        if not is_catching_up:
            return self._record.most_steps
        return self._record.most_steps // steps.CATCHING_UP_PART if self.pool.tenants else 0

    def _read_until(self, batches: Sequence[Batch], taken: int, conditions: Conditions) -> float:
        """The time before which every message that was sent to the pool's own topics has been read."""
        lag = max(conditions.lag, conditions.hosts_lag)
        if self._record.spent:  # what is left unread is no older than what has been read
            lag = max(lag, 1.0, _longest_delay(batches, taken))
        return self.pool.time - lag

    def _decide(self, last_round: float, read_until: float, tenant_lags: Mapping[str, float]) -> bool:
        """The stages of a round after its reading. Returns whether the pool has settled."""
        record = self._record
        record.begin_stage()
        hosts_are_up_to_date = self._host_watch.run_due()

        record.begin_stage()
        self._limits.enforce(read_until, tenant_lags)
        self._attempts.run_due()
        self._renting.before_placing()
        self.finder.refresh()
        self._placer.choose_spares()  # even if nothing is placed, since the reasons name them

        placed_all = False
        if hosts_are_up_to_date:  # or work could go to a host that is about to be lost
            record.begin_stage()
            self._moves.review()
            with self._renting.for_holds():
                self._holding.review(last_round)
            record.begin_stage()
            placed_all = self._placer.place(last_round)
        self._moves.note_retimed(self._starts.review())
        self._backlog.end_round(None if placed_all else record.most_steps)
        record.working_on = None

        # Time-outs and answers go on with the steps that placing has left.
        if placed_all:
            self._fail_overdue_work()
            self._grant_holds()
        self._announcer.answer(settled=placed_all)
        self._ran_out_of_steps = not placed_all or record.spent
        self._renting.after_placing(last_round, settled=placed_all)

        due = self.next_deadline()
        is_due = due is not None and due <= self.pool.time
        return placed_all and not (is_due or self._backlog.has_work_to_retry or self._attempts.has_work_left)

    def _fail_overdue_work(self) -> None:
        self._announcer.collect()
        for work, reason, details in self._announcer.overdue():
            self._lifecycle.fail(work, reason, details)

    def _grant_holds(self) -> None:
        record = self._record
        steps_so_far = record.steps
        record.begin_stage()
        with self._renting.for_holds():
            self._holding.grant()
        self._moves.review()
        self._backlog.end_round()
        record.steps = steps_so_far
        record.working_on = None

    def _drop_caches(self) -> None:
        """Come to the state of an engine that was just made from the pool."""
        self.pool.drop_caches()
        self._backlog.forget()
        self._announcer.forget()
        self._placer.forget()
        self._renting.forget()


def _longest_delay(batches: Sequence[Batch], taken: int) -> float:
    """For how long any of the first so many messages lay unread. The rest must not count: a replay lacks them.

    Nor do a tenant's, or its backlog would hold back everybody's time limits.
    """
    longest = 0.0
    for batch in batches:
        read = min(taken, len(batch.commands))
        if batch.tenant is None:
            longest = max(longest, max(batch.delays[:read], default=0.0))
        taken -= read
    return longest


def warm_up() -> None:
    """Compile the kernels, or load them from the cache, so that no real round has to."""
    engine = Engine(Pool())
    pool = engine.pool
    for time, commands in enumerate(rehearsal()):
        engine.run_round([Batch.made_up(commands)], 2.0 * time)
        # Only harder cases than the rehearsal's would read a rule's members by domain.
        for key, members in pool.rules.members.items():
            members.by_domain(len(pool.hosts.label(key.level).values))

    # No round needs these two, but the page does.
    task = next(iter(pool.tasks.values()))
    host_keys(engine.finder.scorer(task).tables, engine.finder.filter(task).bias, pool.room.ask(task.shape))
    pool.groups.accounts.remembered(task.group.path, pool.time, pool.policy.half_life)

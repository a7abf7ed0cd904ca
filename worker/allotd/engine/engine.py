"""The engine: a function of its log, from messages and a time to events.

It does no I/O and reads no clock. All that it keeps besides the pool can be rebuilt from the pool, and
sways a decision only through where a round's steps run out, or which lines may rearrange the draft.
`Conditions.fresh` drops it.
"""

import math
from collections.abc import Sequence

from msgspec import structs

from allotd.engine.admit.admission import Admission
from allotd.engine.admit.hosts import HostAdmission
from allotd.engine.admit.quotas import QuotaAdmission
from allotd.engine.admit.work import WorkAdmission
from allotd.engine.fit.finder import Finder
from allotd.engine.place.moves import Moves
from allotd.engine.place.placer import Placer
from allotd.engine.plugins import PluginFault, Plugins
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import Line
from allotd.engine.record import RoundRecord
from allotd.engine.rehearsal import rehearsal
from allotd.engine.report.announcer import Announcer
from allotd.engine.reserve.plan.holding import Holding
from allotd.engine.rounds import Batch, Conditions, Decided, EngineFaultError
from allotd.engine.timers import Timers
from allotd.engine.work.attempts import Attempts
from allotd.engine.work.host_watch import HostWatch
from allotd.engine.work.lifecycle import Lifecycle
from allotd.kernels.fit.scan import host_keys
from allotd.state.changes import Delta
from allotd.state.pool import Pool
from allotd.state.work import Work

_USUAL = Conditions()


class Engine:
    def __init__(self, pool: Pool, plugins: Plugins | None = None) -> None:
        """Walks all the work that waits, which in a large pool takes seconds."""
        self._plugin_faults: dict[str, PluginFault] = {}
        plugins = structs.replace(plugins or Plugins(), faults=self._plugin_faults)
        self.pool = pool
        self.finder = finder = Finder(pool, plugins)
        self._record, self._timers = record, timers = RoundRecord(pool), Timers()
        self._backlog = backlog = Backlog(pool, timers, hosts_interact=bool(plugins.constraints))
        self._lifecycle = lifecycle = Lifecycle(record, backlog)
        self._announcer = announcer = Announcer(record, timers, finder, backlog)
        self._attempts = attempts = Attempts(record, timers, backlog, lifecycle, announcer)
        self._moves = moves = Moves(record, timers, finder, backlog, lifecycle)
        self._host_watch = HostWatch(record, timers, backlog, lifecycle, moves.note_host)
        self._admission = Admission(
            record,
            WorkAdmission(record, backlog, lifecycle, attempts, moves),
            QuotaAdmission(record, backlog, plugins),
            HostAdmission(record, lifecycle, self._host_watch),
        )
        self._placer = Placer(record, timers, finder, backlog, lifecycle, moves)
        self._holding = Holding(record, timers, finder, backlog, lifecycle)
        self.busy = False  # older work is left over, so the next round should follow at once
        self._behind = False  # for lack of steps. Else it reads on, or a trickle of time-outs would keep input out
        live: list[Work] = [*pool.waiting.values(), *pool.jobs.values()]
        for work in sorted(live, key=lambda work: work.arrival):
            attempts.take_on(work)
        backlog.end_round()
        self._announcer.collect()
        self._forget()

    def lines(self) -> list[Line]:
        """The waiting work, in lines that each have one reason. They are only to be read."""
        return [line for line in self._backlog.lines.by_row.values() if not line.head.running]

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
        pool, record = self.pool, self._record
        record.open()
        self._last_round = pool.time
        pool.begin_round(pool.round + 1, now, conditions.absent)
        try:
            if conditions.fresh:
                self._forget()
            is_catching_up = self.busy and self._behind and not conditions.fresh  # a new engine would not know
            taken = self._read(batches, (0 if is_catching_up else record.most_steps) if bounded else math.inf)
            # If the steps have run out, what is left unread is no older than what has been read.
            lag = max([1.0, *(max(batch.delays, default=0) for batch in batches)]) if record.spent else 0.0
            read_until = -math.inf if is_catching_up and not taken else now - max(lag, conditions.lag)
            for id in conditions.condemned:
                self._lifecycle.condemn(id)
            self.busy = conditions.place and not self._decide(read_until)
            self._attempts.follow_dependencies()
            pool.end_round()
        except Exception as error:
            raise EngineFaultError(self._admission.reading, record.working_on) from error
        delta = Delta(pool.round, now, conditions.absent, pool.seq, record.changes, pool.format)
        faults = dict(self._plugin_faults)
        self._plugin_faults.clear()
        return Decided(delta, record.events, taken, faults)

    def _read(self, batches: Sequence[Batch], steps: float) -> int:
        taken = 0
        for batch in batches:
            taken += self._admission.read(batch, taken, steps)
        self._admission.reading = None
        return taken

    def _decide(self, read_until: float) -> bool:
        """Returns whether the pool has settled. Each part has the round's steps to itself, so that none is starved."""
        record, backlog = self._record, self._backlog
        record.steps = 0
        placed_all = self._host_watch.run_due()  # or work could go to a host that is about to be lost
        record.steps = 0
        self._attempts.run_due(read_until)
        self.finder.refresh()
        self._placer.choose_spares()  # even if nothing is placed, since the reasons name them
        if placed_all:
            self._prepare()
            placed_all = self._placer.place(self._last_round)
        backlog.end_round()
        record.working_on, self._behind = None, not placed_all
        if placed_all:
            self._follow_up()
        self._announcer.answer(placed_all)
        self._behind |= record.spent
        is_due = (due := self.next_deadline()) is not None and due <= self.pool.time
        return placed_all and not (is_due or backlog.has_work_to_retry or self._attempts.has_work_left)

    def _prepare(self) -> None:
        self._record.steps = 0
        self._moves.review()
        self.pool.begin_stage()
        self._holding.review(self._last_round)
        self._record.steps = 0

    def _follow_up(self) -> None:
        """Fail the work that has waited too long, and hold room for what has waited long."""
        record = self._record
        self._announcer.collect()
        for work, reason, details in self._announcer.overdue():
            self._lifecycle.fail(work, reason, details)
        steps, record.steps = record.steps, 0
        self.pool.begin_stage()
        self._holding.grant()
        self._moves.review()
        self._backlog.end_round()
        record.steps, record.working_on = steps, None

    def _forget(self) -> None:
        self.pool.drop_caches()
        self._backlog.forget()
        self._announcer.forget()
        self._placer.forget()


def warm_up() -> None:
    """Compile the kernels, or load them from the cache, so that no real round has to."""
    engine = Engine(Pool())
    for time, commands in enumerate(rehearsal()):
        engine.run_round([Batch("", None, [0] * len(commands), commands)], 2.0 * time)
        # Only harder cases than the rehearsal's would read a rule's members by domain.
        for key, members in engine.pool.rules.members.items():
            members.by_domain(len(engine.pool.hosts.label(key.level).values))
    # No round needs this one, but the page's explanations do.
    room, task = engine.pool.room, next(iter(engine.pool.tasks.values()))
    scorer, bias = engine.finder.scorer(task), engine.finder.filter(task).bias
    host_keys(scorer.tables, bias, room.ask(task.shape))

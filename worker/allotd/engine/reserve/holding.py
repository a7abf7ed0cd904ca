"""Decides which work gets a hold, and when a hold lapses."""

from allotd.engine.fit import quotas
from allotd.engine.fit.finder import Finder
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import Line
from allotd.engine.record import RoundRecord
from allotd.engine.reserve.held_hosts import choose_hosts
from allotd.engine.timers import Timers
from allotd.engine.work.lifecycle import Lifecycle
from allotd.kernels.queue.sift import HEADROOM
from allotd.state.changes import Hold
from allotd.state.holds import UNGUARANTEED, Claim
from allotd.state.work import Work, after, demand

_LINES_CONSIDERED = 16


class Holding:
    def __init__(self, record: RoundRecord, timers: Timers, finder: Finder, backlog: Backlog, lifecycle: Lifecycle):
        self._pool, self._record, self._finder = record.pool, record, finder
        self._backlog, self._lifecycle = backlog, lifecycle
        self._due: dict[str, float] = {}  # when to look at each group again
        self._reminders = timers.add(self._due.get)
        self.forget()

    def forget(self) -> None:
        self._due.clear()
        self.to_review: set[str] = set()
        self._crowded_out: dict[str, float] = {}  # groups whose hold would pass the tenth, by when they began to wait
        self._last_turned_down: object = None
        # That no hold can help may rest on rules, spares or others' holds, so it is believed for one period only.
        self.unhelped: set[str] = set()
        self._period = -1.0
        for claim in self._pool.holds.claims.values():
            self._remind(claim.group, self._lapses_at(claim))

    def lapse(self) -> None:
        pool = self._pool
        while path := self._reminders.first_due(pool.time):
            del self._due[path]
            self.to_review.add(path)
            if (claim := pool.holds.of_group.get(path)) and self._lapses_at(claim) <= pool.time:
                self._lifecycle.unhold(claim.id, lapsed=True)

    def review(self) -> None:
        """Look at the groups whose first in line may have changed. Every line must have its reason."""
        period = self._pool.time // self._pool.policy.hold_after
        self.to_review.update(group.path for group in self._backlog.take_reordered())
        if period != self._period:
            self.to_review |= self.unhelped
            self.unhelped, self._period = set(), period
        for path in sorted(self.to_review):
            if not self._record.spent:
                self._consider(path)
                self.to_review.remove(path)
        while self._crowded_out and not self._record.spent:
            _, path = self._longest_crowded_out()
            standing = path, len(self._pool.holds.on_host), self._pool.hosts.version
            if standing == self._last_turned_down:
                break
            self._consider(path)
            self._last_turned_down = standing if path in self._crowded_out else None

    def _consider(self, path: str) -> None:
        pool, lines = self._pool, self._backlog.lines
        self._crowded_out.pop(path, None)
        if claim := pool.holds.of_group.get(path):
            self._remind(path, self._lapses_at(claim))
        own = lines.by_group.get(pool.groups.by_path.get(path, pool.groups.root), ())
        rows = (line.row for line in own if lines.table.waits_for[line.row] >= HEADROOM)
        if not any(self._attend_to(line, claim) for line in lines.first(rows, _LINES_CONSIDERED)) and claim:
            self._lifecycle.unhold(claim.id)

    def _attend_to(self, line: Line, claim: Claim | None) -> bool:
        """Returns False if a hold could not help the line's first work."""
        pool, work = self._pool, line.head
        setback = pool.holds.setbacks.get(work.id)
        eligible = max(after(work.since, pool.policy.hold_after), setback.barred_until if setback else 0)
        if eligible > pool.time:
            self._remind(work.group.path, eligible)
            return True
        self._record.working_on = work.id
        own = claim if claim and claim.id == work.id else None
        hosts, groups = (own.hosts, own.groups) if own else ((), ())
        amounts = demand(pool.tasks_of(work))
        if line.reason == "HELD_FOR_OTHERS" and quotas.lacks_unguaranteed_room(pool, work, amounts):
            self.unhelped.add(work.group.path)  # one piece of work at a time, so it may have to ask again
            groups = groups if UNGUARANTEED in pool.holds.on_quota else (UNGUARANTEED, *groups)
        if line.reason == "QUOTA_EXCEEDED":
            limits = quotas.limits_in_the_way(work.group, amounts, alone=False)
            groups = tuple(sorted({*groups, *(limit.group for limit in limits)}))
        elif not hosts:
            if self._must_wait_its_turn(work, 1, claim):
                return True
            hosts = choose_hosts(self._record, self._finder, work)
            if not hosts:
                self.unhelped.add(work.group.path)
                if not groups:
                    return False
            elif self._must_wait_its_turn(work, len(hosts), claim):
                return True
        if not own or (hosts, groups) != (own.hosts, own.groups):
            self._hold(Hold(work.id, hosts, groups), line, claim if not own else None)
        return True

    def _hold(self, hold: Hold, line: Line, replaced: Claim | None) -> None:
        work = line.head
        if replaced:
            self._lifecycle.unhold(replaced.id)
        self._backlog.withdraw(work)
        self._record.apply(hold)
        self._remind(work.group.path, self._lapses_at(self._pool.holds.claims[work.id]))

    def _must_wait_its_turn(self, work: Work, hosts: int, claim: Claim | None) -> bool:
        """Holds cover a tenth of the hosts, or one piece of work; and the longest kept out goes first."""
        pool, path = self._pool, work.group.path
        others = len(pool.holds.on_host) - (len(claim.hosts) if claim else 0)
        too_many = others > 0 and others + hosts > len(pool.hosts.by_id) // 10
        if too_many or (self._crowded_out and self._longest_crowded_out() < (work.since, path)):
            self._crowded_out[path] = work.since
            return True
        return False

    def _longest_crowded_out(self) -> tuple[float, str]:
        return min((since, path) for path, since in self._crowded_out.items())

    def _lapses_at(self, claim: Claim) -> float:
        return after(claim.progress, self._pool.holds.period(claim.id, self._pool.policy.hold_after))

    def _remind(self, path: str, time: float) -> None:
        """An earlier reminder stands: it costs one look, after which the right time is set."""
        if time < self._due.get(path, float("inf")):
            self._due[path] = time
            self._reminders.watch(path, path)

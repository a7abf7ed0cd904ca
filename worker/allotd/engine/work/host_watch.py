"""Follows hosts as they fall silent, are lost, come back on probation or reach their planned maintenance."""

from collections.abc import Callable

from allotd.engine import steps
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.timers import Timers
from allotd.engine.work.lifecycle import Lifecycle
from allotd.messages.commands import UpdateHost
from allotd.state.changes import AnyChange, EndProbation, Lapse, Silence
from allotd.state.hosts import Host
from allotd.state.work import Task, Work, after

_LATELY_SECONDS, _LATELY_PROBATIONS = 3_600, 4  # a lapse counts with the last if it comes within the longer of these


class HostWatch:
    def __init__(
        self,
        record: RoundRecord,
        timers: Timers,
        backlog: Backlog,
        lifecycle: Lifecycle,
        on_change: Callable[[int], None],
    ) -> None:
        self._on_change = on_change
        self._pool, self._record, self._backlog, self._lifecycle = record.pool, record, backlog, lifecycle
        self._leases = timers.add(self._lease_is_due)
        self._plans = timers.add(self._goes_down, keeps_clock_running=True)
        for host in self._pool.hosts.by_id.values():
            self._watch(host)

    def change(self, id: str, change: AnyChange) -> None:
        hosts = self._pool.hosts
        version, known = hosts.version, hosts.by_id.get(id)
        expired = known.expires if known else None
        self._record.apply(change)
        host = hosts.by_id[id]
        if hosts.version != version:
            self._record.spend(steps.HOST, self._pool.count_on(host.slot))
            self._watch(host)
            self.note_change(host)
        elif host.expires is not None and (expired is None or host.expires < expired):
            self._watch(host)

    def note_change(self, host: Host) -> None:
        """A host is no longer what it was."""
        self._backlog.note_host(host.slot)
        self._on_change(host.slot)
        if host.lost:
            self.evacuate(self._pool.tasks_on(host.slot))

    def evacuate(self, tasks: list[Task], *, excused: bool = False) -> None:
        self._lifecycle.evict(tasks, "HOST_LOST", excused=excused)
        by_owner: dict[Work, list[Task]] = {}
        for task in tasks:
            by_owner.setdefault(task.job or task, []).append(task)
        for evicted in by_owner.values():
            self._lifecycle.requeue(evicted, "HOST_LOST", excused=excused)

    def run_due(self) -> bool:
        """Returns False if the round's steps ran out first."""
        now, record = self._pool.time, self._record
        while host := self._plans.first_due(now) or self._leases.first_due(now):
            if record.spent:
                return False
            self.change(host.id, self._due_change(host))
        return True

    def _due_change(self, host: Host) -> AnyChange:
        pool = self._pool
        if host.down_at is not None and host.down_at <= pool.time:
            return UpdateHost(host.id, "down")
        if host.expires is not None and after(host.expires, pool.missed) <= pool.time:
            lately = pool.time - host.lapsed_at <= max(_LATELY_SECONDS, _LATELY_PROBATIONS * host.probation)
            return Lapse(host.id, 0 if host.left else 1 + host.lapses * lately)
        if host.probation_ends is not None and after(host.probation_ends, pool.missed) <= pool.time:
            return EndProbation(host.id)
        return Silence(host.id)

    def _watch(self, host: Host) -> None:
        self._leases.watch(host, host.id)
        self._plans.watch(host, host.id)

    def _lease_is_due(self, host: Host) -> float | None:
        times = [] if host.probation_ends is None else [host.probation_ends]
        if host.expires is not None:
            times.append(host.expires - (0 if host.silent else (host.machine.lease or 0) / 3))
        return after(min(times), self._pool.missed) if times and self._is_listed(host) else None

    def _goes_down(self, host: Host) -> float | None:
        return host.down_at if self._is_listed(host) else None

    def _is_listed(self, host: Host) -> bool:
        return self._pool.hosts.by_id.get(host.id) is host

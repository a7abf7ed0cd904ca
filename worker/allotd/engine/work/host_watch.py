"""Follows hosts as they fall silent, are lost, fail their work, go on probation or reach their planned maintenance."""

from collections.abc import Callable

from allotd.engine import steps
from allotd.engine.queue.backlog import Backlog
from allotd.engine.record import RoundRecord
from allotd.engine.timers import Timers
from allotd.engine.work.host_health import HostHealth
from allotd.engine.work.lifecycle import Lifecycle
from allotd.engine.work.starts import Starts
from allotd.messages.commands import RemoveHost, UpdateHost
from allotd.state.changes import AnyChange, Doubt, Lapse, Silence
from allotd.state.hosts import Host
from allotd.state.work import Task, after, by_work

# A lapse counts with the last one if it comes within the longer of these.
_LATELY_SECONDS = 3_600
_LATELY_PROBATIONS = 4


class HostWatch:
    def __init__(
        self,
        record: RoundRecord,
        timers: Timers,
        backlog: Backlog,
        lifecycle: Lifecycle,
        starts: Starts,
        on_change: Callable[[int], None],
    ) -> None:
        self._on_change = on_change
        self._pool = record.pool
        self._record = record
        self._backlog = backlog
        self._lifecycle = lifecycle
        self._starts = starts
        self.health = HostHealth(record)
        self._leases = timers.add(self._lease_is_due)
        self._maintenance = timers.add(self._goes_down, keeps_clock_running=True)
        for host in self._pool.hosts.by_id.values():
            self._watch(host)

    def change(self, id: str, change: AnyChange) -> None:
        """Apply a change to a host, new or known, and follow it up."""
        hosts = self._pool.hosts
        known = hosts.by_id.get(id)
        old_expiry = known.expires if known else None
        old_version = hosts.version
        self._record.apply(change)
        host = hosts.by_id[id]
        if hosts.version != old_version:
            self._record.spend(steps.HOST, self._pool.count_on(host.slot))
            self._watch(host)
            self.note_change(host)
        elif host.expires is not None and (old_expiry is None or host.expires < old_expiry):
            self._watch(host)  # only its lease has changed, and it ends sooner

    def note_change(self, host: Host) -> None:
        """Tell the backlog and the moves that a host has changed, and evict its tasks if it is lost."""
        self._backlog.note_host(host.slot)
        self._on_change(host.slot)
        self._starts.note_hosts([host.slot])
        if host.is_rented:
            self._pool.rentals.changed_hosts.add(host.id)
        if host.lost:
            self.abandon(host)

    def remove(self, host: Host) -> None:
        """Evict a host's tasks, and forget it."""
        self.note_change(host)
        self.abandon(host)
        self._record.apply(RemoveHost(host.id))
        self._record.spend(steps.JUDGE_HOSTS, len(self._pool.hosts.by_id))

    def abandon(self, host: Host) -> None:
        """Take all that ran or was stopping on a host for gone."""
        for stop in self._pool.stops.on(host.id, self._pool.time):
            self._starts.note_gone(stop)
        self.evacuate(self._pool.tasks_on(host.slot))

    def judge_failures(self) -> None:
        """Doubt hosts, or begin or end their probation, as the failures that the round has read call for."""
        for verdict in self.health.judge():
            self.change(verdict.host, verdict)

    def evacuate(self, tasks: list[Task], *, excused: bool = False) -> None:
        """Evict tasks whose host is lost, and let them wait again. An `excused` attempt does not count."""
        self._lifecycle.evict(tasks, "HOST_LOST", excused=excused)
        for evicted in by_work(tasks).values():
            self._lifecycle.requeue(evicted, "HOST_LOST", excused=excused)

    def run_due(self) -> bool:
        """Apply all that has fallen due for hosts. Returns False if the round's steps ran out first."""
        now = self._pool.time
        while True:
            host = self._maintenance.first_due(now) or self._leases.first_due(now)
            if host is None:
                return True
            if self._record.spent:
                return False
            self.change(host.id, self._due_change(host))

    def _due_change(self, host: Host) -> AnyChange:
        """What has fallen due for the host. If several things have, the gravest comes first."""
        pool = self._pool
        if host.down_at is not None and host.down_at <= pool.time:
            return UpdateHost(host.id, "down")
        if host.expires is not None and after(host.expires, pool.missed) <= pool.time:
            return Lapse(host.id, self._lapses_in_a_row(host))
        for tenant in (None, *(suspicion.tenant for suspicion in host.suspicions)):
            standing = host.standing(tenant)
            if standing.probation_ends is not None and after(standing.probation_ends, pool.missed) <= pool.time:
                return self.health.at_end_of_probation(host, tenant)
            if standing.doubt_ends is not None and after(standing.doubt_ends, pool.missed) <= pool.time:
                return Doubt(host.id, 0, tenant)
        return Silence(host.id)

    def _lapses_in_a_row(self, host: Host) -> int:
        """With the one that is due now. A host whose executor left cleanly has none."""
        if host.left:
            return 0
        lately = max(_LATELY_SECONDS, _LATELY_PROBATIONS * host.probation)
        has_lapsed_lately = self._pool.time - host.lapsed_at <= lately
        return host.lapses + 1 if has_lapsed_lately else 1

    def _watch(self, host: Host) -> None:
        self._leases.watch(host, host.id)
        self._maintenance.watch(host, host.id)

    def _lease_is_due(self, host: Host) -> float | None:
        """When a probation or a doubt ends, it counts as silent or its lease runs out, whichever is next."""
        times = [time for time in (host.probation_ends, host.doubt_ends) if time is not None]
        for suspicion in host.suspicions:
            times += [time for time in (suspicion.probation_ends, suspicion.doubt_ends) if time is not None]
        if host.expires is not None:
            last_third = (host.machine.lease or 0) / 3
            times.append(host.expires if host.silent else host.expires - last_third)
        if not times or not self._is_listed(host):
            return None
        return after(min(times), self._pool.missed)

    def _goes_down(self, host: Host) -> float | None:
        return host.down_at if self._is_listed(host) else None

    def _is_listed(self, host: Host) -> bool:
        return self._pool.hosts.by_id.get(host.id) is host

"""Prometheus metrics. Labels are from closed sets, or are capped: `group`, `tenant`, `template` and `resource`."""

import asyncio
import contextlib
import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, islice
from typing import NamedTuple, get_args

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from allotd import __version__
from allotd.analysis.attempts import count_stopping
from allotd.analysis.rentals import rentals_status
from allotd.analysis.status import doubt_ends, group_status, kept_room
from allotd.answers.rentals import RentalsStatus
from allotd.answers.status import GroupStatus, KeptRoom
from allotd.engine.place.pacing import why_it_need_not_move
from allotd.messages import events
from allotd.messages.codes import EvictReason, FailReason, RejectReason, WaitReason
from allotd.runtime.http.counters import MOST_GROUPS, Counters, Histogram
from allotd.runtime.http.lists import HoldLine, list_holds
from allotd.runtime.http.summary import PoolSummary, summarize
from allotd.runtime.http.waiting import UNDECIDED, count_reasons
from allotd.runtime.pool_reader import PoolReader, SharedReading, Steps, UnavailableError, in_steps
from allotd.runtime.status import Status, TenantInput, TenantOutput, time_now
from allotd.state.groups import Group
from allotd.state.pool import Pool

_PATIENCE_SECONDS = 2  # then the last reading serves, so that a scrape is answered while the broker is away
MOST_TENANTS = 200
_MOST_TEMPLATES = 200
_MOST_GROUPS_LOOKED_AT = 2_000
_MOST_RESOURCES = 8  # of one group
_FAIL_REASONS = [reason for kind in get_args(FailReason) for reason in get_args(kind)]
_GONE_SECONDS = 86_400
_GROUP_AMOUNTS = {
    "used": "What a group and its subgroups run.",
    "remembered": "Their average use, which fades with the policy's half-life.",
    "guaranteed": "A group's guarantee.",
    "kept": "The room that is kept for its unused guarantee.",
    "limit": "A group's ceiling.",
}


class _PoolFigures(NamedTuple):
    summary: PoolSummary
    groups: list[GroupStatus]
    waiting: Counter[str] | None
    oldest: dict[str, float]  # by top-level group, for how long its oldest work has waited
    kept: dict[str, KeptRoom]
    hold_count: int
    held_hosts: int
    next_holds: list[HoldLine]
    draining: dict[str, int]
    unbegun: int
    overdue: int
    stopping: int
    doubted_hosts: int
    gone_hosts: int
    rented: RentalsStatus | None


class Metrics(Collector):
    def __init__(self, status: Status, pool_name: str) -> None:
        self._status, self._pool_name = status, pool_name
        self._counters, self._reader = Counters(status), PoolReader(status)
        self._reading = SharedReading(lambda: self._reader.read_in_steps(self._read), fresh_seconds=0)
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.scrape = SharedReading(self._scrape, fresh_seconds=0).get

    def collect(self) -> Iterator[Metric]:
        yield from self._of_worker()
        yield from self._of_rounds()
        yield from self._of_groups_rounds()
        yield from self._of_tenants()
        if self._status.pool and (reading := self._reading.last):
            yield from self._of_pool(reading)

    async def _scrape(self) -> bytes:
        with contextlib.suppress(UnavailableError, TimeoutError):
            await asyncio.wait_for(self._reading.get(), _PATIENCE_SECONDS)
        return await self._reader.compute(lambda: generate_latest(self._registry))

    def _read(self, pool: Pool) -> Steps[_PoolFigures]:
        summary = yield from summarize(pool)
        groups = [group_status(pool, group) for group in islice(_groups_with_series(pool), MOST_GROUPS)]
        leads = self._status.role == "leader"  # a standby would have to walk every task
        waiting = (yield from count_reasons(self._status, pool)) if leads else None
        now = time_now(self._status)
        oldest = yield from _longest_waits(self._status, groups, now)
        draining = yield from _count_on_draining_hosts(pool, now)
        holds = len(pool.holds.claims), len(pool.holds.on_slot), list_holds(MOST_GROUPS, pool).rows
        attempts = len(pool.table.rare.postponement), len(pool.table.rare.answer_by), count_stopping(pool, now)
        doubted = sum(doubt_ends(pool, pool.hosts.by_slot[slot]) is not None for slot in pool.hosts.doubted)
        gone = yield from _count_gone_hosts(pool, max(now, pool.time))
        rented = rentals_status(pool, now)
        return _PoolFigures(
            summary, groups, waiting, oldest, kept_room(pool), *holds, draining, *attempts, doubted, gone, rented
        )

    def _of_worker(self) -> Iterator[Metric]:
        status, inputs = self._status, self._status.inputs.items()
        yield self._gauge("info", "The worker's version.", {__version__: 1}, "version")
        yield self._gauge("leader", "1 if this worker leads its pool.", status.role == "leader")
        yield self._gauge("broker_connected", "0 from an error of the broker until it answers.", status.connected)
        yield self._gauge("journal_lag_offsets", "What a standby has yet to apply.", status.journal_lag)
        yield self._gauge("clock_drift_seconds", "The leader's clock, less round time.", status.clock_drift)
        yield self._counter("leaderships", "Times that this worker began to lead.", status.terms)
        yield self._counter("snapshots", "Snapshots that this worker wrote.", status.snapshots)
        yield self._counter("engine_faults", "Times that the engine threw.", status.faults)
        for name, field, meaning in (
            ("input_lag_messages", "lag", "Input that is not yet applied."),
            ("input_lag_seconds", "lag_seconds", "For how long the oldest of it has waited."),
            ("input_open_transaction_seconds", "stalled_seconds", "For how long one has held the input back."),
            ("queue_messages", "queued", "Input that is fetched and not yet applied."),
            ("queue_bytes", "queued_bytes", "The size of the fetched input."),
        ):
            yield self._gauge(name, meaning, {topic: getattr(backlog, field) for topic, backlog in inputs}, "topic")

    def _of_rounds(self) -> Iterator[Metric]:
        counters = self._counters

        def by_reason(reasons: Iterable[str], *kinds: type) -> dict[str, int]:
            return {reason: sum(counters.reasons[kind, reason] for kind in kinds) for reason in reasons}

        by_type = {kind.__struct_config__.tag: counters.events[kind] for kind in get_args(events.AnyEvent)}
        rejections = by_reason(get_args(RejectReason), events.MessageRejected)
        evictions = by_reason(get_args(EvictReason), events.TaskEvicted)
        failures = by_reason(_FAIL_REASONS, events.TaskFailed, events.JobFailed)
        yield self._histogram("round_seconds", "From a round's start to its commit.", counters.rounds)
        yield self._histogram("wait_seconds", "From reading a task to its first assignment.", counters.waits)
        yield self._counter("events", "Events that this worker published.", by_type, "type")
        yield self._counter("rejections", "Messages that it rejected.", rejections, "reason")
        yield self._counter("evictions", "Tasks that it evicted.", evictions, "reason")
        yield self._counter("failures", "Tasks and jobs that it failed.", failures, "reason")

    def _of_groups_rounds(self) -> Iterator[Metric]:
        by_group = ["pool", "group"]
        by_reason = [*by_group, "reason"]
        waits = HistogramMetricFamily("allotd_group_wait_seconds", "Waits, by top-level group.", labels=by_group)
        rejections = CounterMetricFamily("allotd_group_rejections", "Rejections, by top-level group.", labels=by_reason)
        evictions = CounterMetricFamily("allotd_group_evictions", "Evictions, by top-level group.", labels=by_reason)
        for group, counts in self._counters.groups.items():
            waits.add_metric([self._pool_name, group], _buckets(counts.waits), counts.waits.total)
            for reason, count in counts.rejections.items():
                rejections.add_metric([self._pool_name, group, reason], count)
            for reason, count in counts.evictions.items():
                evictions.add_metric([self._pool_name, group, reason], count)
        yield from (waits, rejections, evictions)

    def _of_tenants(self) -> Iterator[Metric]:
        status = self._status
        tenants = _tenants_with_series(status)
        inputs = {tenant: status.tenants[tenant] for tenant in tenants if tenant in status.tenants}
        for name, field, meaning in (
            ("lag_messages", "lag", "A tenant's messages that are not yet applied."),
            ("lag_seconds", "lag_seconds", "For how long the oldest of them has waited."),
            ("open_transaction_seconds", "stalled_seconds", "For how long one has held them back."),
        ):
            values = {tenant: getattr(backlog, field) for tenant, backlog in inputs.items()}
            yield self._gauge(f"tenant_{name}", meaning, values, "tenant")
        stopped = {tenant: backlog.trouble is not None for tenant, backlog in inputs.items()}
        yield self._gauge("tenant_stopped", "1 while its topic is not being read.", stopped, "tenant")
        left_out = {tenant: status.tenant_events.get(tenant, TenantOutput()).left_out for tenant in tenants}
        yield self._counter("tenant_events_left_out", "Events that its topic did not get.", left_out, "tenant")

    def _of_pool(self, reading: _PoolFigures) -> Iterator[Metric]:
        summary = reading.summary
        yield self._gauge("round", "The number of the pool's last round.", summary.round)
        yield self._gauge("running_tasks", "Tasks that are assigned to a host.", summary.running)
        yield self._gauge("unbegun_tasks", "Those of them that have not begun.", reading.unbegun)
        yield self._gauge("overdue_tasks", "Those at their time limits, with no answer yet.", reading.overdue)
        yield self._gauge(
            "stopping_attempts", "Attempts that were told to stop, and may not have gone.", reading.stopping
        )
        if reading.waiting is not None and self._status.role == "leader":
            waiting = {reason: reading.waiting[reason] for reason in (*get_args(WaitReason), UNDECIDED)}
            yield self._gauge("waiting_tasks", "Tasks that wait.", waiting, "reason")
            yield self._gauge("group_oldest_waiting_seconds", "Its longest wait now.", reading.oldest, "group")
        yield self._gauge("hosts", "Hosts; one whose lease ran out is down.", summary.hosts, "state")
        yield self._gauge("gone_hosts", "Those that have been down for more than a day.", reading.gone_hosts)
        yield self._gauge("doubted_hosts", "Hosts that are chosen last, for failing work.", reading.doubted_hosts)
        yield self._gauge("resource_capacity", "Of the hosts that are not lost.", summary.capacity, "resource")
        yield self._gauge("resource_used", "On the hosts that are not lost.", summary.used, "resource")
        yield self._gauge("groups", "Groups, those without series of their own too.", summary.group_count)
        yield self._gauge("draining_tasks", "Tasks that are still on draining hosts.", reading.draining, "cause")
        yield self._gauge("holds", "Tasks and jobs that room is held for.", reading.hold_count)
        yield self._gauge("held_hosts", "Hosts that are held.", reading.held_hosts)
        starts = {group.group: math.nan for group in reading.groups if group.waiting}
        starts |= {hold.group: hold.starts_by or math.nan for hold in reading.next_holds}
        yield self._gauge("hold_starts_by_timestamp_seconds", "When a group's held work starts.", starts, "group")
        yield from self._of_groups(reading)
        if reading.rented:
            yield from self._of_rentals(reading.rented)

    def _of_rentals(self, rented: RentalsStatus) -> Iterator[Metric]:
        idle = sum(template.idle for template in rented.templates)
        by_state = {"booting": rented.booting, "busy": rented.hosts - idle, "idle": idle}
        since = rented.unstopped_since
        unstopped_for = 0.0 if since is None else max(time_now(self._status) - since, 0.0)
        yield self._gauge("rented_hosts", "Hosts that are wanted, and not yet given back.", by_state, "state")
        yield self._gauge("rented_hourly_cost", "What they cost an hour.", rented.hourly_cost)
        yield self._gauge("unstopped_machines", "Given back, and not known to be stopped.", rented.unstopped)
        yield self._gauge("unstopped_seconds", "Since the oldest of them was given back.", unstopped_for)
        templates = rented.templates[:_MOST_TEMPLATES]
        for name, field, meaning in (
            ("hosts", "hosts", "A template's hosts that have registered."),
            ("booting_hosts", "booting", "Those that have yet to."),
            ("hourly_cost", "hourly_cost", "What both cost an hour."),
            ("failures", "failures", "Times in a row that it gave no usable host."),
        ):
            values = {template.id: getattr(template, field) for template in templates}
            yield self._gauge(f"template_{name}", meaning, values, "template")
        mismatched = {template.id: template.mismatch is not None for template in templates}
        yield self._gauge("template_mismatch", "1 if its hosts fall short of it.", mismatched, "template")

    def _of_groups(self, reading: _PoolFigures) -> Iterator[Metric]:
        for name, field, meaning in (
            ("waiting_tasks", "waiting", "Tasks that wait, subgroups' too."),
            ("share", "share", "Its largest share of any resource of the pool."),
            ("remembered_share", "remembered_share", "The same, of its remembered use."),
        ):
            values = {group.group: getattr(group, field) for group in reading.groups}
            yield self._gauge(f"group_{name}", meaning, values, "group")
        families = {
            name: GaugeMetricFamily(f"allotd_group_{name}", meaning, labels=["pool", "group", "resource"])
            for name, meaning in _GROUP_AMOUNTS.items()
        }
        for group in reading.groups:
            listed = {**group.max, **group.guaranteed, "tasks": 0, **reading.summary.capacity}
            zeros = dict.fromkeys(islice(listed, _MOST_RESOURCES), 0)
            kept = reading.kept[group.group].amounts if group.group in reading.kept else {}
            for name, amounts in (
                ("used", zeros | group.used),
                ("remembered", {key: group.remembered.get(key, 0) for key in zeros if "[" not in key}),
                ("guaranteed", group.guaranteed),
                ("kept", {key: kept.get(key, 0) for key in reading.summary.capacity}),
                ("limit", group.max),
            ):
                for resource in filter(amounts.__contains__, zeros):
                    families[name].add_metric([self._pool_name, group.group, resource], amounts[resource])
        yield from families.values()

    def _gauge(self, name: str, meaning: str, values: float | Mapping[str, float], *label: str) -> Metric:
        return self._filled(GaugeMetricFamily(f"allotd_{name}", meaning, labels=["pool", *label]), values)

    def _counter(self, name: str, meaning: str, values: float | Mapping[str, float], *label: str) -> Metric:
        return self._filled(CounterMetricFamily(f"allotd_{name}", meaning, labels=["pool", *label]), values)

    def _filled(self, family: GaugeMetricFamily | CounterMetricFamily, values: float | Mapping[str, float]) -> Metric:
        if isinstance(values, Mapping):
            for label, value in values.items():
                family.add_metric([self._pool_name, label], value)
        else:
            family.add_metric([self._pool_name], values)
        return family

    def _histogram(self, name: str, meaning: str, histogram: Histogram) -> Metric:
        family = HistogramMetricFamily(f"allotd_{name}", meaning, labels=["pool"])
        family.add_metric([self._pool_name], _buckets(histogram), histogram.total)
        return family


def _buckets(histogram: Histogram) -> list[tuple[str, int]]:
    bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
    return list(zip(bounds, map(round, accumulate(histogram.counts)), strict=True))


def _tenants_with_series(status: Status) -> list[str]:
    """Those in trouble, then those that are furthest behind, then the oldest."""

    def need(tenant: str) -> tuple[bool, bool, float]:
        backlog = status.tenants.get(tenant, TenantInput())
        output = status.tenant_events.get(tenant, TenantOutput())
        return bool(backlog.trouble or output.trouble), output.left_out > 0, backlog.lag_seconds

    return heapq.nlargest(MOST_TENANTS, {**status.tenants, **status.tenant_events}, key=need)


def _longest_waits(status: Status, groups: list[GroupStatus], now: float) -> Steps[dict[str, float]]:
    """For the top-level groups above these. Only the first work of each line is looked at."""
    waits = {group.group.partition("/")[0]: 0.0 for group in groups}
    for lines in in_steps(status.engine.lines() if status.engine else []):
        for line in lines:
            top = line.group.lineage[-1].path
            if len(line) and top in waits:
                waits[top] = max(waits[top], now - line.head.since)
        yield
    return waits


def _groups_with_series(pool: Pool) -> Iterator[Group]:
    """Those with a quota, then the other top-level ones; the oldest first, so that the choice is steady."""
    groups = pool.groups
    yield from (group for path in groups.quotas if (group := groups.by_path.get(path)))
    top_level = islice(groups.root.children.values(), _MOST_GROUPS_LOOKED_AT)
    yield from (group for group in top_level if group.path not in groups.quotas)


def _count_gone_hosts(pool: Pool, now: float) -> Steps[int]:
    """Those that have been down for so long that an alert about them would be no news."""
    gone = 0
    for hosts in in_steps([pool.hosts.by_slot[slot] for slot in pool.hosts.unusable]):
        gone += sum(host.lost and now - (host.down_since or host.lapsed_at) > _GONE_SECONDS for host in hosts)
        yield
    return gone


def _count_on_draining_hosts(pool: Pool, now: float) -> Steps[dict[str, int]]:
    counts = {"finishing": 0, "last_attempt": 0, "must_move": 0, "stopping": 0}
    for host in [pool.hosts.by_slot[slot] for slot in pool.hosts.draining]:
        counts["stopping"] += len(pool.stops.on(host.id, now))
        for task in pool.tasks_on(host.slot):
            if why_it_need_not_move(host, task) is None:
                counts["must_move"] += 1
            else:
                counts["last_attempt" if task.on_last_attempt and task.time_limit is None else "finishing"] += 1
        yield
    return counts

"""Prometheus metrics. Every label but `group` and `resource` is from a closed set, and those two are capped."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, islice
from typing import NamedTuple, get_args

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from allotd import __version__
from allotd.analysis.status import GroupStatus, group_status
from allotd.messages import events
from allotd.messages.codes import EvictReason, FailReason, RejectReason, WaitReason
from allotd.runtime.http.counters import Counters, Histogram
from allotd.runtime.http.reader import PoolReader, SharedReading, Steps, UnavailableError
from allotd.runtime.http.summary import PoolSummary, summarize
from allotd.runtime.http.waiting import UNDECIDED, count_reasons
from allotd.runtime.status import Status
from allotd.state.groups import Group
from allotd.state.pool import Pool

_PATIENCE_SECONDS = 2  # then the last reading serves, so that a scrape is answered while the broker is away
MOST_GROUPS = 200
_MOST_GROUPS_LOOKED_AT = 2_000
_MOST_RESOURCES = 8  # of one group
_FAIL_REASONS = [reason for kind in get_args(FailReason) for reason in get_args(kind)]


class _PoolFigures(NamedTuple):
    summary: PoolSummary
    groups: list[GroupStatus]
    waiting: Counter[str] | None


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
        return _PoolFigures(summary, groups, waiting)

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
            ("input_lag_messages", "lag", "Input that is readable and not yet applied."),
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

    def _of_pool(self, reading: _PoolFigures) -> Iterator[Metric]:
        summary = reading.summary
        yield self._gauge("round", "The number of the pool's last round.", summary.round)
        yield self._gauge("running_tasks", "Tasks that run.", summary.running)
        if reading.waiting is not None and self._status.role == "leader":
            waiting = {reason: reading.waiting[reason] for reason in (*get_args(WaitReason), UNDECIDED)}
            yield self._gauge("waiting_tasks", "Tasks that wait.", waiting, "reason")
        yield self._gauge("hosts", "Hosts; one whose lease ran out is down.", summary.hosts, "state")
        yield self._gauge("resource_capacity", "Of the hosts that are not lost.", summary.capacity, "resource")
        yield self._gauge("resource_used", "On the hosts that are not lost.", summary.used, "resource")
        yield self._gauge("groups", "Groups, those without series of their own too.", summary.group_count)
        waiting_by_group = {group.group: group.waiting for group in reading.groups}
        yield self._gauge("group_waiting_tasks", "Tasks that wait, subgroups' too.", waiting_by_group, "group")
        yield from self._of_groups(reading)

    def _of_groups(self, reading: _PoolFigures) -> Iterator[Metric]:
        labels, capacity = ["pool", "group", "resource"], reading.summary.capacity
        used = GaugeMetricFamily("allotd_group_used", "What a group and its subgroups run.", labels=labels)
        guaranteed = GaugeMetricFamily("allotd_group_guaranteed", "What is kept for a group.", labels=labels)
        limit = GaugeMetricFamily("allotd_group_limit", "A group's ceiling.", labels=labels)
        for group in reading.groups:
            for resource in islice({**group.max, **group.guaranteed, "tasks": 0, **capacity}, _MOST_RESOURCES):
                values = [self._pool_name, group.group, resource]
                used.add_metric(values, group.used.get(resource, 0))
                for family, amounts in ((guaranteed, group.guaranteed), (limit, group.max)):
                    if resource in amounts:
                        family.add_metric(values, amounts[resource])
        yield from (used, guaranteed, limit)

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
        bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
        family.add_metric(
            [self._pool_name], list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.total
        )
        return family


def _groups_with_series(pool: Pool) -> Iterator[Group]:
    """Those with a quota, then the other top-level ones; the oldest first, so that the choice is steady."""
    groups = pool.groups
    yield from (group for path in groups.quotas if (group := groups.by_path.get(path)))
    top_level = islice(groups.root.children.values(), _MOST_GROUPS_LOOKED_AT)
    yield from (group for group in top_level if group.path not in groups.quotas)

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
from allotd.messages import events
from allotd.messages.codes import EvictReason, RejectReason, WaitReason
from allotd.runtime.http import census
from allotd.runtime.http.counters import Counters, Histogram
from allotd.runtime.http.turns import Shared, Turns, UnavailableError
from allotd.runtime.status import Status

_PATIENCE_SECONDS = 2  # then the last reading serves, so that a scrape is answered while the broker is away
_MOST_RESOURCES = 8  # of one group
_FAIL_REASONS = (*get_args(WaitReason), *get_args(EvictReason), "INTERNAL_ERROR")


class _Reading(NamedTuple):
    totals: census.Totals
    waiting: Counter[str] | None


class Metrics(Collector):
    def __init__(self, status: Status, pool_name: str) -> None:
        self._status, self._pool_name = status, pool_name
        self._counters, self._turns = Counters(status), Turns(status)
        self._reading = Shared(self._read, fresh_seconds=0)
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self.scrape = Shared(self._scrape, fresh_seconds=0).get

    def collect(self) -> Iterator[Metric]:
        yield from self._of_worker()
        yield from self._of_rounds()
        if self._status.pool and (reading := self._reading.last):
            yield from self._of_pool(reading)

    async def _scrape(self) -> bytes:
        with contextlib.suppress(UnavailableError, TimeoutError):
            await asyncio.wait_for(self._reading.get(), _PATIENCE_SECONDS)
        return await self._turns.compute(lambda: generate_latest(self._registry))

    async def _read(self) -> _Reading:
        totals = await census.totals(self._turns)
        leads = self._status.role == "leader"  # a standby would have to walk every task
        waiting = await census.waiting_reasons(self._turns, self._status) if leads else None
        return _Reading(totals, waiting)

    def _of_worker(self) -> Iterator[Metric]:
        status, inputs = self._status, self._status.inputs.items()
        yield self._gauge("info", "The worker's version.", {__version__: 1}, "version")
        yield self._gauge("leader", "1 if this worker leads its pool.", status.role == "leader")
        yield self._gauge("broker_connected", "0 from an error of the broker until it answers.", status.connected)
        yield self._gauge("journal_lag_offsets", "What a standby has yet to apply.", status.journal_lag)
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

    def _of_pool(self, reading: _Reading) -> Iterator[Metric]:
        totals = reading.totals
        yield self._gauge("round", "The number of the pool's last round.", totals.round)
        yield self._gauge("running_tasks", "Tasks that run.", totals.running)
        if reading.waiting is not None and self._status.role == "leader":
            waiting = {reason: reading.waiting[reason] for reason in (*get_args(WaitReason), census.UNDECIDED)}
            yield self._gauge("waiting_tasks", "Tasks that wait.", waiting, "reason")
        yield self._gauge("hosts", "Hosts; one whose lease ran out is down.", totals.hosts, "state")
        yield self._gauge("resource_capacity", "Of the hosts that are not lost.", totals.capacity, "resource")
        yield self._gauge("resource_used", "On the hosts that are not lost.", totals.used, "resource")
        yield self._gauge("groups", "Groups, those without series of their own too.", totals.group_count)
        waiting_by_group = {group.group: group.waiting for group in totals.groups}
        yield self._gauge("group_waiting_tasks", "Tasks that wait, subgroups' too.", waiting_by_group, "group")
        yield from self._of_groups(totals)

    def _of_groups(self, totals: census.Totals) -> Iterator[Metric]:
        labels = ["pool", "group", "resource"]
        used = GaugeMetricFamily("allotd_group_used", "What a group and its subgroups run.", labels=labels)
        guaranteed = GaugeMetricFamily("allotd_group_guaranteed", "What is kept for a group.", labels=labels)
        limit = GaugeMetricFamily("allotd_group_limit", "A group's ceiling.", labels=labels)
        for group in totals.groups:
            for resource in islice({**group.max, **group.guaranteed, "tasks": 0, **totals.capacity}, _MOST_RESOURCES):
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

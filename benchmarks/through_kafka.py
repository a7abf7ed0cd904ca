"""Rates, waits and memory through a real broker, beside the ceiling and beside Fenzo."""

import gc
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from allotd.broker import Broker
from allotd.runtime.settings import Settings
from benchmarks import fenzo, workload
from benchmarks.figures import Figure
from benchmarks.live_pool import live_pool
from benchmarks.workload import Workload

_RUNS = 3
_WARM_UP_TASKS = 2_000


class Result(NamedTuple):
    fill: float
    churn: float
    median_wait: float
    p99_wait: float
    peak_mib: float
    longest_pause: float


def run(brokers: str, load: Workload, *, ceiling: bool = False) -> Result:
    gc.disable()  # its pauses here would count as the worker's
    with live_pool(brokers, ceiling=ceiling) as pool:
        pool.run(load.hosts + load.quotas)
        _, trial = pool.run([message | {"id": f"u{message['id']}"} for message in load.fill[:_WARM_UP_TASKS]])
        pool.run([workload.finish(id) for id in trial])
        filling, running = pool.run(load.fill)
        churning, _ = pool.run(workload.churn(load, running))
        result = Result(filling, churning, *pool.waits(), pool.peak_mib, pool.longest_pause)
    gc.enable()
    return result


def medians(results: list[Result]) -> Result:
    return Result(*map(statistics.median, zip(*results, strict=True)))


def beside_ceiling(brokers: str, load: Workload) -> tuple[Result, Result]:
    """The ceiling's medians and allotd's, from runs that take turns."""
    pairs = [(run(brokers, load, ceiling=True), run(brokers, load)) for _ in range(_RUNS)]
    return medians([ceiling for ceiling, _ in pairs]), medians([ours for _, ours in pairs])


def headline(work: str, ours: Result, ceiling: Result, share: float, theirs: float, lead: float) -> Iterator[Figure]:
    """The aims are that `share` of the ceiling's rates, and that `lead` over Fenzo's."""
    yield Figure(f"through Kafka, 10,000 hosts, {work}: filling", ours.fill, "tasks/s")
    yield Figure(f"  against Fenzo's {theirs:,.0f} in memory", ours.fill / theirs, "x", at_least=lead)
    yield Figure(f"  against the ceiling's {ceiling.fill:,.0f}", ours.fill / ceiling.fill, "x", at_least=share)
    yield Figure("in churn", ours.churn, "tasks/s")
    yield Figure(f"  against the ceiling's {ceiling.churn:,.0f}", ours.churn / ceiling.churn, "x", at_least=share)
    for name, wait, least in (
        ("median", ours.median_wait, ceiling.median_wait),
        ("p99", ours.p99_wait, ceiling.p99_wait),
    ):
        yield Figure(f"{name} wait at 500 tasks/s", wait, "ms")
        yield Figure(f"  against the ceiling's {least:.1f}", wait / least, "x", at_most=2)
    yield Figure("peak memory", ours.peak_mib, "MiB", at_most=1_024)


def measure(rates: dict[str, dict[int, float]]) -> Iterator[Figure]:
    """`rates` is given each series' rate by the size of the pool, for the plot."""
    plain = workload.generate(10_000)
    standard = workload.everyday(plain)
    with Broker(quick=False) as broker:
        run(broker.address, standard, ceiling=True)  # a new broker is slow until its JIT has run
        (ceiling, ours), (plain_ceiling, simple) = (beside_ceiling(broker.address, load) for load in (standard, plain))
        varied = run(broker.address, workload.generate(10_000, shapes=2_000_000))
        guaranteed = run(broker.address, workload.with_guarantees(standard))
        small, large = (run(broker.address, workload.everyday(workload.generate(n))) for n in (1_000, 100_000))
        largest = run(broker.address, workload.generate(130_000))
    theirs = {hosts: fenzo.rate(workload.generate(hosts)) for hosts in (1_000, 10_000)}
    by_size = {1_000: small, 10_000: ours, 100_000: large}
    rates["allotd, filling"] = {hosts: result.fill for hosts, result in by_size.items()}
    rates["allotd, in churn"] = {hosts: result.churn for hosts, result in by_size.items()}
    rates["Fenzo, filling, in memory"] = theirs

    yield from headline("plain tasks", simple, plain_ceiling, 0.25, theirs[10_000], 50)
    yield from headline("everyday work", ours, ceiling, 0.28, theirs[10_000], 70)
    yield Figure("1,000 hosts: filling", small.fill, "tasks/s")
    yield Figure(f"  against Fenzo's {theirs[1_000]:,.0f} in memory", small.fill / theirs[1_000], "x")
    yield Figure("  in churn", small.churn, "tasks/s")
    yield Figure("  peak memory", small.peak_mib, "MiB")
    others = (
        ("100,000 hosts", large, "everyday work", ours, 0.5),
        ("unlike requests", varied, "plain tasks", simple, 0.5),
        ("guarantees", guaranteed, "everyday work", ours, None),
    )
    for name, other, work, usual, share in others:
        yield Figure(f"{name}: filling at {other.fill:,.0f}, against {work}", other.fill / usual.fill, "x", share)
        yield Figure(f"  in churn at {other.churn:,.0f}", other.churn / usual.churn, "x", share)
        yield Figure("  peak memory", other.peak_mib, "MiB", at_most=2_048)
    takeover = Settings.takeover_seconds
    yield Figure("130,000 hosts, 2,000,000 tasks: longest pause", largest.longest_pause, "s", at_most=takeover)
    yield Figure("  peak memory", largest.peak_mib, "MiB")

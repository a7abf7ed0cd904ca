"""What tenants cost: the rates through 100, one's wait during another's flood, 1,000 idle ones, and questions."""

import gc
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

from allotd.broker import Broker
from benchmarks import workload
from benchmarks.figures import Figure
from benchmarks.live_pool import LivePool, live_pool
from benchmarks.workload import GROUPS, Workload

_RUNS = 3
_WARM_UP_TASKS = 2_000
# librdkafka sends each topic's records in a request of its own. With less, its requests would be what is measured.
_LINGER_MS = 50
_FLOOD_TASKS = 1_200_000
_IDLE_TENANTS = 1_000
_IDLE_SECONDS = 20
_QUESTIONS = 3
_LOOK_EVERY = 100  # of the quiet tenant's submissions, to see whether the flood is over


class Rates(NamedTuple):
    fill: float
    churn: float


def rates(brokers: str, load: Workload, *, through_tenants: bool) -> Rates:
    with live_pool(brokers, linger_ms=_LINGER_MS) as pool:
        pool.run(load.hosts + load.quotas)
        if through_tenants:
            tenants = [f"g{number}" for number in range(GROUPS)]
            pool.add_tenants(tenants)
            pool.go_through(tenants)
        _, trial = pool.run([message | {"id": f"u{message['id']}"} for message in load.fill[:_WARM_UP_TASKS]])
        pool.run([workload.finish(id) for id in trial])
        filling, running = pool.run(load.fill)
        churning, _ = pool.run(workload.churn(load, running))
    return Rates(filling, churning)


def waits_in_a_flood(brokers: str, load: Workload, flood_tasks: int) -> tuple[float, float]:
    """A quiet tenant's median and p99, for as long as the pool reads another's tasks, of which most must wait."""
    with live_pool(brokers) as pool:
        pool.run(load.hosts + load.quotas)
        pool.add_tenants(["g0", "g1"])
        pool.go_through(["g0"])
        pool.run([workload.submission("first", "g0", {"cpu": 1})])
        answers = TopicPartition(pool.topic("g1", "events"), 0)
        watcher = Consumer({"bootstrap.servers": brokers, "group.id": "unused"})
        watcher.get_watermark_offsets(answers)  # it connects now, and not while waits are timed
        _flood(brokers, pool.topic("g1", "tasks"), load, flood_tasks)
        is_over = False

        def goes_on(sent: int) -> bool:
            nonlocal is_over
            if sent and sent % _LOOK_EVERY == 0 and not is_over:
                is_over = watcher.get_watermark_offsets(answers)[1] >= flood_tasks
            return not is_over

        try:
            return pool.waits(groups=1, goes_on=goes_on)
        finally:
            watcher.close()


def _flood(brokers: str, topic: str, load: Workload, count: int) -> None:
    """In one transaction, so that all of it is there at once, and sending it takes nothing from the worker."""
    producer = Producer({"bootstrap.servers": brokers, "transactional.id": topic, "queue.buffering.max.messages": 0})
    producer.init_transactions()
    producer.begin_transaction()
    for number in range(count):
        resources = load.fill[number % len(load.fill)]["resources"]
        producer.produce(topic, json.dumps(workload.submission(f"f{number}", "g1", resources)))
    producer.commit_transaction()


def idle_cost(brokers: str, tenants: int, seconds: float) -> tuple[float, float]:
    """The MiB, and the percent of a core, that so many idle tenants add."""
    with live_pool(brokers) as pool:
        pool.run([{"type": "policy.set"}])
        memory_before, cpu_before = _idle(pool, seconds)
        pool.add_tenants([f"t{number}" for number in range(tenants)])
        memory, cpu = _idle(pool, seconds)
    return memory - memory_before, cpu - cpu_before


def _idle(pool: LivePool, seconds: float) -> tuple[float, float]:
    time.sleep(seconds / 2)  # for it to settle
    worker = pool.worker
    percent = worker.cpu_percent(seconds)
    return worker.memory_info().rss / 2**20, percent


class QuestionCost(NamedTuple):
    """Processor seconds for one `allotd status`."""

    command: float
    worker: float  # with its copy
    from_the_journal: float  # the command's, if it rebuilds the pool instead


def question_costs(brokers: str, load: Workload) -> tuple[QuestionCost, QuestionCost]:
    """On an empty pool, and on one that has been filled and churned."""
    with live_pool(brokers) as pool:
        pool.run([{"type": "policy.set"}])
        empty = _question_cost(pool)
        pool.run(load.hosts + load.quotas)
        _, running = pool.run(load.fill)
        pool.run(workload.churn(load, running))
        return empty, _question_cost(pool)


def _question_cost(pool: LivePool) -> QuestionCost:
    def seconds_of(process: psutil.Process) -> float:
        times = process.cpu_times()
        return float(times.user + times.system + times.children_user + times.children_system)

    def ask(*flags: str) -> tuple[float, float]:
        processes = psutil.Process(), pool.worker
        before = list(map(seconds_of, processes))
        command = [sys.executable, "-m", "allotd", "status", *pool.flags, *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return seconds_of(processes[0]) - before[0], seconds_of(processes[1]) - before[1]

    from_the_journal, _ = ask("--at", str(time.time()))
    command, worker = map(statistics.median, zip(*(ask() for _ in range(_QUESTIONS)), strict=True))
    return QuestionCost(command, worker, from_the_journal)


def measure() -> Iterator[Figure]:
    load = workload.everyday(workload.generate(10_000))
    gc.disable()  # its pauses here would count as the worker's
    with Broker(quick=False) as broker:
        rates(broker.address, load, through_tenants=True)  # a new broker is slow until its JIT has run
        pairs = [[rates(broker.address, load, through_tenants=each) for each in (False, True)] for _ in range(_RUNS)]
        median, p99 = waits_in_a_flood(broker.address, load, _FLOOD_TASKS)
        questions = question_costs(broker.address, load)
        memory, cpu = idle_cost(broker.address, _IDLE_TENANTS, _IDLE_SECONDS)
    gc.enable()
    for name, field in ((f"everyday work through {GROUPS} tenants: filling", "fill"), ("in churn", "churn")):
        own, theirs = (statistics.median(getattr(each, field) for each in runs) for runs in zip(*pairs, strict=True))
        yield Figure(name, theirs, "tasks/s")
        yield Figure(f"  against {own:,.0f} through the pool's own topic", theirs / own, "x", at_least=0.8)
    yield Figure(f"a tenant's median wait while another sends {_FLOOD_TASKS:,} tasks", median, "ms")
    yield Figure("  p99", p99, "ms", at_most=250)
    yield Figure(f"{_IDLE_TENANTS:,} idle tenants: more memory", memory, "MiB", at_most=100)
    yield Figure("  more cpu", cpu, "% core", at_most=5)
    for size, cost in zip(("an empty", "a full"), questions, strict=True):
        yield Figure(f"`allotd status` on {size} pool: the command's cpu", cost.command, "s")
        yield Figure("  the worker's", cost.worker, "s")
        yield Figure("  both, against the journal's way", (cost.command + cost.worker) / cost.from_the_journal, "x")

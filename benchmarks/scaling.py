"""How the engine's cost grows with the number of groups, of waiting tasks and of hosts."""

import random
import statistics
from collections.abc import Iterator

from benchmarks import workload
from benchmarks.figures import Figure
from benchmarks.in_process import Bench
from benchmarks.workload import finish, submission

_SAMPLES = 300


def backlog_rate(groups: list[str]) -> float:
    """Every task waits before there are hosts, so that each placement has all the groups to rank."""
    standard, draw = workload.generate(10_000), random.Random(1)
    bench = Bench([message | {"group": draw.choice(groups)} for message in standard.fill])
    return bench.rate(standard.hosts, size=len(standard.hosts))


def freeing_one(waiting: int) -> float:
    """The seconds of a round that finishes one task, in groups that are at their ceilings."""
    draw = random.Random(2)
    requests = [workload.request(draw) for _ in range(500)]
    ceilings = [{"type": "quota.set", "group": "*", "max": {"cpu": 200}}, {"type": "policy.set", "max_waiting": 10**7}]
    bench = Bench(workload.fleet(1_000, draw) + ceilings)
    pool, submitted = bench.engine.pool, 0

    def submit(count: int) -> None:
        nonlocal submitted
        groups = (f"g{number % workload.GROUPS}" for number in range(submitted, submitted + count))
        bench.feed([submission(f"t{n}", group, draw.choice(requests)) for n, group in enumerate(groups, submitted)])
        submitted += count

    while len(pool.waiting) < waiting:
        submit(min(max(waiting - len(pool.waiting), 100), 50_000))
    running = [task.id for task in pool.tasks.values() if task.running]
    return statistics.median(bench.feed([finish(id)]) for id in draw.sample(running, _SAMPLES))


def placing_one(hosts: int) -> float:
    """The seconds of a round that places one task of a known shape, in a pool that is a tenth full."""
    standard = workload.generate(hosts)
    bench = Bench(standard.hosts + standard.quotas + standard.fill[: len(standard.fill) // 8])
    known = standard.fill[0]
    return statistics.median(bench.feed([known | {"id": f"one{number}"}]) for number in range(_SAMPLES))


def longest_round_of_a_release(dependants: int) -> float:
    """In seconds, after the task for which all the others wait has finished. Few of them find room."""
    bench = Bench([*workload.fleet(100, random.Random(3)), submission("first", "g0", {"cpu": 1})])
    tasks = (submission(f"t{n}", f"g{n % workload.GROUPS}", {"cpu": 1}) for n in range(dependants))
    bench.feed([task | {"after": ["first"]} for task in tasks])
    bench.longest_round = 0.0
    bench.feed([finish("first")])
    return bench.longest_round


def measure() -> Iterator[Figure]:
    one = backlog_rate(["team"])
    tree = backlog_rate([f"a{a}/b{b}/c{c}" for a in range(10) for b in range(10) for c in range(10)])
    yield Figure("engine: placing one group's backlog, hosts' arrival included", one, "tasks/s")
    yield Figure("  1,000 groups in three levels, against that", tree / one, "x", at_least=0.5)
    few = freeing_one(1_000)
    yield Figure("engine: a round that frees one task, 1,000 waiting", few * 1e6, "µs")
    yield Figure("  1,000,000 waiting, against that", freeing_one(1_000_000) / few, "x", at_most=3)
    small = placing_one(1_000)
    yield Figure("engine: a round that places one task, 1,000 hosts", small * 1e6, "µs")
    yield Figure("  100,000 hosts, against that", placing_one(100_000) / small, "x", at_most=2)
    some = longest_round_of_a_release(20_000)
    yield Figure("engine: the longest round that releases 20,000 dependants", some * 1e3, "ms")
    yield Figure("  200,000 dependants, against that", longest_round_of_a_release(200_000) / some, "x", at_most=4)

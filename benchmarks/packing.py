"""`pack` beside best fit on generated workloads, and what scoring GPUs costs in speed.

    python -m benchmarks.packing [--seeds N]

The engine runs in memory. Exit status 1 if `pack` keeps less busy than best fit, or fills GPUs too slowly.
"""

import argparse
import random
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from allotd.engine.engine import Engine
from allotd.engine.rounds import Batch
from allotd.messages.commands import (
    Amounts,
    Command,
    FinishTask,
    Machine,
    Match,
    Request,
    SetHost,
    SetPolicy,
    SubmitTask,
    Terms,
    UpdateHost,
)
from allotd.state.pool import Pool
from benchmarks.figures import Figure, show
from benchmarks.in_process import ROUND_MESSAGES, Bench
from benchmarks.workload import FILL, generate

BEST_FIT = (("free_gpus", 0), ("scarcity", 0), ("stranded", 0))
PACK = ()


def amounts(cpu: float, gib: float, gpu: float = 0, **others: int) -> Amounts:
    given = {"cpu": round(cpu * 1000), "memory": int(gib * 2**30), "gpu": round(gpu * 1000), **others}
    return tuple(sorted((name, amount) for name, amount in given.items() if amount))


# A machine is listed as often as it is common.
GPU_FLEET = [
    *[Machine(amounts(96, 384, 8), (("model", "large"),))] * 9,
    *[Machine(amounts(104, 512, 2), (("model", "small"),))] * 6,
    *[Machine(amounts(16, 128, 2), (("model", "old"),))] * 2,
    *[Machine(amounts(48, 256, 4), (("model", "fast"),))] * 2,
]
PLAIN_FLEET = [
    Machine(amounts(cpu, gib, disk=tib << 40, network=gbit * 10**6))
    for cpu, gib, tib, gbit in ((32, 128, 1, 10), (64, 256, 2, 25), (96, 768, 4, 25), (128, 512, 4, 50))
]


def gpu_mix(draw: random.Random, shares: float, several: float = 0.01, tied: float = 0) -> list[Request]:
    """The arguments are the chances that a GPU task takes part of one, takes several, and is tied to a model."""
    sizes = [draw.randint(10, 85) / 100 for _ in range(10)]
    mix = [Request(amounts(cpu, cpu * draw.randint(2, 5))) for cpu in draw.choices([4, 8, 16, 32], k=20)]
    for index in range(130):
        kind = index / 130
        gpu = draw.choice([2, 4, 8, 8]) if kind < several else draw.choice(sizes) if kind < several + shares else 1
        cpu = draw.randint(3, 14) if gpu < 1 else gpu * draw.randint(4, 18 if gpu == 1 else 11)
        models = (draw.choice(["small", "small", "large", "old", "fast"]),)
        require = (Match("model", models),) if gpu <= 1 and draw.random() < tied else ()
        mix.append(Request(amounts(cpu, cpu * draw.randint(2, 4), gpu), require))
    return mix


def plain_mix(draw: random.Random, cpus: Sequence[float], least_gib: float, most_gib: float) -> list[Request]:
    """Memory is given per cpu."""
    return [
        Request(amounts(cpu, cpu * draw.uniform(least_gib, most_gib), disk=draw.randint(1, 40) << 30, network=10**5))
        for cpu in draw.choices(cpus, k=500)
    ]


def registrations(fleet: Sequence[Machine], hosts: int) -> list[SetHost]:
    return [SetHost(f"h{n}", fleet[n % len(fleet)], UpdateHost(f"h{n}")) for n in range(hosts)]


class Run:
    """A pool and its engine."""

    def __init__(self, fleet: Sequence[Machine], hosts: int, weights: Amounts) -> None:
        self.pool = Pool()
        self._engine = Engine(self.pool)
        self.round([SetPolicy(weights=weights), *registrations(fleet, hosts)])

    def round(self, commands: Sequence[Command]) -> None:
        batch, now = Batch("", None, [0] * len(commands), [*commands]), self.pool.time + 1
        self._engine.run_round([batch], now)
        while self._engine.busy:
            self._engine.run_round([], now)

    def holds(self, mix: Sequence[Request]) -> float:
        """How many tasks of a mix would use up the resource that runs out first."""
        asked = defaultdict[str, int](int)
        for name, amount in (each for request in mix for each in request.resources):
            asked[name] += amount
        return len(mix) * min(self.pool.hosts.totals[name] / amount for name, amount in asked.items())

    def busy(self, resource: str) -> float:
        hosts = self.pool.hosts
        return 1 - int(hosts.free(resource).sum()) / hosts.totals[resource]


class Workload(NamedTuple):
    name: str
    fleet: list[Machine]
    mixes: tuple[list[Request], list[Request]]  # before and after halfway
    resources: tuple[str, ...]  # what is to be kept busy


def workloads(seed: int) -> Iterator[Workload]:
    draw = random.Random(seed)
    small, large = [0.5, 1, 1, 2, 2, 4, 4, 8, 16], [1, 2, 4, 4, 8, 8, 16, 32]
    for name, mixes in {
        "whole GPUs, then shares": (gpu_mix(draw, 0.2), gpu_mix(draw, 0.8)),
        "shares, then several GPUs": (gpu_mix(draw, 0.8), gpu_mix(draw, 0.3, several=0.1)),
        "any model, then a third tied": (gpu_mix(draw, 0.4), gpu_mix(draw, 0.4, tied=0.33)),
    }.items():
        yield Workload(name, GPU_FLEET, mixes, ("gpu",))
    for name, mixes in {
        "small, then large": (plain_mix(draw, small, 1, 7), plain_mix(draw, large, 1, 10)),
        "cpu first, then memory first": (plain_mix(draw, large, 1, 6), plain_mix(draw, large, 2, 12)),
    }.items():
        yield Workload(name, PLAIN_FLEET, mixes, ("cpu", "memory"))


def churn(
    work: Workload, weights: Amounts, load: float, seed: int, hosts: int = 100, tasks: int = 16_000
) -> list[float]:
    """The mean share of each resource that is busy, once the pool has filled. A task that does not fit fails."""
    draw, run = random.Random(seed), Run(work.fleet, hosts, weights)
    ending = defaultdict[int, list[Command]](list)
    lifetimes = [load * run.holds(mix) for mix in work.mixes]
    busy = []
    for now in range(tasks):
        half, id = 2 * now // tasks, f"t{now}"
        end = now + 1 + int(draw.expovariate(1 / lifetimes[half]))
        run.round([*ending.pop(now, []), SubmitTask(id, "g", draw.choice(work.mixes[half]), Terms(timeout=0))])
        if id in run.pool.tasks:
            ending[end].append(FinishTask(id))
        if now >= tasks // 5 and now % 10 == 0:
            busy.append([run.busy(resource) for resource in work.resources])
    return [statistics.fmean(column) for column in zip(*busy, strict=True)]


def fill(work: Workload, weights: Amounts, seed: int, hosts: int = 300) -> list[float]:
    """The share of each resource that is busy after 130% of the pool was offered, one task at a time."""
    run, mix = Run(work.fleet, hosts, weights), work.mixes[1]
    for n, request in enumerate(random.Random(seed).choices(mix, k=int(1.3 * run.holds(mix)))):
        run.round([SubmitTask(f"t{n}", "g", request, Terms(timeout=0))])
    return [run.busy(resource) for resource in work.resources]


def tightness(seeds: int = 2) -> Iterator[Figure]:
    """By how many points more of a resource is busy under `pack` than under best fit."""
    for alike in zip(*map(workloads, range(seeds)), strict=True):
        for case, load in (("no task ends", 0), ("load 95%", 0.95), ("load 120%", 1.2)):
            pack, best_fit = (
                [churn(w, weights, load, seed) if load else fill(w, weights, seed) for seed, w in enumerate(alike)]
                for weights in (PACK, BEST_FIT)
            )
            for index, resource in enumerate(alike[0].resources):
                ours, theirs = (100 * statistics.fmean(run[index] for run in runs) for runs in (pack, best_fit))
                name = f"{alike[0].name}, {case}: {resource} over best fit's {theirs:.1f}%"
                yield Figure(name, ours - theirs, "points", at_least=0)


def gpu_rate(hosts: int = 10_000) -> Iterator[Figure]:
    """Filling a pool of GPUs, beside filling as many hosts with the standard workload."""
    standard = generate(hosts)
    plain = Bench([*standard.hosts, *standard.quotas]).rate(standard.fill)
    draw, bench = random.Random(0), Bench()
    mix = gpu_mix(draw, 0.45)
    bench.round([*registrations(GPU_FLEET, hosts)])
    requests = draw.choices(mix, k=int(FILL * Run(GPU_FLEET, hosts, PACK).holds(mix)))
    tasks = [SubmitTask(f"t{n}", "g", request, Terms(timeout=0)) for n, request in enumerate(requests)]
    seconds = sum(bench.round([*tasks[n : n + ROUND_MESSAGES]]) for n in range(0, len(tasks), ROUND_MESSAGES))
    yield Figure(f"filling {hosts:,} hosts with GPU tasks", bench.placed / seconds, "tasks/s")
    yield Figure("  against the standard workload", bench.placed / seconds / plain, "x", at_least=0.25)


def measure(seeds: int = 2) -> Iterator[Figure]:
    yield from tightness(seeds)
    yield from gpu_rate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=2)
    sys.exit(0 if show(measure(parser.parse_args().seeds)) else 1)

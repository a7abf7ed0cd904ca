"""Each feature through each interface, in a small pool and in one with 1,000,000 live and 1,000,000 ended tasks."""

import contextlib
import math
import statistics
import sys
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from typing import NamedTuple

import psutil

from allotd.broker import Broker
from benchmarks.figures import Figure
from benchmarks.interfaces.pools import Pool, open_pool
from benchmarks.interfaces.rows import ABOUT_ALL, ABOUT_ONE, Row

SMALL, LARGE = 1_000, 1_000_000
AIM = 2  # of a row about one piece of work: the large pool's time, in times the small one's
_RUNS = 3  # of a row about one piece of work; the others run once
_ENOUGH_SECONDS = 2  # of a row's runs in both pools, after which it is not run again


class Timing(NamedTuple):
    """In seconds, which are NaN if the row failed."""

    name: str
    small: float
    large: float
    is_about_one: bool

    def as_figure(self) -> Figure:
        name = f"{self.name:50}{in_words(self.small):>11}{in_words(self.large):>11}"
        if math.isnan(self.large):
            return Figure(name, 1, "failure", at_most=0)
        return Figure(name, self.large / max(self.small, 1e-3), "x", at_most=AIM if self.is_about_one else None)


def measure() -> Iterator[Figure]:
    return (timing.as_figure() for timing in timings())


def timings(
    brokers: str | None = None,
    size: int = LARGE,
    words: list[str] | None = None,
    keep: str | None = None,
    in_cpu: bool = False,
) -> Iterator[Timing]:
    """The work is drawn anew each time, unless the pools are kept."""
    seed = keep or uuid.uuid4().hex[:8]
    print(f"the seed is {seed}", file=sys.stderr)
    clock = _cpu_seconds if in_cpu else lambda _: time.perf_counter()
    with contextlib.ExitStack() as stack:
        address = brokers or stack.enter_context(Broker(quick=False)).address
        pools = [stack.enter_context(open_pool(address, each, seed, keep=bool(keep))) for each in (SMALL, size)]
        for row in (*ABOUT_ONE, *ABOUT_ALL):
            if not words or any(word.lower() in row.name.lower() for word in words):
                is_about_one = row in ABOUT_ONE
                small, large = _medians(row, pools, clock, _RUNS if is_about_one else 1)
                yield Timing(row.name, small, large, is_about_one)


def in_words(seconds: float) -> str:
    if math.isnan(seconds):
        return "failed"
    return f"{1000 * seconds:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _medians(row: Row, pools: list[Pool], clock: Callable[[Pool], float], most_runs: int) -> list[float]:
    """The pools take turns, so that both see the machine at the same speed. One row's failure does not end the rest."""
    runs: list[list[float]] = []
    try:
        while len(runs) < most_runs and sum(map(sum, runs)) < _ENOUGH_SECONDS:
            runs.append([_time(row, pool, clock) for pool in pools])
    except Exception:
        traceback.print_exc()
        return [math.nan for _ in pools]
    return [statistics.median(seconds) for seconds in zip(*runs, strict=True)]


def _time(row: Row, pool: Pool, clock: Callable[[Pool], float]) -> float:
    row.prepare(pool)
    began = clock(pool)
    row.run(pool)
    return clock(pool) - began


def _cpu_seconds(pool: Pool) -> float:
    """Of this process, the pool's worker and its agent, each with its children that have ended."""
    servers = [each.process.pid for each in (*pool.scratch.workers, *pool.agents) if each.running]
    return sum(sum(psutil.Process(pid).cpu_times()[:4]) for pid in (None, *servers))

"""Start-up follows the live state, not the pool's age: python -m benchmarks.startup [--ended N] [--brokers B]

One pool is worked until so many tasks have ended, then until twice as many have, with the same tasks running. Each
time its worker is stopped straight after the load, and started again until it has answered a submission.
"""

import argparse
import asyncio
import contextlib
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from allotd.broker import Broker
from allotd.cli.change.delivery import Delivery
from allotd.runtime.kafka.log import open_log
from allotd.testing import ScratchPool
from benchmarks import workload
from benchmarks.figures import Figure, peak_mib, show
from benchmarks.workload import Message

HOSTS = 2_000
STARTS = 3
_WAVE = 10_000
_SMALL = {"cpu": 0.01}


def measure(brokers: str | None = None, ended: int = 1_000_000) -> Iterator[Figure]:
    with contextlib.ExitStack() as stack:
        address = brokers or stack.enter_context(Broker(quick=False)).address
        logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pool = stack.enter_context(ScratchPool(address, logs))
        (seconds, mebibytes), (later_seconds, later_mebibytes) = asyncio.run(_age(pool, ended))
    yield Figure(f"start-up after {ended:,} ended tasks", seconds, "s")
    yield Figure(f"start-up after {2 * ended:,}, against that", later_seconds / seconds, "x", at_most=1.5)
    yield Figure(f"memory at start-up after {ended:,} ended tasks", mebibytes, "MiB")
    yield Figure(f"memory at start-up after {2 * ended:,}, against that", later_mebibytes / mebibytes, "x", at_most=1.2)


async def _age(pool: ScratchPool, ended: int) -> list[tuple[float, float]]:
    live, results = workload.generate(HOSTS), []
    for stage in range(2):
        worker = pool.start_worker()
        setup = [*live.hosts, *live.quotas, *live.fill] if stage == 0 else []
        await _answer(pool, itertools.chain(setup, _passing(f"p{stage}-", ended)), f"aged{stage}")
        worker.stop()
        starts = [await _start(pool, f"probe{stage}-{number}") for number in range(STARTS)]
        seconds, mebibytes = zip(*starts, strict=True)
        results.append((statistics.median(seconds), statistics.median(mebibytes)))
    return results


def _passing(prefix: str, count: int) -> Iterator[Message]:
    """Tasks that are submitted and, a wave later, cancelled: running or not, they end."""
    for start in range(0, count, _WAVE):
        ids = [f"{prefix}{number}" for number in range(start, min(count, start + _WAVE))]
        yield from (workload.submission(id, "g0", _SMALL) for id in ids)
        yield from ({"type": "task.cancel", "id": id} for id in ids)


async def _start(pool: ScratchPool, probe: str) -> tuple[float, float]:
    started = time.perf_counter()
    worker = pool.start_worker(wait=False)
    await _answer(pool, [], probe)
    seconds = time.perf_counter() - started
    peak = peak_mib(worker.process.pid)
    worker.stop()
    return seconds, peak


async def _answer(pool: ScratchPool, messages: Iterable[Message], probe: str) -> None:
    """Send messages and then a probe, and wait for its answer."""
    connection = pool.connection
    async with open_log(connection) as log:
        reader = await log.reader("events", {0: (await log.ends(["events"]))["events", 0]})
        try:
            everything = itertools.chain(messages, [workload.submission(probe, "g0", _SMALL)])
            await Delivery().send(connection, map(msgspec.json.encode, everything))
            wanted = msgspec.json.encode(probe)
            while not any(wanted in (value or b"") for read in await reader.read(1) for value in read.values):
                assert pool.workers[-1].running, pool.workers[-1].output()
        finally:
            await reader.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ended", type=int, default=1_000_000)
    parser.add_argument("--brokers", help="absent, a broker is started")
    options = parser.parse_args()
    sys.exit(0 if show(measure(options.brokers, options.ended)) else 1)

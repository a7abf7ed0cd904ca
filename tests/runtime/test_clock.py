"""Round time, when a machine's clock is wrong. In virtual time."""

import asyncio
import bisect

import pytest
import structlog

from allotd.runtime.log.memory import MemoryLog
from tests.runtime.messages import host, ids, task
from tests.runtime.sites import ALL_TOPICS, until
from tests.runtime.virtual import virtually

HOUR = 3600


def true_time():
    return 1_800_000_000 + asyncio.get_running_loop().time()


class Machine:
    error = 0

    def clock(self):
        return true_time() + self.error


class StampingLog(MemoryLog):
    """Its broker has the true time, and stamps each commit with it, as Kafka does."""

    def __init__(self, broker):
        super().__init__(broker)
        self.stamps = []

    async def travel(self, step):
        if step == "committed":
            self.stamps.append((self.broker.partitions("journal")[0].end, true_time()))
        await super().travel(step)

    async def broker_time(self, position):
        return self.stamps[bisect.bisect_right(self.stamps, position, key=lambda stamp: stamp[0])][1]


async def start(site, machine):
    if not isinstance(site.log, StampingLog):
        site.log = StampingLog(site.broker)
        await site.log.create(ALL_TOPICS)
    running = site.start(clock=machine.clock)
    await until(lambda: running.status.role == "leader")
    return running


async def seconds_until(site, kind, started):
    while not ids(await site.events(), kind):
        await asyncio.sleep(0.1)
    return true_time() - started


@pytest.mark.parametrize("error", [HOUR, -HOUR])
@pytest.mark.parametrize("lasts", [2, HOUR])
@pytest.mark.parametrize("restart", [False, True])
@virtually
async def test_leases_and_timeouts_keep_true_time_through_a_jump(site, error, lasts, restart):
    running = await start(site, machine := Machine())
    started = true_time()
    await site.send("hosts", [host("h", 1, lease=50)])
    await site.send("tasks", [task("runs"), task("waits", 2, timeout=100)])
    await asyncio.sleep(5)
    with structlog.testing.capture_logs() as logs:
        machine.error = error
        asyncio.get_running_loop().call_later(lasts, setattr, machine, "error", 0)
        await site.send("tasks", [task("during", 2)])
        await asyncio.sleep(1)
        if restart:
            await running.stop()
            await start(site, machine)
    assert [entry["seconds"] for entry in logs if "clock jumped" in entry["event"]] == [pytest.approx(error, abs=1)]
    assert await seconds_until(site, "task.evicted", started) == pytest.approx(50, abs=2)
    assert await seconds_until(site, "task.failed", started) == pytest.approx(100, abs=2)


@virtually
async def test_a_pool_whose_time_is_ahead_goes_on_counting(site):
    (machine := Machine()).error = HOUR
    running = await start(site, machine)
    await site.send("tasks", [task("first")])
    await site.wait_for("task.pending")
    await running.stop()
    await start(site, Machine())
    started = true_time()
    await site.send("hosts", [host("h", 1, lease=50)])
    assert await seconds_until(site, "task.evicted", started) == pytest.approx(50, abs=1)


@virtually
async def test_a_clock_that_is_put_right_is_followed_once_the_broker_agrees(site):
    (machine := Machine()).error = -HOUR
    await start(site, machine)
    await asyncio.sleep(5)
    machine.error = 0
    await asyncio.sleep(40)
    await site.send("tasks", [task("t")])
    assert (await site.wait_for("task.pending"))["time"] == pytest.approx(true_time(), abs=1)


@pytest.mark.parametrize("error", [0, HOUR])
@virtually
async def test_time_with_no_leader_counts_even_if_the_brokers_clock_was_always_behind(site, error):
    (machine := Machine()).error = error
    await (await start(site, machine)).stop()
    await asyncio.sleep(500)
    await start(site, machine)
    await site.send("tasks", [task("t")])
    assert (await site.wait_for("task.pending"))["time"] == pytest.approx(machine.clock(), abs=1)

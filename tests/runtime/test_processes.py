"""`allotd run` as a process on real Kafka: signals, memory, and brokers that are set up otherwise or go away."""

import asyncio
import itertools
import json
import re
import signal
from collections import Counter
from datetime import datetime
from pathlib import Path

from allotd.broker import Broker
from allotd.testing import ScratchPool
from tests.runtime.messages import finish, host, ids, task, tasks
from tests.runtime.sites import kafka_site_of, until


async def start(pool, *flags):
    return await asyncio.to_thread(pool.start_worker, *flags)


def said(worker):
    """What it has logged. Every line must be JSON."""
    return [json.loads(line) for line in worker.output().splitlines()]


def has_said(worker, event):
    return any(line["event"] == event for line in said(worker))


class Load:
    """Submits tasks without a pause, and finishes those that are assigned."""

    def __init__(self, site):
        self.site, self.submitted, self.finished = site, [], set()
        self.stopping = False
        self.task = asyncio.create_task(self._run())

    async def _run(self):
        await self.site.send("hosts", [host("h", 100)])
        for number in itertools.count():
            batch = [] if self.stopping else tasks(50, f"t{number}-")
            self.submitted += [message["id"] for message in batch]
            done = [id for id in ids(await self.site.events(), "task.assigned") if id not in self.finished]
            self.finished.update(done)
            await self.site.send("tasks", [*map(finish, done), *batch])
            if len(ids(await self.site.events(), "task.released")) == len(self.submitted):
                return
            await asyncio.sleep(0.02)

    async def goes_on(self):
        enough = len(self.finished) + 300
        await until(lambda: len(self.finished) > enough)

    async def check(self):
        self.stopping = True
        await asyncio.wait_for(self.task, 90)
        events = await self.site.events()
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
        for kind in ("task.assigned", "task.released"):
            assert Counter(ids(events, kind)) == Counter(self.submitted)
        assert not ids(events, "message.rejected")
        steps = ({"task.assigned": 1, "task.released": -1}.get(event["type"], 0) for event in events)
        assert max(itertools.accumulate(steps)) <= 100


async def test_a_restart_and_a_kill_under_load_lose_and_repeat_nothing(kafka, allotd_idle_pool):
    worker = await start(allotd_idle_pool)
    load = Load(kafka)
    for number in (signal.SIGTERM, signal.SIGKILL):
        await load.goes_on()
        worker.process.send_signal(number)
        status = await asyncio.to_thread(worker.process.wait, 30)
        assert (status, has_said(worker, "resigned")) == ((0, True) if number == signal.SIGTERM else (-9, False))
        worker = await start(allotd_idle_pool)
    await load.goes_on()
    await load.check()


async def test_a_standby_takes_over_from_a_paused_leader_which_then_follows_it_and_takes_over_in_turn(
    kafka, allotd_idle_pool
):
    first = await start(allotd_idle_pool, "--takeover", "3s")
    load = Load(kafka)
    second = await start(allotd_idle_pool, "--takeover", "3s")
    await load.goes_on()
    assert has_said(second, "standing by") and not has_said(second, "leading")

    first.process.send_signal(signal.SIGSTOP)
    await until(lambda: has_said(second, "leading"))
    await load.goes_on()
    first.process.send_signal(signal.SIGCONT)
    await until(lambda: has_said(first, "standing by"))
    await load.goes_on()

    second.process.kill()
    await load.goes_on()
    await load.check()
    assert [line["event"] for line in said(first)].count("leading") == 2


def peak_bytes(worker):
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.process.pid}/status").read_text())[1])


async def test_memory_stays_flat_behind_a_backlog_that_compresses_to_nothing(kafka, allotd_idle_pool):
    worker = await start(allotd_idle_pool)
    await kafka.send("tasks", [task("first")])
    await kafka.wait_for("task.pending")
    before = peak_bytes(worker)

    worker.process.send_signal(signal.SIGSTOP)
    padded = json.dumps(finish("unknown")).encode() + b" " * 100_000
    await kafka.send("tasks", [*[padded] * 8_000, task("last")], **{"compression.type": "zstd", "linger.ms": 100})
    worker.process.send_signal(signal.SIGCONT)
    await kafka.wait_for("task.pending", id="last")
    assert len(ids(await kafka.events(), "message.rejected")) == 8_000
    assert peak_bytes(worker) - before < 8_000 * len(padded) / 5


async def test_on_a_broker_that_creates_topics_by_itself_and_goes_away(tmp_path):
    usual = {"auto.create.topics.enable": "true", "group.initial.rebalance.delay.ms": "3000"}
    with Broker(properties=usual) as broker, ScratchPool(broker.address, tmp_path) as pool:
        async with kafka_site_of(pool) as site:
            await site.send("hosts", [host("h", 1)])  # this makes the topic, before any worker has
            worker = await start(pool)
            await site.log.check_settings()
            await site.send("tasks", [task("a")])
            await site.wait_for("task.assigned", id="a")

            await site.send("hosts", [host("h", 1, lease=6), {"type": "host.sync", "id": "h"}])
            await site.wait_for("host.tasks")
            await asyncio.to_thread(broker.stop)
            await until(lambda: has_said(worker, "starting over from the journal"))
            await asyncio.sleep(4)  # with the broker's start, longer than the lease
            assert (worker.get("/healthz")[0], worker.get("/readyz")[0]) == (200, 503)
            await asyncio.to_thread(broker.start)
            await asyncio.to_thread(worker.wait_until_ready)
            lost = await site.wait_for("task.evicted", reason="HOST_LOST")
            back = [line["timestamp"] for line in said(worker) if line["event"] == "leading"][-1]
            assert lost["time"] > datetime.fromisoformat(back).timestamp() + 1, "the outage counted against the lease"

            await site.delete("journal")
            assert await asyncio.to_thread(worker.process.wait, 60) == 2
            assert pool.topic("journal") in worker.output().splitlines()[-1]
            assert await site.log.missing() == ["journal"]

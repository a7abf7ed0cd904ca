"""HTTP reads only what is committed, takes a bounded share of time, and sways no decision."""

import asyncio
import time

import pytest

from allotd.runtime import pool_reader as reading
from allotd.runtime.pool_reader import PoolReader, UnavailableError
from allotd.runtime.status import Status
from allotd.state.pool import Pool
from tests.replay.histories import HOSTS, QUOTAS, churn, verify
from tests.runtime.messages import host, task
from tests.runtime.sites import until


async def test_a_read_waits_for_the_commit_even_if_the_next_round_follows_at_once():
    status = Status(pool=Pool(), committed=False)
    read = asyncio.create_task(PoolReader(status).read(lambda pool: pool.round))
    status.pool.round = 1
    await asyncio.sleep(0.12)
    assert not read.done()
    status.pool.round, status.committed = 2, True
    status.on_commit[0](None, 0.0)
    status.pool.round, status.committed = 3, False
    assert await read == 2


async def test_a_read_that_throws_does_not_reach_the_round_loop():
    status = Status(pool=Pool(), committed=False)
    read = asyncio.create_task(PoolReader(status).read(lambda pool: 1 / 0))
    await asyncio.sleep(0.01)
    status.committed = True
    status.on_commit[0](None, 0.0)
    with pytest.raises(ZeroDivisionError):
        await read


async def test_after_a_costly_read_the_next_ones_wait_and_too_many_are_refused(monkeypatch):
    spent = iter([0.0, 1.0])
    monkeypatch.setattr(time, "thread_time", lambda: next(spent))
    reader = PoolReader(Status(pool=Pool()))
    await reader.read(lambda pool: None)
    waiting = [asyncio.create_task(reader.read(lambda pool: None)) for _ in range(reading._MOST_QUEUED)]
    assert not (await asyncio.wait(waiting, timeout=0.1))[0]
    with pytest.raises(UnavailableError, match="too many"):
        await reader.read(lambda pool: None)
    for read in waiting:
        read.cancel()


async def test_rounds_run_between_the_steps_of_a_long_reading_and_it_ends_if_the_pool_is_replaced(monkeypatch):
    def rounds_seen(pool):
        seen = []
        while len(set(seen)) < 3:
            seen.append(pool.round)
            yield
        return set(seen)

    monkeypatch.setattr(reading, "_SLICE_SECONDS", 0)
    status = Status(pool=Pool())
    reader = PoolReader(status)
    read = asyncio.create_task(reader.read_in_steps(rounds_seen))
    while not read.done():
        status.pool.round += 1
        await asyncio.sleep(0.01)
    assert len(await read) == 3

    read = asyncio.create_task(reader.read_in_steps(rounds_seen))
    await asyncio.sleep(0.01)
    status.pool = Pool()
    with pytest.raises(UnavailableError, match="loaded the pool again"):
        await read


async def test_with_no_pool_the_page_says_so_and_the_workers_own_metrics_go_on(worker):
    await worker.send(*HOSTS)
    assert (await worker.metrics())["allotd_hosts", "ready"] == len(HOSTS)
    await worker.running.kill()
    worker.status.pool = None
    response = await worker.client.get("/api/overview")
    assert (response.status, await response.text()) == (503, "the worker is loading the pool")
    metrics = await worker.metrics()
    assert metrics["allotd_leader",] == 0 and ("allotd_hosts", "ready") not in metrics


async def test_no_look_up_writes_to_the_live_pools_tables(worker):
    gang = [{"name": "n", "count": 5, "resources": {"cpu": 2}}]
    await worker.send(*(host(name, 4) for name in ("oak", "elm")), {"type": "policy.set", "spares": 1}, task("runs"))
    await worker.send(task("waits", 4), {"type": "job.submit", "id": "gang", "tasks": gang})
    room = worker.status.pool.room
    for table in (room.rows, room.devices, room.cells):
        table.setflags(write=False)
    found = [(await worker.json("/api/lookup", id=id))["work"] for id in ("runs", "waits", "gang")]
    assert found[0]["running"]["why"] and found[1]["waiting"]["hosts"]["blocked"]["spare"] == 1
    assert found[2]["waiting"]["hosts"]


async def test_a_history_verifies_although_all_its_work_was_looked_up_meanwhile(worker, monkeypatch):
    async def look_up_everything():
        while True:
            for id in [*worker.status.pool.tasks, *worker.status.pool.jobs]:
                looked_up.append(await worker.json("/api/lookup", id=id))
            await asyncio.sleep(0.001)

    monkeypatch.setattr(reading, "_LEADER_SHARE", 1)
    await worker.send(*HOSTS, *QUOTAS, {"type": "policy.set", "spares": 1, "hold_after": 0.1})
    await worker.send(task("never", 999), task("ever", 0, group="ml"))  # a slow look-up may miss all that is brief
    looked_up, looking = [], asyncio.create_task(look_up_everything())
    await until(lambda: looking.done() or {"running", "waiting"} <= {found["work"]["state"] for found in looked_up})
    await churn(worker.site, 5, 80, pace=0.02)
    assert not looking.done(), looking.exception()
    looking.cancel()
    await worker.running.stop()
    assert (await verify(worker.site)).verified

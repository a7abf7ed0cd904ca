"""The client, with a real broker and a real worker."""

import asyncio
import json
import math
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from allotd.broker import free_port
from allotd.client import (
    CannotRunError,
    Client,
    Connection,
    HostRemove,
    HostSet,
    HostUpdate,
    JobResize,
    JobSubmit,
    JobUpdate,
    NotPlacedError,
    Part,
    RejectedError,
    SyncClient,
    TaskAdopt,
    TaskSubmit,
    TaskUpdate,
    events,
    reader,
)
from allotd.client.decoding import read_event
from allotd.messages.wire import type_of


def on(host, id, cpu=1, **fields):
    return TaskSubmit(f"{host}-{id}", {"cpu": cpu}, require={"host": host}, **fields)


async def test_a_task_waits_is_placed_and_finishes(client, name):
    task = await client.submit(on(name, "t", meta={"image": "é"}))
    assert task.latest.reason == "NO_MATCHING_HOST"
    await client.apply(HostSet(name, {"cpu": 1}))
    placed = await task.placed()
    assert (placed.host, placed.meta) == (name, {"image": "é"})
    with pytest.raises(RejectedError, match="STALE_ATTEMPT"):
        await client.finish(task.id, attempt=2)
    assert await client.finish(task.id, result=[0])
    outcome = await task.outcome()
    assert (outcome.reason, outcome.result) == ("FINISHED", [0])
    assert not await client.finish(task.id)


async def test_a_job_is_placed_and_cancelled(client, name):
    await client.apply(HostSet(name, {"cpu": 2}))
    job = await client.submit(JobSubmit(name, [Part("n", {"cpu": 1}, count=2, require={"host": name})]))
    assert (await job.placed()).hosts == {"n": [name, name]}
    assert await client.cancel_job(name)
    assert isinstance(await job.outcome(), events.JobReleased)


async def test_an_adoption_is_followed_like_a_submission(client, name):
    await client.apply(HostSet(name, {"cpu": 1}))
    assert (await (await client.submit(TaskAdopt(name, {"cpu": 5}, host=name))).placed()).host == name


async def test_work_that_ends_unplaced(client, name):
    late, cancelled = await client.submit(on(name, "a", timeout=0)), await client.submit(on(name, "b"))
    assert await client.cancel(cancelled.id)
    with pytest.raises(NotPlacedError, match="NO_MATCHING_HOST"):
        await late.placed()
    with pytest.raises(NotPlacedError, match="cancelled"):
        await cancelled.placed()
    assert isinstance(await late.outcome(), events.TaskFailed)


async def test_a_retry_from_another_client_follows_the_first_submission(client, connection, name):
    await client.apply(HostSet(name, {"cpu": 1}))
    ended, running, waiting = (on(name, id) for id in "erw")
    await client.submit(ended)
    await client.finish(ended.id, result="first")
    await client.submit(running)
    await client.submit(waiting)
    async with Client(connection) as other:
        retries = await asyncio.gather(*map(other.submit, (ended, running, waiting)))
        assert [retry.latest.state for retry in retries] == ["ended", "running", "waiting"]
        placed = await asyncio.gather(retries[0].placed(), retries[1].placed())
        assert [event.id for event in placed] == [ended.id, running.id]
        assert (await retries[0].outcome()).result == "first"
        await client.finish(running.id)
        assert (await retries[2].placed()).attempt == 1


async def test_a_cancel_that_comes_first_wins(client, name):
    assert not await client.cancel(f"{name}-t")
    with pytest.raises(RejectedError, match="DUPLICATE_ID"):
        await client.submit(on(name, "t"))


async def test_other_work_under_a_taken_id_is_refused(client, connection, name):
    await client.apply(HostSet(name, {"cpu": 50}))
    await client.submit(on(name, "done", meta="first"))
    await client.finish(f"{name}-done", result={"exit": 0})
    with pytest.raises(RejectedError, match=r"DUPLICATE_ID.*other work"):
        await client.submit(on(name, "done", meta="second"))
    async with Client(connection) as rival:
        for number in range(20):
            racing = [each.submit(on(name, number, meta=index)) for index, each in enumerate((client, rival))]
            answers = await asyncio.gather(*racing, return_exceptions=True)
            assert sum(isinstance(answer, RejectedError) for answer in answers) == 1


async def test_work_is_found_and_followed_by_its_id(client, connection, name):
    await client.apply(HostSet(name, {"cpu": 1}))
    for id in ("ended", "running", "waiting"):
        await client.submit(on(name, id))
        if id == "ended":
            await client.finish(f"{name}-ended", result=1)
    async with Client(connection) as other:
        found = [await other.get(f"{name}-{id}") for id in ("ended", "running", "waiting")]
        assert [work.state for work in found] == ["ended", "running", "waiting"]
        assert ((await found[0].outcome()).result, (await found[0].placed()).host) == (1, name)
        assert await other.get(f"{name}-later") is None
        following = asyncio.create_task(other.follow(f"{name}-later"))
        await client.finish(f"{name}-running", result=2)
        assert (await found[1].outcome()).result == 2 and (await found[2].placed()).host == name
        await client.submit(on(name, "later", timeout=0))
        assert isinstance(await (await following).outcome(), events.TaskFailed)


async def test_a_task_of_a_job_that_fails_ends_with_it(client, name):
    await client.apply(HostSet(name, {"cpu": 2}))
    job = f"team/{name}"
    await client.submit(JobSubmit(job, [Part("n", {"cpu": 1}, count=2, require={"host": name})], restart="job"))
    before = await client.get(f"{job}/n/1")
    assert await client.finish(f"{job}/n/0", failed=True)
    async with asyncio.timeout(30):
        assert await before.outcome() == await (await client.get(f"{job}/n/1")).outcome()
    assert isinstance(before.latest, events.JobFailed)


async def test_a_submission_is_followed_through_a_retry(client, name):
    await client.apply(HostSet(name, {"cpu": 1}))
    task = await client.submit(on(name, "t", max_attempts=2, time_limit=600, grace=0))
    dependant = await client.submit(on(name, "d", after=[task.id]))
    outcome = asyncio.create_task(task.outcome())
    assert await client.finish(task.id, result="first", failed=True)
    while task.state != "running":
        await asyncio.sleep(0.02)
    assert not outcome.done() and (await task.placed()).attempt == 2
    assert await client.finish(task.id, 2, "second", failed=True)
    assert (await outcome).result == "second"
    with pytest.raises(NotPlacedError, match="DEPENDENCY_FAILED"):
        await dependant.placed()


async def test_live_work_is_changed(client, name):
    await client.apply(HostSet(name, {"cpu": 2}))
    job = await client.submit(JobSubmit(name, [Part("n", {"cpu": 1}, require={"host": name})]))
    for count in (1, 2):
        await client.apply(JobResize(name, "n", count))
    await client.apply(JobUpdate(name, 5))
    assert (await job.placed()).hosts == {"n": [name, name]}
    _, second = await client.submit(on(name, "first")), await client.submit(on(name, "second"))
    await client.apply(TaskUpdate(second.id, 1))
    await client.apply(JobResize(name, "n", 1))
    assert (await second.placed()).host == name
    with pytest.raises(RejectedError, match="UNKNOWN_ID"):
        await client.apply(JobResize(f"{name}-none", "n", 1))
    with pytest.raises(TypeError, match="does not acknowledge"):
        await client.apply(on(name, "t"))


def test_threads_share_the_synchronous_client(connection, name):
    def run(number):
        task = client.submit(on(name, number))
        client.finish(task.id, task.placed(60).attempt, number)
        return task.outcome(60).result

    with SyncClient(connection, timeout=60) as client, ThreadPoolExecutor(8) as threads:
        client.apply(HostSet(name, {"cpu": 3}))
        assert list(threads.map(run, range(24))) == list(range(24))
        seq = client.get(f"{name}-0").latest.seq
        assert next(client.events(seq)).id == f"{name}-0"
        with pytest.raises(TimeoutError):
            client.submit(on(name, "large", cpu=4)).placed(0.1)
    with pytest.raises(RuntimeError, match="closed"):
        client.cancel(f"{name}-large")


@pytest.mark.parametrize("form", [events.TaskEvicted, events.TaskPending, events.JobReleased])
def test_a_reason_from_a_later_release_is_read_as_it_is(form):
    fields = {"seq": 1, "round": 1, "time": 0, "id": "t", "host": "h", "attempt": 1, "group": "g", "message": ""}
    event = read_event(json.dumps(fields | {"type": type_of(form), "reason": "SOLAR_FLARE"}).encode())
    assert (type(event), event.id, event.reason) == (form, "t", "SOLAR_FLARE")


async def test_concurrent_calls_each_get_their_own_answer(client, name):
    await client.apply(HostSet(name, {"cpu": 150}))
    updates = [HostUpdate(name if n % 2 else f"{name}-{n}", state="ready") for n in range(100)]
    answers = await asyncio.gather(*map(client.apply, updates), return_exceptions=True)
    assert [getattr(answer, "reason", None) for answer in answers] == ["UNKNOWN_ID", None] * 50
    tasks = await asyncio.gather(*(client.submit(on(name, n // 2)) for n in range(300)))
    assert [(await task.placed()).id for task in tasks] == [f"{name}-{n // 2}" for n in range(300)]
    await client.apply(HostRemove(name))


@pytest.mark.parametrize("cpu", ["lots", math.nan])
async def test_an_unsound_message_stops_all_that_are_sent_with_it(client, name, cpu):
    with pytest.raises(RejectedError, match="INVALID"):
        await client.send(on(name, "sound"), on(name, "unsound", cpu))
    assert isinstance((await client.submit(on(name, "sound"))).latest, events.TaskPending)


async def test_closing_wakes_those_who_wait(connection, name):
    async with Client(connection) as client:
        waiting = asyncio.create_task((await client.submit(on(name, "t"))).placed())
        await asyncio.sleep(0)
    with pytest.raises(RuntimeError, match="closed"):
        await asyncio.wait_for(waiting, 10)


async def test_a_missing_broker_or_pool_is_named(pool, monkeypatch):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(CannotRunError, match=f"{address}: connection refused"):
        await Client(Connection(address)).__aenter__()
    monkeypatch.setattr("allotd.kafka.patience.TOPIC_SECONDS", 0)
    async with Client(Connection(pool.brokers, f"{pool.name}-typo")) as client:
        for call in (client.send, client.submit):
            with pytest.raises(CannotRunError, match="there is no topic"):
                await call(on("h", "t"))


def test_it_loads_neither_numpy_nor_the_engine():
    code = "import sys, allotd.client, allotd.executor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not [name for name in loaded if re.match(r"numpy|numba|allotd\.(engine|state|journal|runtime)", name)]


def test_the_manuals_programs_run(pool):
    """Last in this module: its quota limits the pool."""
    manual = (Path(__file__).parents[2] / "docs/client.md").read_text()
    manual = manual.replace("127.0.0.1:9092", pool.brokers).replace('pool="default"', f'pool="{pool.name}"')
    producer, blocking, executor, fleet = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    for program, host, cpu in (executor, "h2", 4), (fleet, "vm-7", 1):
        with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.DEVNULL) as process:
            try:
                pool.send({"type": "task.submit", "id": host, "resources": {"cpu": cpu}, "require": {"host": host}})
                assert pool.wait_for("task.released", id=host)["result"] == {"exit": 0}
            finally:
                process.kill()
    for program in (producer, blocking):
        assert "'loss': 0.02" in subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60)


async def test_a_client_decodes_no_event_about_other_work(client, connection, name, monkeypatch):
    decoded = []

    def read_heading(value):
        decoded.append(value)
        return reader.read_heading(value)

    monkeypatch.setattr("allotd.client.watcher.read_heading", read_heading)
    monkeypatch.setattr("allotd.client.history.read_heading", read_heading)
    mine = await client.submit(TaskSubmit(name, {"unobtainium": 1}))
    await client.send(*(TaskSubmit(f"other-{name}-{n}", {"unobtainium": 1}, timeout=0) for n in range(50)))
    await client.cancel(name)
    assert (await mine.outcome()).reason == "CANCELLED"
    async with Client(connection) as later:
        assert (await later.get(name)).state == "ended"
    assert decoded and not [value for value in decoded if b"other-" in value]

"""Snapshots, trimming, and reading a pool's past."""

import asyncio
import itertools
from types import SimpleNamespace

import pytest

from allotd.connection import CannotRunError
from allotd.journal.entries import Round, Snapshot
from allotd.journal.snapshot import digest
from allotd.runtime.inputs.intake import Intake
from allotd.runtime.leader import snapshots
from allotd.runtime.recovery.history import History, Replica
from tests.runtime.messages import host, task, tasks
from tests.runtime.sites import ALL_TOPICS, until
from tests.runtime.virtual import virtually

OFTEN = {"snapshot_bytes": 6_000, "chunk_bytes": 500}


async def work_until(site, running, count, prefix="t"):
    """Submit tasks until the worker has written so many snapshots."""
    await until(lambda: running.status.role == "leader")
    number = 0
    while running.status.snapshots < count:
        await site.send("tasks", tasks(20, f"{prefix}{number}-", meta="x" * 100))
        await site.wait_for("task.pending", id=f"{prefix}{number}-19")
        number += 1


@pytest.mark.parametrize(("is_behind", "due_at"), [(False, 6_000), (True, 18_000)])
def test_a_leader_that_is_behind_puts_a_snapshot_off_but_not_for_good(is_behind, due_at):
    def is_due(weight, *, needed=False):
        replica = SimpleNamespace(journal=SimpleNamespace(snapshots=[], tail_weight=weight), needs_snapshot=needed)
        return snapshots.is_due(replica, SimpleNamespace(**OFTEN), idle=False, is_behind=is_behind)

    assert is_due(due_at) and not is_due(due_at - 1)
    assert is_due(0, needed=True)


async def test_a_leader_that_is_always_behind_still_writes_snapshots(site, monkeypatch):
    monkeypatch.setattr(Intake, "is_behind", True)
    running = site.start(**OFTEN)
    await work_until(site, running, 2)
    await running.stop()
    assert digest((await (await History.open(site.log)).state()).pool) == digest(running.status.pool)


async def test_the_journal_is_trimmed_to_two_snapshots_and_a_successor_starts_from_them(site):
    running = site.start(history_seconds=0, **OFTEN)
    await work_until(site, running, 4)
    await running.stop()
    history = await History.open(site.log)
    oldest, _ = history.snapshots
    assert history.journal.start == oldest.resume > 0
    assert (await site.log.spans(["snapshots"]))["snapshots", 0].start == oldest.start > 0
    assert digest((await history.state()).pool) == digest(running.status.pool)
    assert (await history.earliest()).pool.round == oldest.round
    with pytest.raises(CannotRunError, match="kept only from"):
        await history.state(at=oldest.time - 0.001)

    site.start()
    await site.send("tasks", [task("t0-0")])
    await site.wait_for("message.rejected", reason="DUPLICATE_ID", state="waiting")


async def test_history_within_the_setting_is_kept_and_any_moment_can_be_loaded(site):
    running = site.start(**OFTEN)
    await work_until(site, running, 3)
    await running.stop()
    history = await History.open(site.log)
    assert history.journal.start == 0
    replica, states, fresh = await history.earliest(), {}, set()
    async for stored in history.entries(replica.journal.position):
        replica.apply(stored)
        if isinstance(stored.entry, Round):
            states[stored.entry.time] = digest(replica.pool)
            fresh |= {replica.pool.round} if stored.entry.conditions.fresh else set()
    for time in [*list(states)[::2], history.snapshots[1].time]:
        assert digest((await history.state(at=time + 0.0005)).pool) == states[time]
    assert (await history.state(at=0)).pool.round == 0
    assert fresh >= {1} | {kept.round + 1 for kept in history.snapshots if kept.round < replica.pool.round}


@virtually
async def test_start_up_reads_only_the_newest_snapshot_and_what_follows(site, monkeypatch):
    running = site.start(**OFTEN)
    await work_until(site, running, 5)
    await running.stop()
    history, applied, apply = await History.open(site.log), [], Replica.apply
    monkeypatch.setattr(Replica, "apply", lambda self, stored: applied.append(stored.end) or apply(self, stored))
    await history.state()
    assert min(applied) > history.snapshots[-1].resume


@virtually
async def test_a_damaged_snapshot_gives_way_to_the_one_before(site):
    running = site.start(history_seconds=0, **OFTEN)
    await work_until(site, running, 3)
    await running.stop()
    history = await History.open(site.log)
    (shelf,) = site.broker.partitions("snapshots")
    index = shelf.offsets.index(history.snapshots[-1].end - 1)
    shelf.values[index] = shelf.values[index][:-1] + bytes([shelf.values[index][-1] ^ 1])
    assert digest((await history.state()).pool) == digest(running.status.pool)

    await site.recreate("snapshots")
    assert "no snapshot" in await site.start().refusal()


@virtually
async def test_a_worker_that_has_the_state_waits_for_a_lost_snapshots_topic_and_fills_it(site):
    running = site.start(history_seconds=0, **OFTEN)
    await work_until(site, running, 3)
    await asyncio.sleep(1)
    await site.delete("snapshots")
    await asyncio.sleep(60)
    assert running.status.role == "starting"
    await site.log.create(["snapshots"])
    await asyncio.sleep(2)
    await running.stop()
    assert digest((await (await History.open(site.log)).state()).pool) == digest(running.status.pool)


@virtually
async def test_an_idle_pools_journal_is_trimmed_too(site):
    await site.log.create(ALL_TOPICS)
    await site.send("hosts", [host("h", 1)])
    site.start(history_seconds=60, snapshot_bytes=20_000)
    await asyncio.sleep(300)
    start, end = (await site.log.spans(["journal"]))["journal", 0]
    assert 0 < (end - start) / end < 120 / 300


def test_the_catalogue_stays_short_and_still_reaches_the_horizon():
    kept = []
    for time in range(3000):
        kept = snapshots.retain([*kept, Snapshot(time, time, 0, 0, 0, 1, 1)], horizon=time - 1000)
    times = [snapshot.time for snapshot in kept]
    assert len(times) <= 200 and times[-2:] == [2998, 2999]
    assert times[0] <= 1999 < times[1]
    assert max(later - earlier for earlier, later in itertools.pairwise(times)) < 20

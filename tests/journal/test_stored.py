"""Every release opens what every earlier one stored. `python -m tests.journal.store` wrote these files."""

import asyncio
import lzma
from dataclasses import replace
from typing import get_args

import msgspec
import pytest

from allotd.journal import frames
from allotd.journal.entries import AnyEntry, ImportedPart
from allotd.journal.snapshot import digest, thaw
from allotd.runtime.recovery.history import History
from allotd.state.apply import apply_round
from allotd.state.changes import Delta
from allotd.state.pool import Pool
from tests.journal.store import FOLDER, PROMISES_STORED_BY, RandomPool, Stored, all_usage, job, on, running_tasks
from tests.runtime.messages import finish, ids, task
from tests.runtime.virtual import virtually

FILES = [FOLDER / f"format-{number}.json" for number in range(1, frames.FORMAT + 1)]
since_format_2 = pytest.mark.parametrize("number", range(2, frames.FORMAT + 1))


def shelve(site, file):
    stored = msgspec.json.decode(file.read_bytes(), type=Stored)
    for topic, kept in stored.topics.items():
        site.broker.create(topic)
        vars(site.broker.partitions(topic)[0]).update(msgspec.structs.asdict(kept))
    return stored


def places(running):
    """Without when and in which event each was said."""
    passing = ("seq", "round", "time")
    return {
        host: [{name: value for name, value in task.items() if name not in passing} for task in tasks]
        for host, tasks in running.items()
    }


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
@virtually
async def test_the_snapshot_and_the_whole_journal_give_the_stored_state(site, file):
    stored = shelve(site, file)
    history = await History.open(site.log)
    assert (await history.opening()).pool.round == history.snapshots[-1].round > 0
    from_snapshot, from_nothing = await history.state(), await replace(history, snapshots=[]).state()
    assert digest(from_snapshot.pool) == digest(from_nothing.pool)
    assert from_snapshot.journal == from_nothing.journal
    assert {id: from_snapshot.pool.state_of(id) for id in stored.states} == stored.states
    assert set(stored.states.values()) == {"waiting", "running", "ended"}
    if file == FILES[-1]:
        assert {type(each.entry) async for each in history.entries(0)} == set(get_args(AnyEntry)) - {ImportedPart}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
@virtually
async def test_a_worker_goes_on_from_it(site, file):
    stored = shelve(site, file)
    site.start()
    assert places(await running_tasks(site, "now")) == places(stored.running)
    await site.send("tasks", [finish("train")])
    assert (await site.wait_for("task.released", id="train"))["host"] == "gpu"
    assert (await site.events())[0]["seq"] == stored.seq + 1


@pytest.mark.parametrize("file", FILES[1:], ids=lambda file: file.stem)
@virtually
async def test_a_submission_that_is_sent_again_is_still_known_for_the_same(site, file):
    shelve(site, file)
    site.start()
    await site.send("tasks", [task("huge", 99, timeout=1), job("db", 2, restart="job")])
    ended, live = [await site.wait_for("message.rejected", id=id) for id in ("huge", "db")]
    assert (ended["state"], ended["same"], live["same"]) == ("ended", True, True)


@since_format_2
def test_random_pools_are_the_same_from_their_snapshots_and_their_journals_and_have_used_what_they_had(number):
    packed = lzma.decompress((FOLDER / f"random-{number}.msgpack.xz").read_bytes())
    differing = []
    for stored in msgspec.msgpack.decode(packed, type=list[RandomPool]):
        from_snapshot, from_nothing = thaw(map(bytes, stored.snapshot)), Pool()
        for delta in stored.deltas:
            apply_round(from_nothing, msgspec.msgpack.decode(delta, type=Delta))
        if digest(from_snapshot) != digest(from_nothing) or all_usage(from_snapshot) != stored.usage:
            differing.append(stored.seed)
    assert differing == []


async def go_on_with_promises(site, number):
    shelve(site, FOLDER / f"promises-{number}.json")
    await asyncio.sleep(PROMISES_STORED_BY)
    return site.start()


@since_format_2
@virtually
async def test_past_use_is_what_its_release_billed_from_the_snapshot_and_from_the_journal(site, number):
    shelve(site, FOLDER / f"promises-{number}.json")
    history = await History.open(site.log)
    from_snapshot, from_nothing = await history.state(), await replace(history, snapshots=[]).state()
    assert digest(from_snapshot.pool) == digest(from_nothing.pool)
    pool = from_nothing.pool
    today = int(pool.time // 86_400)
    used = pool.usage(today, today, pool.time)
    assert used["heavy"]["cpu"] == 4 * used["heavy"]["tasks"] > 0
    assert used["loner"]["cpu"] == (1 if number == 2 else 4) * used["loner"]["tasks"] > 0


@since_format_2
@virtually
async def test_exclusivity_counts_as_use_from_now_on(site, number):
    running = await go_on_with_promises(site, number)
    await running_tasks(site, "now", hosts=["own"])
    assert running.status.pool.groups.by_path["loner"].used["cpu"] == 4000


@since_format_2
@virtually
async def test_a_hold_keeps_its_room_and_its_start(site, number):
    await go_on_with_promises(site, number)
    await site.send("tasks", [on("held", task("long", time_limit=7200)), on("held", task("short", time_limit=60))])
    assert (await site.wait_for("task.pending", id="long"))["reason"] == "HELD_FOR_OTHERS"
    await site.wait_for("task.assigned", id="short")
    await site.send("tasks", [finish("short"), finish("in-the-way")])
    await site.wait_for("task.assigned", id="wide")
    assert ids(await site.events(), "task.assigned") == ["short", "wide"]


@since_format_2
@virtually
async def test_work_still_waits_for_what_it_depends_on(site, number):
    await go_on_with_promises(site, number)
    await site.send("tasks", [task("late", after=["done"]), finish("first"), finish("fails", failed=True)])
    assert (await site.wait_for("task.failed", id="doomed"))["reason"] == "DEPENDENCY_FAILED"
    await asyncio.sleep(5)
    assert sorted(ids(await site.events(), "task.assigned")) == ["late", "second"]
    await site.send("tasks", [finish("second")])
    await site.wait_for("job.assigned", id="third")


@since_format_2
@virtually
async def test_a_group_that_has_used_much_still_goes_last(site, number):
    await go_on_with_promises(site, number)
    await site.send("tasks", [on("shared", task(group, 4, group=group)) for group in ("heavy", "light")])
    await site.wait_for("task.pending", id="light")
    await site.send("tasks", [finish("blocker")])
    assert (await site.wait_for("task.assigned", host="shared"))["id"] == "light"

"""A worker stops at what is gone, names it, and goes on only when an operator says so."""

import msgspec
import pytest

from allotd.connection import CannotRunError
from allotd.journal import frames
from allotd.runtime.recovery.loss import accept_loss
from allotd.runtime.settings import Settings
from tests.runtime.messages import ids, task, tasks
from tests.runtime.sites import ALL_TOPICS, until


async def accept(site, **options):
    return await accept_loss(site.log, Settings(), lambda gaps: True, **options)


async def test_input_that_expired_unread(site):
    await site.run_once(tasks(2))
    await site.send("tasks", [*tasks(3, "lost"), task("kept")])
    await site.expire("tasks", 5)
    said = await site.start().refusal()
    assert f"{site.log.name('tasks')} partition 0 lost offsets 2 to 4" in said and "allotd accept-loss" in said
    assert ids(await site.events(), "task.pending") == ["t0", "t1"]

    assert len(await accept(site)) == 1
    await site.run_once([task("new")])
    assert ids(await site.events(), "task.pending") == ["t0", "t1", "kept", "new"]


async def test_input_that_expired_after_it_was_read_is_no_gap(site):
    await site.run_once(tasks(2))
    await site.expire("tasks", 2)
    ends = await site.log.ends(["journal"])
    assert await accept(site) == []
    assert (await site.log.ends(["journal"]))["journal", 0] <= ends["journal", 0] + 2  # the resignation may be late
    await site.run_once([task("new")])


@pytest.mark.parametrize("refill", [[], tasks(3), tasks(20, "new")], ids=["empty", "the same", "longer"])
async def test_an_input_that_was_made_again(site, refill):
    await site.run_once(tasks(3))
    await site.recreate("tasks")
    await site.send("tasks", refill)
    assert f"{site.log.name('tasks')} partition 0 was re-created" in await site.start().refusal()
    assert len(await site.events()) == 3

    await accept(site)
    await site.run_once([task("last")])
    assert len(await site.events()) == 3 + len(refill) + 1


async def test_what_a_topic_made_again_holds_can_be_skipped(site):
    await site.create("tasks", 2)
    await site.send("tasks", [task("far")], partition=1)
    await site.run_once([task("near")])
    await site.recreate("tasks", 1)
    await site.send("tasks", tasks(5))
    assert len(await accept(site, from_end=True)) == 2
    await site.run_once([task("last")])
    assert sorted(ids(await site.events(), "task.pending")) == ["far", "last", "near"]


@pytest.mark.parametrize("topic", ["hosts", "events", "journal"])
async def test_a_topic_deleted_under_a_running_worker(site, topic, monkeypatch):
    monkeypatch.setattr("allotd.kafka.transactions.STUCK_SECONDS", 3)  # a commit to it can only time out
    await site.run_once(tasks(1))
    running = site.start()
    await until(lambda: running.status.role == "leader")
    await site.delete(topic)
    assert site.log.name(topic) in await running.refusal()
    assert await site.log.missing() == [topic]


async def test_events_that_were_made_again(site):
    await site.run_once(tasks(3))
    await site.recreate("events")
    assert "events up to seq 3 are gone" in await site.start().refusal()
    await accept(site)
    await site.run_once([task("a")])
    await site.run_once([task("b")])
    assert [event["seq"] for event in await site.events()] == [4, 5]


async def test_a_lost_journal_cannot_be_accepted(site):
    await site.run_once(tasks(1))
    await site.recreate("journal")
    assert f"{site.log.name('journal')} is empty" in await site.start().refusal()
    with pytest.raises(CannotRunError, match="state is gone"):
        await accept(site)


async def test_a_journal_cut_with_no_snapshot(site):
    await site.run_once(tasks(1))
    await site.expire("journal", 2)
    assert f"{site.log.name('journal')} is gone before offset 2" in await site.start().refusal()


async def test_a_stray_record_in_the_journal_is_passed_over(site):
    await site.run_once(tasks(1))
    await site.send("journal", [task("misdirected"), None])
    await site.run_once([task("next")])
    assert ids(await site.events(), "task.pending") == ["t0", "next"]


async def test_a_later_format_stops_a_standby_before_it_fences_anybody(site, monkeypatch):
    await site.log.create(ALL_TOPICS)
    with monkeypatch.context() as later:
        later.setattr(frames, "FORMAT", frames.FORMAT + 1)
        await site.run_once(tasks(1))
    writer = await site.log.writer()
    try:
        assert "run a later allotd" in await site.start().refusal()
        assert await writer.commit({"events": [b"{}"]})
    finally:
        await writer.close()


async def test_a_kind_of_entry_from_a_later_release_stops_a_worker(site):
    await site.run_once(tasks(1))
    await site.send("journal", frames.cut(msgspec.msgpack.encode(["not yet invented", 1.0])))
    assert "run a later allotd" in await site.start().refusal()


@pytest.mark.parametrize(
    ("topic", "setting", "value"),
    [("journal", "retention.ms", "604800000"), ("events", "cleanup.policy", "compact")],
)
async def test_settings_that_would_lose_data_are_refused(kafka, topic, setting, value):
    await kafka.log.create([other for other in ALL_TOPICS if other != topic])
    await kafka.create(topic, settings={setting: value})
    assert f"{kafka.log.name(topic)} has {setting}={value}" in await kafka.start().refusal()

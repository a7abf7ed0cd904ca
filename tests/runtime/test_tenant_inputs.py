"""Whatever one tenant sends, or does to its topic, the others are read as before."""

import asyncio
import contextlib
import json

import pytest
import structlog

from allotd.connection import CannotRunError
from allotd.runtime.inputs.tenants.feed import TenantFeed
from allotd.runtime.leader import snapshots
from allotd.runtime.log import TenantTopic
from allotd.runtime.log.memory import MemoryLog
from allotd.runtime.recovery.loss import accept_loss
from allotd.runtime.settings import Settings
from allotd.runtime.status import TenantInput
from tests.replay.histories import verify
from tests.runtime.messages import finish, ids, job, task, tasks
from tests.runtime.sites import read_all, until
from tests.runtime.two_tenants import ML, WEB, hasten_verdicts, run, set_up, trouble_of
from tests.runtime.virtual import virtually

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def quick_verdicts(monkeypatch):
    hasten_verdicts(monkeypatch)


def accept(site, tenant, **options):
    settings = Settings(clock=site.clock) if hasattr(site, "clock") else Settings()
    return accept_loss(site.log, settings, lambda _: True, tenant=tenant, **options)


class SlowToCommit(MemoryLog):
    async def travel(self, step):
        await asyncio.sleep(0.05 if step == "commit" else 0)


async def test_a_successor_and_a_tenant_that_is_set_again_read_nothing_twice(site):
    await set_up(site)
    first = site.start()
    await run(site, ML, "a")
    await first.stop()
    second = site.start()
    await run(site, ML, "b")

    await site.send("quotas", [{"type": "tenant.delete", "id": "ml"}])
    await until(lambda: list(second.status.tenants) == ["web"])
    await site.send(ML, [task("c")])
    await run(site, WEB, "c")
    assert second.status.pool.state_of("ml:c") is None
    await site.send("quotas", [{"type": "tenant.set", "id": "ml"}])
    await site.wait_for("task.assigned", id="ml:c")
    assert ids(await site.events(), "task.assigned") == ["ml:a", "ml:b", "web:c", "ml:c"]
    assert not ids(await site.events(), "message.rejected")
    assert (await verify(site)).events_compared_with_topic == len(await site.events())


@pytest.mark.parametrize("watched", [True, False], ids=["while it leads", "between two terms"])
async def test_a_topic_that_is_made_again_stops_its_tenant_until_the_loss_is_accepted(site, quick_verdicts, watched):
    await set_up(site)
    running = site.start()
    await run(site, ML, "old")
    if not watched:
        await running.stop()
    await site.delete(ML)
    if watched:
        assert site.log.name(ML) in await trouble_of(running, "ml", "missing")
        with pytest.raises(CannotRunError, match="allotd topics --create --tenant ml"):
            await accept(site, "ml")
    await site.create(ML)
    await site.send(ML, tasks(3))
    if not watched:
        running = site.start()
    cause = await trouble_of(running, "ml", "lost")
    assert "re-created" in cause and "allotd accept-loss --tenant ml" in cause
    await run(site, WEB, "calm")
    await until(lambda: running.status.tenants["ml"].lag)
    assert (running.status.terms, running.status.pool.state_of("ml:t2")) == (1, None)

    assert await accept(site, "web") == []
    assert [gap.resume.next for gap in await accept(site, "ml")] == [0]
    await site.wait_for("task.assigned", id="ml:t2")
    assert ids(await site.events(), "task.assigned") == ["ml:old", "web:calm", "ml:t0", "ml:t1", "ml:t2"]


async def test_expired_messages_stop_their_tenant_and_no_start(site, quick_verdicts):
    await set_up(site)
    running = site.start()
    await run(site, ML, "read")
    await running.stop()
    await site.send(ML, [task("gone"), task("kept")])
    await site.expire(ML, 2)
    with structlog.testing.capture_logs() as logs:
        running = site.start()
        await run(site, WEB, "calm")
        assert "lost offsets 1 to 1" in await trouble_of(running, "ml", "lost")
    assert [(each["tenant"], each["trouble"]) for each in logs if "trouble" in each] == [("ml", "lost")]
    await accept(site, "ml")
    await site.wait_for("task.assigned", id="ml:kept")


@virtually
async def test_what_a_new_topic_holds_can_be_skipped(site):
    await set_up(site)
    running = site.start()
    await run(site, ML, "old")
    await site.recreate(ML)
    await site.send(ML, tasks(3))
    await trouble_of(running, "ml", "lost")
    await accept(site, "ml", from_end=True)
    await run(site, ML, "new")
    assert ids(await site.events(), "task.assigned") == ["ml:old", "ml:new"]


async def test_added_partitions_are_read(site, quick_verdicts):
    await set_up(site)
    running = site.start()
    await run(site, ML, "a")
    await site.add_partitions(ML, 3)
    await run(site, ML, "b", partition=2)
    await run(site, ML, "c")
    assert (running.status.terms, running.status.tenants["ml"].trouble) == (1, None)


async def test_an_open_transaction_shows_as_its_tenants_stall_and_holds_back_only_its_limits(site):
    await set_up(site)
    running = site.start()
    await site.send(ML, [task("punctual", time_limit=2), task("late", time_limit=2)])
    await site.wait_for("task.assigned", id="ml:late")
    async with site.open_transaction(ML):
        await site.send(ML, [finish("punctual")])
        await site.send(WEB, [task("late", time_limit=2)])
        await site.wait_for("task.failed", id="web:late")
        await until(lambda: running.status.tenants["ml"].stalled_seconds)
        assert running.status.tenants["ml"].lag == 2 and not running.status.tenants["web"].stalled_seconds
        assert ids(await site.events(), "task.failed") == ["web:late"]
    assert (await site.wait_for("task.released", id="ml:punctual"))["reason"] == "FINISHED"
    await site.wait_for("task.failed", id="ml:late")
    await until(lambda: running.status.tenants["ml"] == TenantInput())
    assert (await verify(site)).events_compared_with_topic == len(await site.events())


@virtually
async def test_a_tenant_cannot_put_off_its_limits_for_ever(site):
    await set_up(site)
    site.start()
    await site.send(ML, [task("t", time_limit=30)])
    assigned = await site.wait_for("task.assigned", id="ml:t")
    async with site.open_transaction(ML):
        await asyncio.sleep(80)
        failed = await site.wait_for("task.failed", id="ml:t")
    assert 90 <= failed["time"] - assigned["time"] < 91


@virtually
async def test_a_time_out_counts_from_when_a_tenants_task_was_sent_but_not_from_what_a_wrong_clock_says(site):
    await set_up(site, cpu=1)
    site.start()
    await run(site, ML, "first")
    await asyncio.sleep(100)
    site.broker.timestamps = iter([int(1000 * (site.clock() - 90)), *range(-1, -1000, -1)])
    await site.send(ML, [task("t", timeout=10)])
    pending = await site.wait_for("task.pending", id="ml:t")
    assert (await site.wait_for("task.failed", id="ml:t"))["time"] - pending["time"] > 8


@pytest.mark.parametrize(
    "flood", [tasks(9_000, cpu=200), [job(f"j{n}", 100) for n in range(100)]], ids=["tasks", "jobs"]
)
@virtually
async def test_during_a_flood_rounds_are_small_and_the_others_come_first(site, flood):
    await set_up(site, cpu=50)
    await site.send(WEB, [task("limited", time_limit=1)])
    status = site.start(SlowToCommit(site.broker)).status
    await site.wait_for("task.assigned", id="web:limited")
    rounds = []
    status.on_commit.append(lambda decided, _: rounds.append(decided))
    await site.send(ML, flood)
    await until(lambda: rounds)
    await site.send(WEB, [task("quiet", 200)])
    await site.send("tasks", [task("own", 200)])
    await site.wait_for("task.pending", id="web:quiet")
    await until(lambda: sum(each.taken for each in rounds) == len(flood) + 2)
    assert max(each.taken for each in rounds) < len(flood) / 3
    assert {event.id for event in rounds[2].events[:2] + rounds[1].events[:2]} >= {"own", "web:quiet"}


@virtually
async def test_tenants_backlogs_together_put_a_snapshot_off_as_the_pools_own_does(site, monkeypatch):
    were_behind = []
    monkeypatch.setattr(snapshots, "is_due", lambda *_, idle, is_behind: were_behind.append(is_behind))
    await set_up(site, list("abcd"), cpu=400)
    for tenant in "abcd":
        await site.send(TenantTopic(tenant, "tasks"), [task(f"t{number}") for number in range(90)])
    status = site.start(SlowToCommit(site.broker), queue_messages=100).status
    await until(lambda: status.pool and status.pool.table.running == 360 and status.committed)
    await asyncio.sleep(1)
    assert any(were_behind) and not were_behind[-1]


@virtually
async def test_many_tenants_that_all_flood_take_bounded_memory_and_equal_turns(site, monkeypatch):
    monkeypatch.setattr("allotd.runtime.inputs.tenants.fetcher._LARGE_BYTES", 10_000)
    feeds, make = [], TenantFeed.__init__
    monkeypatch.setattr(TenantFeed, "__init__", lambda feed, *given: (feeds.append(feed), make(feed, *given))[1])
    floods = [f"f{number}" for number in range(60)]
    await set_up(site, [*floods, "web"])
    for tenant in floods:
        await site.send(TenantTopic(tenant, "tasks"), [{"type": "question", "about": "x" * 70}] * 500)
    status = site.start(SlowToCommit(site.broker), tenants_bytes=60_000, queue_messages=600).status
    held, asked = [], []
    status.on_commit.append(lambda *_: held.append(sum(feed.packed_bytes + feed.queued_bytes for feed in feeds)))
    status.on_question.append(lambda tenant, _: asked.append(tenant))

    await until(lambda: len(asked) > 3_000)
    rounds = len(held)
    await run(site, WEB, "quiet")
    assert len(held) - rounds <= 4
    await until(lambda: len(asked) == 60 * 500)
    assert max(held) < 5 * 60_000  # of 3 MB
    assert min(map(asked[:15_000].count, floods)) >= 100


@virtually
async def test_idle_tenants_cause_no_round_and_few_requests(site):
    class Counting(MemoryLog):
        surveyed = 0

        async def tenant_spans(self, tenants):
            Counting.surveyed += len(tenants)
            return await super().tenant_spans(tenants)

    await set_up(site, ["ml", *(f"t{number}" for number in range(200))])
    status = site.start(Counting(site.broker)).status
    await run(site, ML, "a")
    await asyncio.sleep(5)
    round, Counting.surveyed = status.pool.round, 0
    await asyncio.sleep(10)
    assert status.pool.round == round and Counting.surveyed <= 220
    assert site.broker.progress[ML, 0] == 1


async def test_lag_tools_are_told_of_a_tenants_progress(kafka):
    await set_up(kafka)
    kafka.start()
    await run(kafka, ML, "a")
    async with asyncio.timeout(30):
        while await kafka.group_offset(ML) != 1:
            await asyncio.sleep(0.1)


@virtually
async def test_a_question_is_handed_on_once_all_before_it_is_committed(site):
    await set_up(site)
    await site.send(ML, [task("t"), {"type": "question", "id": "q"}])
    status = site.start().status
    seen = []
    status.on_question.append(lambda *asked: seen.append((*asked, status.committed, status.pool.state_of("ml:t"))))
    await until(lambda: seen)
    ((tenant, question, committed, state),) = seen
    assert (tenant, json.loads(question.body)["id"], committed, state) == ("ml", "q", True, "running")


@pytest.mark.parametrize("topic", ["tasks", ML], ids=["the pool's", "a tenant's"])
async def test_a_valid_traceparent_header_is_on_the_events_and_any_other_is_ignored(site, topic):
    other = TRACE.replace("0af7", "1111")
    await set_up(site)
    await site.send(topic, [task("plain")])
    await site.send(topic, [task("bad")], headers={"traceparent": b'\xff"'})
    await site.send(
        topic, [b"}", finish("none"), task("own", traceparent=other)], headers={"traceparent": TRACE.encode()}
    )
    await site.send(topic, [task("null", traceparent=None)], headers={"traceparent": TRACE.encode()})
    await site.send(
        topic, [job("j", 1), json.dumps(task("t")).encode() + b"\n"], headers={"traceparent": TRACE.encode()}
    )
    prefix = "ml:" if topic == ML else ""
    running = site.start()
    await site.wait_for("task.assigned", id=f"{prefix}t")
    await running.stop()

    site.start()  # which must know the last message for the one that was read
    await site.send(topic, [task("next")])
    await site.wait_for("task.assigned", id=f"{prefix}next")
    assigned = [event for event in await site.events() if event["type"] == "task.assigned"]
    traces = {event["id"].removeprefix(prefix): event.get("traceparent") for event in assigned}
    assert traces == {"plain": None, "bad": None, "own": other, "next": None} | dict.fromkeys(
        ["null", "j/n/0", "t"], TRACE
    )
    assert (await verify(site)).events_compared_with_topic == len(await site.events())


async def test_a_batch_that_unpacks_to_too_much_is_refused_to_its_tenant(kafka):
    await set_up(kafka)
    kafka.start()
    large = {"compression.type": "zstd", "linger.ms": 500, "batch.size": 1 << 24, "message.max.bytes": 1 << 24}
    await kafka.send(ML, [b" " * 900_000] * 6, **large)
    await run(kafka, ML, "next")
    rejected, _ = map(json.loads, (await read_all(kafka.log, TenantTopic("ml", "events"))).values())
    assert "offsets 0 to 5 unpacks to more than 4 MiB" in rejected["message"]
    assert (await verify(kafka)).events_compared_with_topic == len(await kafka.events())


async def test_batches_larger_than_a_tenants_portion_and_aborted_ones_are_got_past(kafka):
    await set_up(kafka, cpu=10_000)
    await kafka.send_in_transaction(ML, tasks(5, "aborted"), commit=False)
    for topic in (ML, WEB):
        await kafka.send(
            topic, tasks(2_000), **{"linger.ms": 100, "batch.num.messages": 500, "compression.type": "lz4"}
        )
    kafka.start(tenants_bytes=2_000)
    for tenant in ("ml", "web"):
        await kafka.wait_for("task.assigned", id=f"{tenant}:t1999")
    events = await kafka.events()
    assert len(ids(events, "task.assigned")) == 4_000 and not ids(events, "message.rejected")


async def test_a_fetch_session_names_only_the_tenants_that_have_news(kafka):
    await set_up(kafka)
    await kafka.log.tenant_spans(["ml", "web"])
    with contextlib.closing(kafka.log.tenant_reader()) as reader:

        async def news():
            while not (found := await reader.read(0.05)):
                pass
            return [(each.tenant, each.written, each.unread and each.unread.end) for each in found]

        for tenant in ("ml", "web"):
            reader.ask(tenant, {0: 0}, 1_000)
        assert await news() == [("ml", 0, None), ("web", 0, None)]
        await kafka.send(WEB, tasks(1))
        assert await news() == [("web", 1, 1)]
        reader.forget("web")
        await kafka.send(ML, tasks(1))
        assert await news() == [("ml", 1, 1)]

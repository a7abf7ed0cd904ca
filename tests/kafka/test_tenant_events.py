"""Whatever happens to one tenant's `events`, the commit goes through, and the other topics get their records once."""

import asyncio
from collections import Counter

import pytest
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import AddPartitionsToTxnRequest, EndTxnRequest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from allotd.kafka import links
from allotd.kafka.errors import UnansweredError
from allotd.runtime.kafka import tenant_events
from allotd.runtime.log import TenantTopic
from tests.runtime.sites import ALL_TOPICS, read_all

CALM, CARELESS = TenantTopic("calm", "events"), TenantTopic("careless", "events")


class Commits:
    """Each has one record for the pool, and the same for both tenants."""

    def __init__(self, site, writer):
        self.site, self.writer, self.made = site, writer, []

    async def next(self, value):
        """Why the careless tenant's was left out, if it was."""
        await self.writer.commit({"events": [value]}, tenants={"careless": [value], "calm": [value]})
        self.made.append(value)
        assert "calm" not in self.writer.left_out
        if left_out := self.writer.left_out.get("careless"):
            assert left_out.events == 1
            return left_out.reason
        return None

    async def until_written(self, value):
        async with asyncio.timeout(30):
            while await self.next(value):
                await asyncio.sleep(0.05)

    async def careless_has(self):
        await self.writer.commit({"journal": [b"begins only when the last has all its markers"]})
        for topic in ("events", CALM):
            assert list((await read_all(self.site.log, topic)).values()) == self.made
        return list((await read_all(self.site.log, CARELESS)).values())


@pytest.fixture
async def commits(kafka):
    await kafka.log.create([*ALL_TOPICS, "orders", CALM, CARELESS])
    writer = await kafka.log.writer()
    yield Commits(kafka, writer)
    await writer.close()


@pytest.fixture
def around(monkeypatch):
    """Something to do just before the next request of a kind, or just after it."""
    exchange, planned = links.Links.exchange, {}

    async def interrupted(self, address, request, *arguments):
        if before := planned.pop(("before", type(request)), None):
            await before()
        response = await exchange(self, address, request, *arguments)
        if after := planned.pop(("after", type(request)), None):
            await after()
        return response

    monkeypatch.setattr(links.Links, "exchange", interrupted)
    monkeypatch.setattr(tenant_events, "_TRUSTED_SECONDS", 1000)  # so that no look forestalls the trouble
    yield planned
    assert not planned


async def configure(site, setting, value):
    entry = ConfigEntry(setting, value, incremental_operation=AlterConfigOpType.SET)
    name = site.log.name(CARELESS)
    (done,) = site.admin.incremental_alter_configs(
        [ConfigResource("topic", name, incremental_configs=[entry])]
    ).values()
    await asyncio.wrap_future(done)
    while (await site.log.admin.describe([name]))[name].settings[setting] != value:
        await asyncio.sleep(0.02)


@pytest.mark.parametrize("request_kind", [AddPartitionsToTxnRequest, ProduceRequest, EndTxnRequest])
async def test_a_topic_that_is_deleted_during_a_transaction_and_made_again(commits, kafka, around, request_kind):
    assert await commits.next(b"first") is None
    around["before", request_kind] = lambda: kafka.delete(CARELESS)
    assert await commits.next(b"during") == (None if request_kind is EndTxnRequest else "missing")
    assert await commits.next(b"without") == "missing"
    await kafka.log.create([CARELESS])
    assert await commits.next(b"again") is None
    assert await commits.careless_has() == [b"again"]


async def test_a_new_topic_that_gets_a_marker_before_any_records(commits, kafka, around):
    await commits.next(b"first")
    around["before", EndTxnRequest] = lambda: kafka.recreate(CARELESS)
    assert await commits.next(b"in the old topic") is None
    assert [await commits.next(value) for value in (b"a", b"b")] == [None, None]
    assert await commits.careless_has() == [b"a", b"b"]


async def test_a_batch_whose_answer_is_lost_is_stored_once(commits, around):
    async def cut():
        raise UnansweredError("cut")

    await commits.next(b"first")
    around["after", ProduceRequest] = cut
    assert await commits.next(b"second") is None
    assert await commits.careless_has() == [b"first", b"second"]


async def test_a_refused_batch_does_not_spoil_the_next(commits, kafka, around, monkeypatch):
    await commits.next(b"first")
    monkeypatch.setattr(tenant_events, "_TRUSTED_SECONDS", 0)
    await configure(kafka, "max.message.bytes", "200")
    assert await commits.next(b"x" * 300) == "unfit"
    assert "MessageSizeTooLarge" in commits.writer.left_out["careless"].cause
    await configure(kafka, "max.message.bytes", "1000000")
    await commits.until_written(b"again")
    assert await commits.careless_has() == [b"first", b"again"]


@pytest.mark.parametrize(
    ("setting", "bad", "good"),
    [
        ("max.message.bytes", "10", "1000000"),
        ("min.insync.replicas", "2", "1"),
        ("cleanup.policy", "compact", "delete"),
    ],
)
async def test_a_topic_that_might_not_take_a_marker_is_kept_out_of_the_transaction(commits, kafka, setting, bad, good):
    await configure(kafka, setting, bad)
    assert [await commits.next(value) for value in (b"a", b"b")] == ["unfit", "unfit"]
    assert f"{setting}={bad}" in commits.writer.left_out["careless"].cause
    await configure(kafka, setting, good)
    await commits.until_written(b"again")
    assert await commits.careless_has() == [b"again"]


async def test_many_tenants_need_no_more_requests_than_none(commits, kafka, around, monkeypatch):
    events = {f"t{number}": [b"event"] for number in range(20)}
    await kafka.log.create([TenantTopic(tenant, "events") for tenant in events])
    await commits.writer.commit({"events": [b"first"]}, tenants=events)
    exchange, sent = links.Links.exchange, Counter()

    async def counted(self, address, request, *arguments):
        sent[type(request)] += 1
        return await exchange(self, address, request, *arguments)

    monkeypatch.setattr(links.Links, "exchange", counted)
    await commits.writer.commit({"events": [b"second"]}, tenants=events)
    del sent[AddPartitionsToTxnRequest]  # repeated until the last transaction has its markers
    assert sent == {ProduceRequest: 1, EndTxnRequest: 1}
    assert not commits.writer.left_out

"""A tenant's topic that Kafka cannot serve, through a proxy that spoils only what is said of that topic."""

import pytest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest

from allotd.connection import Connection
from allotd.runtime.kafka.log import open_log
from tests.kafka.proxy import BrokerProxy
from tests.runtime.messages import ids, task
from tests.runtime.two_tenants import ML, WEB, hasten_verdicts, run, set_up, trouble_of

LEADER_NOT_AVAILABLE, FETCH_SESSION_ID_NOT_FOUND = 5, 70


def damage(api_key, answer, name):
    if api_key == FetchRequest.API_KEY:
        for topic, partitions in answer.topics:
            if topic == name:
                partitions[:] = [(*rest, data.replace(b"held", b"helD")) for *rest, data in partitions]


def depose(api_key, answer, name):
    if api_key == MetadataRequest.API_KEY:
        for _, topic, _, partitions in answer.topics:
            if topic == name:
                partitions[:] = [(LEADER_NOT_AVAILABLE, index, -1, *rest) for _, index, _, *rest in partitions]


@pytest.fixture
async def proxied(allotd_idle_pool):
    async with (
        BrokerProxy(allotd_idle_pool.brokers) as proxy,
        open_log(Connection(proxy.address, allotd_idle_pool.name)) as log,
    ):
        yield proxy, log


@pytest.mark.parametrize(("spoil", "cause"), [(damage, "offset 0 is damaged"), (depose, "has no leader")])
async def test_it_stops_its_tenant_alone_for_as_long_as_it_lasts(proxied, kafka, monkeypatch, spoil, cause):
    hasten_verdicts(monkeypatch)
    proxy, log = proxied
    await set_up(kafka)
    await kafka.send(ML, [task("held")])
    proxy.alter = lambda api_key, answer: spoil(api_key, answer, log.name(ML))
    running = kafka.start(log)
    assert cause in await trouble_of(running, "ml", "unreadable")
    await run(kafka, WEB, "calm")
    assert ids(await kafka.events(), "task.assigned") == ["web:calm"]

    proxy.alter = lambda api_key, answer: None
    await kafka.wait_for("task.assigned", id="ml:held")
    await trouble_of(running, "ml", None)
    assert running.status.terms == 1


async def test_a_fetch_session_that_the_broker_has_dropped_is_begun_again(proxied, kafka):
    proxy, log = proxied
    await set_up(kafka)
    kafka.start(log)
    await run(kafka, ML, "before")
    dropped = []

    def drop(api_key, answer):
        if api_key == FetchRequest.API_KEY and answer.session_id and answer.topics and not dropped:
            dropped.append(answer.session_id)
            answer.error_code, answer.session_id, answer.topics = FETCH_SESSION_ID_NOT_FOUND, 0, []

    proxy.alter = drop
    await run(kafka, ML, "after")
    assert dropped and not ids(await kafka.events(), "message.rejected")

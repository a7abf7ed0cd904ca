"""A tenant's topic that has lost its leader, or some of its replicas, while the pool's own topics have not."""

import asyncio

import pytest
import structlog
from confluent_kafka.admin import NewTopic

from allotd.broker import Broker
from allotd.runtime.kafka import tenant_events
from allotd.testing import ScratchPool
from tests.kafka.test_tenant_events import CALM, CARELESS, Commits
from tests.runtime.sites import ALL_TOPICS, kafka_site_of


@pytest.mark.parametrize("replicas", [[2], [0, 2]], ids=["no leader", "too few replicas"])
async def test_the_others_go_on_and_its_events_come_again(tmp_path, replicas, monkeypatch):
    monkeypatch.setattr(tenant_events, "_REPLICAS_SECONDS", 0.5)
    with Broker(nodes=3) as broker, ScratchPool(broker.address, tmp_path) as pool:
        async with kafka_site_of(pool) as site, asyncio.timeout(180):
            name, settings = site.log.name(CARELESS), {"min.insync.replicas": str(len(replicas))}
            creation = site.admin.create_topics([NewTopic(name, 1, replica_assignment=[replicas], config=settings)])
            await asyncio.wrap_future(creation[name])
            await site.log.create([*ALL_TOPICS, "orders", CALM])
            commits = Commits(site, await site.log.writer())
            assert await commits.next(b"before") is None
            assert await commits.careless_has() == [b"before"]

            await asyncio.to_thread(broker.stop, 2)
            await asyncio.sleep(tenant_events._TRUSTED_SECONDS)
            assert [await commits.next(b"without") for _ in range(3)] == ["unavailable"] * 3

            await asyncio.to_thread(broker.start, 2)
            await commits.until_written(b"again")
            assert await commits.careless_has() == [b"before", b"again"]


async def test_a_tenant_that_is_added_while_a_broker_is_down_gets_all_of_its_replicas_and_too_few_are_reported(
    tmp_path,
):
    with Broker(nodes=3) as broker, ScratchPool(broker.address, tmp_path) as pool:
        async with kafka_site_of(pool) as site, asyncio.timeout(180):
            while await site.log.admin.brokers_for(site.log.name("journal")) < 3:
                await asyncio.sleep(0.1)
            await site.log.create(ALL_TOPICS)
            await asyncio.to_thread(broker.stop, 2)
            await site.log.create([CALM])
            [made] = (await site.log.admin.describe([site.log.name(CALM)])).values()
            assert site.log.admin.brokers == 2
            assert (made.replicas, made.settings["min.insync.replicas"]) == (3, "2")

            await asyncio.wrap_future(*site.admin.create_topics([NewTopic(site.log.name(CARELESS), 1, 1)]).values())
            with structlog.testing.capture_logs() as said:
                while not said:
                    await site.log.absent([CALM, CARELESS])
            assert [line["cause"] for line in said] == [
                f"{site.log.name(CARELESS)} has 1 of the 3 replicas that it should"
            ]

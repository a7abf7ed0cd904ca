"""One broker of several stops answering, as in a power cut. Kafka has its default time-outs."""

import asyncio

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from allotd.broker import Broker
from allotd.client import Connection
from allotd.runtime.inputs.attendance import RECONNECT_SECONDS
from allotd.testing import ScratchPool
from tests.broker.processes import eventually
from tests.outages.clusters import frozen, topics_on
from tests.outages.hosts import LEASE_SECONDS, healthy_hosts

PATIENCE_SECONDS = 180


@pytest.fixture(scope="module")
def broker():
    with Broker(nodes=3) as broker:
        yield broker


@pytest.fixture
def pool(broker, tmp_path):
    def is_whole():
        return all(
            len(p.isrs) == len(p.replicas) for t in topics_on(broker.address).values() for p in t.partitions.values()
        )

    assert eventually(is_whole, PATIENCE_SECONDS)
    with ScratchPool(broker.address, tmp_path) as pool:
        yield pool
        for worker in pool.workers:
            print(worker.output())


async def outlast_freeze(broker, pool, node):
    async with healthy_hosts(Connection(broker.address, pool.name)) as hosts, asyncio.timeout(PATIENCE_SECONDS):
        with frozen(broker, node):
            await hosts.answer()
            await asyncio.sleep(RECONNECT_SECONDS + 2 * LEASE_SECONDS)  # until a lease would have run out after all
            await hosts.answer()
        await hosts.answer()
    assert all(worker.running for worker in pool.workers)


@pytest.mark.parametrize("topic", ["hosts", "journal", "__transaction_state"])
async def test_the_pool_goes_on_and_loses_no_host_without_the_leader_of(topic, broker, pool):
    pool.start_worker()
    pool.start_worker()
    name = topic if topic.startswith("__") else pool.topic(topic)
    await outlast_freeze(broker, pool, topics_on(broker.address)[name].partitions[0].leader)


async def test_no_host_is_lost_for_a_follower_that_only_heartbeats_wait_for(broker, pool):
    pool.start_worker()  # so that the transactions' topic exists
    pool.workers.pop().stop()
    busy = topics_on(broker.address)["__transaction_state"].partitions[0].leader
    pool.name += "-apart"
    idle = (busy + 1) % 3
    with AdminClient({"bootstrap.servers": broker.address}) as admin:
        replicas = {kind: [busy] for kind in ("tasks", "quotas", "events", "journal", "snapshots")} | {
            "hosts": [busy, idle]
        }
        kept = {"retention.ms": "-1"}
        new = [
            NewTopic(pool.topic(kind), 1, replica_assignment=[nodes], config=kept) for kind, nodes in replicas.items()
        ]
        for created in admin.create_topics(new).values():
            created.result(60)
    worker = pool.start_worker()
    await outlast_freeze(broker, pool, idle)
    assert "leases are suspended" in worker.output()


async def test_a_worker_and_its_clients_start_while_a_broker_is_frozen(broker, pool):
    pool.start_worker().stop()
    with frozen(broker, topics_on(broker.address)[pool.topic("journal")].partitions[0].leader):
        pool.start_worker()
        async with asyncio.timeout(PATIENCE_SECONDS), healthy_hosts(Connection(broker.address, pool.name)) as hosts:
            await hosts.answer()

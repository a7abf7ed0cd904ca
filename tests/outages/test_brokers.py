"""Single brokers that move, throttle, restart or are set up in their own way."""

import asyncio
import base64
import contextlib
import random
import subprocess

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from allotd.broker import Broker, free_port, java_command
from allotd.client import CannotRunError, Client, EventsGoneError, HostSet, JobSubmit, Part, TaskSubmit
from allotd.executor import Executor
from allotd.testing import ScratchPool
from tests.broker.processes import eventually
from tests.kafka.slow_worker import start_slow_workers
from tests.outages.clusters import MovableBroker, StrictBroker, ZooKeeperBroker, topics_on
from tests.outages.hosts import healthy_hosts
from tests.runtime.messages import host, task


@contextlib.contextmanager
def pool_on(broker, logs):
    with broker:
        pool = ScratchPool(broker.address, logs)
        try:
            yield pool
        finally:
            for worker in pool.workers:
                worker.kill()
                print(worker.output())


async def test_all_follow_a_broker_to_its_second_address_and_close_cleanly_without_it(tmp_path):
    with pool_on(broker := MovableBroker(), tmp_path) as pool:
        second = free_port()
        pool.brokers += f",127.0.0.1:{second}"
        pool.start_worker()
        connection = pool.connection
        async with asyncio.timeout(240), healthy_hosts(connection) as hosts:
            await asyncio.to_thread(broker.stop)
            answering = asyncio.create_task(hosts.answer())
            broker.move_to(second)
            await asyncio.to_thread(broker.start)
            await answering
            async with Executor(connection, HostSet("other", {"cpu": 1})) as executor:
                await asyncio.to_thread(broker.kill)
                calls = [hosts.client.submit(TaskSubmit("late", {"cpu": 1})), executor.finish("t0", 1)]
                unanswered = asyncio.gather(*calls, return_exceptions=True)
                await asyncio.sleep(1)
        assert [str(error) for error in await unanswered] == ["the client is closed"] * 2


async def test_a_round_of_30_mb_commits_under_a_quota_of_1_mib_a_second(tmp_path):
    with pool_on(broker := Broker(), tmp_path) as pool:
        leader, standby = pool.start_worker(), pool.start_worker()
        quota = ["--alter", "--add-config=producer_byte_rate=1048576", "--entity-type=clients", "--entity-default"]
        configure = java_command("kafka.admin.ConfigCommand")
        subprocess.run([*configure, "--bootstrap-server", broker.address, *quota], check=True, capture_output=True)
        meta = base64.b64encode(random.Random(1).randbytes(11_250)).decode()
        async with asyncio.timeout(600), Client(pool.connection) as client:
            await client.apply(HostSet("h", {"cpu": 2000}))
            job = await client.submit(JobSubmit("large", [Part("n", {"cpu": 1}, count=2000, meta=meta)]))
            assert len((await job.placed()).hosts["n"]) == 2000
        assert eventually(lambda: "producer_byte_rate" in leader.output())
        assert [worker.output().count('"leading"') for worker in (leader, standby)] == [1, 0]


def test_workers_that_can_show_no_life_in_a_long_round_do_not_replace_each_other_for_ever(allotd_idle_pool, tmp_path):
    with start_slow_workers(allotd_idle_pool, tmp_path, count=3, seconds=9, holds_the_lock=True) as workers:
        allotd_idle_pool.send(task("slow"))
        allotd_idle_pool.wait_for("task.pending", id="slow", timeout=120)
        assert sum(worker.output().count('"leading"') for worker in workers) > 1


def test_a_zookeeper_broker_that_answers_before_it_knows_its_topics_is_not_believed(tmp_path):
    small = {"log.index.size.max.bytes": 1024, "log.cleaner.enable": "false"}
    with pool_on(broker := ZooKeeperBroker(version="3.9.1", properties=small), tmp_path) as pool:
        # The broker's first answer may name no controller.
        with AdminClient({"bootstrap.servers": broker.address, "topic.metadata.refresh.interval.ms": 1000}) as admin:
            for created in admin.create_topics([NewTopic(f"other-{n}", 100, 1) for n in range(15)]).values():
                created.result(300)
        workers = [pool.start_worker(), pool.start_worker()]
        for number in range(3):
            broker.stop()
            broker.start()
            pool.send(task(f"t{number}"))
            pool.wait_for("task.pending", id=f"t{number}", timeout=180)
        assert all(worker.running for worker in workers)


async def test_a_client_does_not_create_the_topics_that_are_deleted_under_it(tmp_path, monkeypatch):
    monkeypatch.setattr("allotd.kafka.patience.TOPIC_SECONDS", 3)
    with pool_on(broker := Broker(properties={"auto.create.topics.enable": "true"}), tmp_path) as pool:
        worker = pool.start_worker()
        async with asyncio.timeout(120), healthy_hosts(pool.connection, count=1) as hosts:
            worker.kill()
            await asyncio.to_thread(pool.__exit__)
            with pytest.raises(CannotRunError, match=f"there is no topic {pool.topic('tasks')}"):
                await hosts.client.send(task("late"))
            with pytest.raises((EventsGoneError, CannotRunError)):
                await hosts.following[0]
        assert not [name for name in topics_on(broker.address) if name.startswith("allotd.")]


def test_a_lone_broker_that_wants_three_replicas_of_its_transactions_has_the_setting_named(tmp_path):
    with pool_on(Broker(properties={"transaction.state.log.replication.factor": 3}), tmp_path) as pool:
        worker = pool.start_worker(wait=False)
        assert eventually(lambda: "transaction.state.log.replication.factor" in worker.output(), 120)


def test_a_pool_is_made_under_a_policy_that_allows_only_retention_to_be_set(tmp_path):
    with pool_on(broker := StrictBroker(tmp_path), tmp_path) as pool:
        pool.start_worker()
        pool.send(host("h", 1), task("t"))
        pool.wait_for("task.assigned")
        assert pool.topic("orders") in topics_on(broker.address)


def test_a_broker_that_allows_only_short_transactions_is_asked_for_less(tmp_path):
    with pool_on(Broker(properties={"transaction.max.timeout.ms": 20_000}), tmp_path) as pool:
        pool.start_worker()
        pool.send(task("t"))
        pool.wait_for("task.pending")

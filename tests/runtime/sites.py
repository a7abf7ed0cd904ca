"""A pool's log, in memory or on Kafka, with what producers, operators and workers do to it."""

import asyncio
import contextlib
import json
import time

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from allotd.connection import CannotRunError
from allotd.runtime.kafka.log import open_log
from allotd.runtime.log import INPUTS, OUTPUTS
from allotd.runtime.log.memory import MemoryBroker, MemoryLog
from allotd.runtime.settings import Settings
from allotd.runtime.worker import Worker
from tests.runtime.messages import encoded

ALL_TOPICS = (*INPUTS, *OUTPUTS)


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


async def read_all(log, topic, partition=0, start=None):
    """Every committed value, by offset."""
    end = (await log.ends([topic]))[topic, partition]
    position = (await log.spans([topic]))[topic, partition].start if start is None else start
    values = {}
    if position < end:
        reader = await log.reader(topic, {partition: position})
        try:
            while position < end:
                (stretch,) = await reader.read(20)
                values.update(zip(stretch.offsets, stretch.values, strict=True))
                position = stretch.next
        finally:
            await reader.close()
    return values


class Running:
    """A worker on this event loop."""

    def __init__(self, worker):
        self.worker, self.status = worker, worker.status
        self.task = asyncio.create_task(worker.run())

    async def stop(self):
        self.worker.stop()
        await self.task

    async def kill(self):
        self.task.cancel()
        await asyncio.wait([self.task])

    async def refusal(self):
        """What it says as it stops by itself."""
        try:
            await asyncio.wait_for(asyncio.shield(self.task), 60)
        except CannotRunError as error:
            return str(error)
        raise AssertionError("it stopped with no complaint")


class Site:
    def __init__(self, log):
        self.log, self.workers = log, []
        self._events, self._read = [], None

    def start(self, log=None, plugins=None, **settings):
        self.workers.append(Running(Worker(log or self.log, Settings(**settings), plugins)))
        return self.workers[-1]

    async def aclose(self):
        for running in self.workers:
            await running.kill()

    async def events(self):
        if "events" not in await self.log.missing():
            for offset, value in (await read_all(self.log, "events", start=self._read)).items():
                self._events.append(json.loads(value))
                self._read = offset + 1
        return self._events

    async def wait_for(self, kind, **fields):
        wanted, seen = {"type": kind, **fields}.items(), 0
        async with asyncio.timeout(60):
            while True:
                events = await self.events()
                if found := [event for event in events[seen:] if wanted <= event.items()]:
                    return found[0]
                seen = len(events)
                if self.workers and all(running.task.done() for running in self.workers):
                    self.workers[-1].task.result()
                await asyncio.sleep(0.03)

    async def run_once(self, messages, **settings):
        """Have a worker answer these submissions, and stop."""
        running = self.start(**settings)
        await until(lambda: running.status.role == "leader" or running.task.done())
        await self.send("tasks", messages)
        await self.wait_for("task.pending", id=messages[-1]["id"])
        await running.stop()

    async def recreate(self, topic, partitions=1):
        await self.delete(topic)
        if topic in OUTPUTS:
            await self.log.create([topic])
        else:
            await self.create(topic, partitions)
        if topic == "events":
            self._events, self._read = [], None


class MemorySite(Site):
    def __init__(self):
        self.broker = MemoryBroker()
        super().__init__(MemoryLog(self.broker))

    def clock(self):
        return 1_800_000_000 + asyncio.get_running_loop().time()

    def start(self, log=None, plugins=None, **settings):
        return super().start(log, plugins, **{"clock": self.clock, **settings})

    async def create(self, topic, partitions=1):
        self.broker.create(topic, partitions)

    add_partitions = create

    async def delete(self, topic):
        self.broker.delete(topic)

    async def expire(self, topic, before):
        self.broker.trim(topic, before)

    async def send(self, topic, messages, partition=0, headers=None):
        self.broker.append(topic, encoded(messages), partition, (headers or {}).get("traceparent"))

    @contextlib.asynccontextmanager
    async def open_transaction(self, topic):
        """It has one record, and is aborted at the end of the block."""
        partition = self.broker.partitions(topic)[0]
        partition.open_from = partition.end
        partition.end += 1
        yield
        partition.end_transaction()
        self.broker.announce()


class KafkaSite(Site):
    """Its producers and operators use librdkafka, which shares no code with allotd."""

    def __init__(self, log, brokers):
        super().__init__(log)
        self.client = {"bootstrap.servers": brokers, "log_level": 0}
        self.admin = AdminClient(self.client)

    async def create(self, topic, partitions=1, settings=None):
        new = NewTopic(self.log.name(topic), partitions, config=settings or {})
        async with asyncio.timeout(60):
            # With ZooKeeper, a deleted topic keeps its name for a while after it has left the metadata.
            while error := await asyncio.to_thread(self.admin.create_topics([new])[new.topic].exception):
                assert error.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS, error
                await asyncio.sleep(0.05)
        await self._await_partitions(topic, partitions)

    async def add_partitions(self, topic, partitions):
        await _finished(self.admin.create_partitions([NewPartitions(self.log.name(topic), partitions)]))
        await self._await_partitions(topic, partitions)

    async def delete(self, topic):
        await _finished(self.admin.delete_topics([self.log.name(topic)]))
        await self._await_partitions(topic, 0)

    async def expire(self, topic, before):
        await _finished(self.admin.delete_records([TopicPartition(self.log.name(topic), 0, before)]))

    async def send(self, topic, messages, partition=0, headers=None, **settings):
        def produce():
            producer, errors = Producer(self.client | {"queue.buffering.max.messages": 0} | settings), []
            for value in encoded(messages):
                producer.produce(
                    self.log.name(topic),
                    value,
                    partition=partition,
                    headers=headers,
                    on_delivery=lambda error, _: error and errors.append(error),
                )
            assert not producer.flush(60) and not errors, errors[:1]

        await asyncio.to_thread(produce)

    async def send_in_transaction(self, topic, messages, *, commit):
        def produce():
            producer = Producer(self.client | {"transactional.id": self.log.name(topic)})
            producer.init_transactions(30)
            producer.begin_transaction()
            for value in encoded(messages):
                producer.produce(self.log.name(topic), value, partition=0)
            producer.flush(30)
            (producer.commit_transaction if commit else producer.abort_transaction)(30)

        await asyncio.to_thread(produce)
        while (await self.log.ends([topic]))[topic, 0] < (await self.log.spans([topic]))[topic, 0].end:
            await asyncio.sleep(0.01)

    @contextlib.asynccontextmanager
    async def open_transaction(self, topic):
        """It has one record, and is aborted at the end of the block."""
        producer = Producer(self.client | {"transactional.id": self.log.name(topic)})
        await asyncio.to_thread(producer.init_transactions, 30)
        producer.begin_transaction()
        producer.produce(self.log.name(topic), b"never read", partition=0)
        await asyncio.to_thread(producer.flush, 30)
        yield
        await asyncio.to_thread(producer.abort_transaction, 30)

    async def group_offset(self, topic):
        name = self.log.name(topic)
        asked = ConsumerGroupTopicPartitions(
            self.log.name("tasks").replace("tasks", "workers"), [TopicPartition(name, 0)]
        )
        (answer,) = self.admin.list_consumer_group_offsets([asked]).values()
        return (await asyncio.wrap_future(answer)).topic_partitions[0].offset

    async def _await_partitions(self, topic, count):
        def wait():
            while True:
                found = self.admin.list_topics(timeout=10).topics.get(self.log.name(topic))
                if len(found.partitions if found else ()) == count:
                    return
                time.sleep(0.02)

        await asyncio.to_thread(wait)


@contextlib.asynccontextmanager
async def kafka_site_of(pool):
    async with (
        open_log(pool.connection) as log,
        contextlib.aclosing(KafkaSite(log, pool.brokers)) as site,
    ):
        yield site


async def _finished(futures):
    for future in futures.values():
        await asyncio.wrap_future(future)

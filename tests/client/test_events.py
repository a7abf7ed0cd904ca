"""Following events, on a topic that the test writes as a worker would: in transactions, some of them aborted."""

import asyncio
import json
from contextlib import aclosing

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from allotd.client import Client, EventsGoneError, reader
from allotd.client.history import EventHistory
from allotd.client.watcher import PLACEMENTS, Watch
from allotd.messages.events import JobAssigned


class Log:
    def __init__(self, pool, tenant=None):
        self.connection = pool.connection.for_tenant(tenant)
        self.topic, self.seq = self.connection.topic("events"), 0
        self.admin = AdminClient({"bootstrap.servers": pool.brokers})
        self.admin.create_topics([NewTopic(self.topic, 1, 1)])[self.topic].result()
        self.producer = Producer({"bootstrap.servers": pool.brokers, "transactional.id": pool.name})
        self.producer.init_transactions()

    def write(self, *events, commit=True):
        self.producer.begin_transaction()
        for seq, event in enumerate(events, self.seq + 1):
            self.producer.produce(self.topic, json.dumps({"seq": seq, "round": 1, "time": 0.0} | event))
        self.producer.flush()
        self.producer.commit_transaction() if commit else self.producer.abort_transaction()
        self.seq += len(events) * commit


@pytest.fixture
def log(allotd_idle_pool):
    return Log(allotd_idle_pool)


def released(count, id="j"):
    return [{"type": "job.released", "id": id}] * count


async def first(log, from_seq, count=1):
    async with asyncio.timeout(60), Client(log.connection) as client, aclosing(client.events(from_seq)) as events:
        return [await anext(events) for _ in range(count)]


async def test_a_seq_is_found_without_reading_what_comes_before_it(log, monkeypatch):
    for _ in range(5):
        log.write(*released(3000, "aborted"), commit=False)
        log.write(*released(4000))
    read, poll = [], reader.EventReader.poll

    async def counted(self):
        records = await poll(self)
        read.append(json.loads(records.values[0])["seq"] if records.values else None)
        return records

    monkeypatch.setattr(reader.EventReader, "poll", counted)
    for seq in (1, 4000, 12_001, 19_999):
        read.clear()
        assert [(event.seq, event.id) for event in await first(log, seq, 2)] == [(seq, "j"), (seq + 1, "j")]
        assert seq - next(filter(None, read)) <= 2000


async def test_a_tenants_gaps_are_no_loss_unless_its_events_were_deleted(allotd_idle_pool):
    log = Log(allotd_idle_pool, "ml")
    log.write(*({"type": "job.released", "id": "j", "seq": seq} for seq in (5, 9, 30)))
    assert [event.seq for event in await first(log, 2, 3)] == [5, 9, 30]

    for deleted in log.admin.delete_records([TopicPartition(log.topic, 0, 1)]).values():
        deleted.result()
    assert [event.seq for event in await first(log, 10)] == [30]
    assert [event.seq for event in await first(log, 0, 2)] == [9, 30]
    with pytest.raises(EventsGoneError):
        await first(log, 2)


async def test_unknown_types_and_fields_are_ignored_and_a_later_seq_is_awaited(log):
    log.write(*released(2))
    waiting = asyncio.create_task(first(log, 4))
    await asyncio.sleep(0.3)
    log.write(*released(1), {"type": "new.kind", "id": [1]}, released(1)[0] | {"colour": "red"})
    assert [event.seq for event in await waiting] == [5]


async def test_events_that_are_gone_are_not_skipped_in_silence(log):
    log.write(*released(10))
    for deletion in log.admin.delete_records([TopicPartition(log.topic, 0, 5)]).values():
        deletion.result()
    with pytest.raises(EventsGoneError, match="3 to 5"):
        await first(log, 3)
    assert [event.seq for event in await first(log, 0)] == [6]


async def test_the_parts_of_a_large_jobs_assignment_are_joined(log):
    parts = [({"a": ["old"]}, False), ({"a": ["h1"]}, True), ({"a": ["h2"], "b": [None]}, True), ({"b": ["h3"]}, False)]
    whole = {"a": ["h1", "h2"], "b": [None, "h3"]}
    log.write(*({"type": "job.assigned", "id": "j", "group": "g", "hosts": h, "more": more} for h, more in parts))
    log.write(*released(5000, "other"))
    history = EventHistory(log.connection)
    found, missing = await asyncio.gather(history.last("j", PLACEMENTS), history.last("x", PLACEMENTS))
    assert (found.hosts, missing) == (whole, None)
    watch, placements = Watch("j"), []
    for hosts, more in parts:
        watch.see(JobAssigned(1, 1, 0.0, "j", "g", hosts, more))
        placements.append(watch.placement.hosts)
    assert placements == [{"a": ["old"]}] * 3 + [whole]

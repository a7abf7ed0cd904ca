"""A round's events as batches of records, held against those that aiokafka builds one record at a time."""

import random

import msgspec
import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from allotd.journal.entries import events_checksum
from allotd.kafka.batches import Sequencer
from allotd.messages.events import HostTasks, JobReleased, MessageRejected, Source, TaskAssigned, TaskReleased
from allotd.messages.orders import addressee, partition_of_host
from allotd.messages.tenancy import as_tenant_sees
from allotd.runtime.leader.publishing import publication
from allotd.runtime.log import RECORD_BYTES
from tests.seeds import seeds


def assigned(host="h", meta=None):
    return TaskAssigned(1, 1, 1.5, "t", "g", host, 1, {"cpu": 1}, meta=meta)


def some_events(draw):
    def event():
        host = draw.choice(["h", "rack/hôte-", "x" * 70]) + str(draw.randrange(50))
        meta = "m" * draw.choice([0, 1, 60, 9_000])
        if draw.random() < 0.1:
            refused_host = MessageRejected(1, 1, 1.5, "INVALID", "", Source("allotd.p.hosts"), host)
            return draw.choice([HostTasks(1, 1, 1.5, host, []), refused_host])
        released = TaskReleased(1, 1, 1.5, "t", "CANCELLED", draw.choice([None, host]))
        refused = MessageRejected(1, 1, 1.5, "INVALID", "", Source("allotd.p.tasks"))
        made = draw.choice([assigned(host, meta), released, refused, JobReleased(1, 1, 1.5, "j")])
        made.tenant = draw.choice([None, "ml", "web"])
        made.id = (f"{made.tenant}:" if made.tenant else "") + draw.choice(["t", "job/main/0", "tâche", "i" * 200, "/"])
        made.traceparent = draw.choice([None, None, f"00-{draw.getrandbits(128):032x}-b7ad6b7169203331-01"])
        return made

    return [event() for _ in range(draw.choice([0, 1, 3, 256, 700]))]


def work_key(event):
    return None if event.id == addressee(event) else event.id.partition("/")[0].encode()


def host_key(event):
    return addressee(event).encode()


def assert_batches_hold(records, events, key_of, most_bytes):
    values = [msgspec.json.encode(event) for event in events]
    assert list(records) == values
    sequencer, first = Sequencer(7, 3, transactional=True), 0
    while first < len(values):
        encoded, count = records.encode(first, most_bytes)
        assert count == 1 or 0 < len(encoded) <= most_bytes
        expected = DefaultRecordBatchBuilder(2, 0, 1, 7, 3, first, 1 << 30)
        for index, event in enumerate(events[first : first + count]):
            headers = [("traceparent", event.traceparent.encode())] if event.traceparent else []
            expected.append(index, 1234, key_of(event), values[first + index], headers)
        assert sequencer.wrap(encoded, count, 1234) == expected.build()
        sequencer.stored(count)
        first += count


@pytest.mark.parametrize("seed", seeds(30))
def test_events_and_their_copies_are_the_batches_that_aiokafka_builds(seed):
    draw = random.Random(seed)
    events, partitions, most_bytes = some_events(draw), draw.choice([1, 5, 64]), draw.choice([1, 5_000, 960_000])
    orders, tenants = {}, {}
    for event in events:
        if addressee(event):
            orders.setdefault(partition_of_host(host_key(event), partitions), []).append(event)
        if event.tenant:
            tenants.setdefault(event.tenant, []).append(event)

    published = publication(events, partitions)
    assert published.checksum == events_checksum([msgspec.json.encode(event) for event in events])
    assert_batches_hold(published.events, events, work_key, most_bytes)
    assert published.orders.keys() == orders.keys()
    for partition, addressed in orders.items():
        assert_batches_hold(published.orders[partition], addressed, host_key, most_bytes)
    assert published.tenants.keys() == tenants.keys()
    for tenant, own in tenants.items():
        assert_batches_hold(published.tenants[tenant], as_tenant_sees(own), work_key, most_bytes)


def test_an_event_may_fill_a_record_and_no_more():
    room = RECORD_BYTES - len(msgspec.json.encode(assigned(meta="")))
    assert len(publication([assigned(meta="m" * room)], 1).events) == 1
    with pytest.raises(ValueError, match="larger than a record"):
        publication([assigned(meta="m" * (room + 1))], 1)


@pytest.mark.parametrize("event", [assigned(meta=msgspec.Raw(b"[\n]")), assigned(host="a\nb")])
def test_an_event_with_a_line_break_is_refused(event):
    with pytest.raises(ValueError, match="line break"):
        publication([event], 1)

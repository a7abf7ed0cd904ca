"""One test for each reach into aiokafka, so that a new version of it cannot undo one in silence."""

import asyncio
import struct

import aiokafka.producer.sender
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.transaction import AddPartitionsToTxnResponse_v0, EndTxnRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from allotd.runtime.kafka import internals
from allotd.runtime.log import LogError
from tests.runtime.sites import ALL_TOPICS

PARTITION = aiokafka.TopicPartition("t", 0)


async def test_a_transaction_that_must_wait_for_the_last_waits_a_millisecond():
    producer = AIOKafkaProducer(bootstrap_servers=[], transactional_id="t")
    handler = aiokafka.producer.sender.AddPartitionsToTxnHandler(producer._sender, [])
    concurrent = AddPartitionsToTxnResponse_v0(0, [("topic", [(0, 51)])])
    assert handler.handle_response(concurrent) == 0.001
    await internals.abandon_producer(producer)


def test_a_clients_own_questions_do_not_create_topics():
    request = aiokafka.client.MetadataRequest(["topic"]).prepare({3: (0, 5)})
    assert request.allow_auto_topic_creation is False


@pytest.mark.parametrize("codec", [0, 1, 4])
def test_records_are_read_past_a_header_name_that_is_not_text(codec):
    def batch(base, name):
        builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 1 << 20)
        for offset, (key, value) in enumerate([(None, b"first"), (b"key", None), (None, b"last")]):
            builder.append(offset, 1000 + offset, key, value, [("NAME", b"v")] if offset == 1 else [])
        data = bytes(builder.build()).replace(b"NAME", name)
        body = bytes({0: bytes, 1: aiokafka.codec.gzip_encode, 4: aiokafka.codec.zstd_encode}[codec](data[61:]))
        return struct.pack(">qi", base, 49 + len(body)) + data[12:22] + bytes([codec]) + data[23:61] + body

    batches = aiokafka.consumer.fetcher.MemoryRecords(batch(0, b"text") + batch(3, b"\xff\xfe\xfd\xfc"))
    records = aiokafka.consumer.fetcher.PartitionRecords(PARTITION, batches, [], 0, *[None] * 4)
    expected = [(b"first", 1000), (None, 1001), (b"last", 1002)] * 2
    assert [(record.offset, (record.value, record.timestamp)) for record in records] == list(enumerate(expected))


def test_only_a_consumer_that_asks_for_it_gets_records_as_unpacked():
    builder = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 1 << 20)
    builder.append(0, 1000, None, b"value", [])
    data, fetcher = bytes(builder.build()), aiokafka.consumer.fetcher
    for deserializer, copied in ((None, True), (internals.as_unpacked, False)):
        (record,) = fetcher.PartitionRecords(PARTITION, fetcher.MemoryRecords(data), [], 0, None, deserializer, True, 1)
        assert (record.value, isinstance(record, aiokafka.ConsumerRecord)) == (b"value", copied)


async def test_a_commit_whose_answer_is_lost_is_not_sent_again(kafka):
    await kafka.log.create(ALL_TOPICS)
    writer = await kafka.log.writer()
    send, commits = writer._tripwire._send, []

    async def lose_the_answer(node, request, **options):
        response = await send(node, request, **options)
        if isinstance(request, EndTxnRequest):
            commits.append(request)
            raise KafkaConnectionError("cut")
        return response

    writer._tripwire._send = lose_the_answer
    with pytest.raises(LogError, match="cut"):
        await writer.commit({"journal": [b"unknown"]})
    await asyncio.sleep(0.1)
    await writer.close()
    assert len(commits) == 1


async def test_clients_that_cannot_reach_their_broker_close_and_leave_no_task(kafka, caplog):
    await kafka.log.create(ALL_TOPICS)
    before = asyncio.all_tasks()
    writer, reader = await kafka.log.writer(), await kafka.log.reader("tasks", {0: 0})

    async def refuse(*_, **__):
        raise KafkaConnectionError("cut")

    writer._tripwire._send = reader._tripwire._send = refuse
    for failing in (writer.commit({"journal": [b"x"], "events": [b"y"]}), reader.read(10)):
        with pytest.raises(LogError, match="cut"):
            await failing
    await writer.close()
    await reader.close()
    await asyncio.sleep(0.2)
    assert asyncio.all_tasks() <= before
    assert not [record for record in caplog.records if record.name == "asyncio"]


async def test_a_closed_client_opens_no_connection_and_keeps_nobody_waiting(allotd_brokers):
    client = aiokafka.AIOKafkaClient(bootstrap_servers=allotd_brokers)
    await client.bootstrap()
    node = client.get_random_node()
    connecting = asyncio.create_task(client.ready(node))
    await asyncio.sleep(0)
    await internals.close_client(client)
    await connecting
    assert not await client.ready(node)
    assert client._conns and not any(link.connected() for link in client._conns.values())
    assert client.force_metadata_update().cancelled()


async def test_a_consumers_client_is_the_one_that_it_sends_through(allotd_brokers):
    consumer = AIOKafkaConsumer(bootstrap_servers=allotd_brokers)
    await consumer.start()
    assert internals.client_of(consumer) is consumer._fetcher._client
    await internals.abandon_consumer(consumer)

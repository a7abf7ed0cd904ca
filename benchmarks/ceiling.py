"""The ceiling: a worker that reads, answers and journals in transactions, and decides nothing.

It uses aiokafka as its manual does, but for the pause between transactions, which allotd shortens too.
"""

import asyncio
import gc
import itertools
import sys
import time
from typing import Any

import aiokafka.producer.sender
import msgspec
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from allotd.messages import events

_JOURNAL_MESSAGES = 2_000  # in one record


class Message(msgspec.Struct, gc=False):
    type: str
    id: str = ""
    group: str = ""
    resources: dict[str, Any] = {}


def answer(message: Message, seq: int, now: float) -> events.Event:
    if message.type == "task.submit":
        return events.TaskAssigned(seq, 1, now, message.id, message.group, "h0", 1, message.resources)
    return events.TaskReleased(seq, 1, now, message.id, "FINISHED")


async def publish(producer: AIOKafkaProducer, topic: str, values: list[bytes]) -> None:
    batches = [producer.create_batch()]
    for value in values:
        while batches[-1].append(key=None, value=value, timestamp=None) is None:
            batches.append(producer.create_batch())
    await asyncio.gather(*[await producer.send_batch(batch, topic, partition=0) for batch in batches])


async def serve(brokers: str, pool: str) -> None:
    aiokafka.producer.sender.BACKOFF_OVERRIDE = 0.001
    decode, encode, seqs = msgspec.json.Decoder(Message).decode, msgspec.json.Encoder().encode, itertools.count(1)
    consumer = AIOKafkaConsumer(
        bootstrap_servers=brokers, isolation_level="read_committed", auto_offset_reset="earliest"
    )
    producer = AIOKafkaProducer(
        bootstrap_servers=brokers, transactional_id=pool, max_batch_size=900_000, retry_backoff_ms=2
    )
    async with consumer, producer:
        consumer.assign([TopicPartition(f"allotd.{pool}.{kind}", 0) for kind in ("quotas", "hosts", "tasks")])
        gc.freeze()
        while True:
            fetched = await consumer.getmany(timeout_ms=1_000)
            if values := [record.value for records in fetched.values() for record in records]:
                now, starts = time.time(), range(0, len(values), _JOURNAL_MESSAGES)
                answers = [encode(answer(decode(value), next(seqs), now)) for value in values]
                journal = [b"\n".join(values[start : start + _JOURNAL_MESSAGES]) for start in starts]
                async with producer.transaction():
                    await asyncio.gather(
                        publish(producer, f"allotd.{pool}.events", answers),
                        publish(producer, f"allotd.{pool}.journal", journal),
                    )


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))

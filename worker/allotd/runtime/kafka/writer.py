"""The transactional producer. Starting one fences every earlier one; any failure retires it."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from allotd.connection import Connection
from allotd.runtime.kafka import internals
from allotd.runtime.kafka.errors import REQUEST_SECONDS, attempt, translate
from allotd.runtime.log import RECORD_BYTES, KeyedRecord, LogError, Orders, Output, Span

_BATCH_BYTES = 960_000  # a record's worth, and under the 1,000,000 that its topics must allow
_COMMIT_SECONDS = 20
_TRANSACTION_SECONDS = 30
_LIFETIME_RECORDS = 1 << 30  # aiokafka's sequence numbers turn negative at twice this


class KafkaWriter:
    def __init__(self, connection: Connection, ends: dict[Output, int], order_partitions: int = 0) -> None:
        self._connection, self._ends, self.order_partitions = connection, ends, order_partitions
        self._written = 0
        self._producer = AIOKafkaProducer(
            **connection.client_arguments(),
            client_id="allotd",
            transactional_id=connection.transactional_id,
            transaction_timeout_ms=_TRANSACTION_SECONDS * 1000,
            request_timeout_ms=REQUEST_SECONDS * 1000,
            max_batch_size=_BATCH_BYTES,
            retry_backoff_ms=10,
        )

    @property
    def worn_out(self) -> bool:
        return self._written >= _LIFETIME_RECORDS

    async def start(self) -> None:
        async with attempt(f"write with the transactional id {self._connection.transactional_id}"):
            await self._producer.start()
            for topic in self._ends:
                await self._producer.partitions_for(self._connection.topic(topic))
            name = self._connection.topic("orders")
            if self.order_partitions and len(await self._producer.partitions_for(name)) < self.order_partitions:
                raise LogError(f"not every broker knows of the new partitions of {name} yet")
        self._tripwire = internals.Tripwire(self._producer.client)

    async def commit(
        self, values: Mapping[Output, Sequence[bytes]], orders: Orders | None = None
    ) -> dict[Output, Span]:
        tripped = self._tripwire.tripped
        if not tripped.done():
            transaction = asyncio.ensure_future(self._transact(values, orders or {}))
            try:
                either: list[asyncio.Future[Any]] = [transaction, tripped]
                await asyncio.wait(either, timeout=_COMMIT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if transaction.done():
                    return transaction.result()
                raise TimeoutError
            except (KafkaError, LogError, TimeoutError) as error:
                self._tripwire.trip(error)
            finally:
                transaction.cancel()
        raise translate(tripped.result(), f"commit to the topics of pool {self._connection.pool}")

    async def close(self) -> None:
        await internals.abandon_producer(self._producer)

    async def _transact(self, values: Mapping[Output, Sequence[bytes]], orders: Orders) -> dict[Output, Span]:
        topics = [topic for topic, records in values.items() if records]
        await self._producer.begin_transaction()
        # Every send is awaited first: aiokafka would commit a transaction of which one had failed.
        sending = asyncio.gather(*(self._send(topic, values[topic]) for topic in topics))
        ordering = asyncio.gather(*map(self._send_orders, orders.keys(), orders.values()))
        spans, _ = await asyncio.gather(sending, ordering)
        await self._producer.commit_transaction()
        return dict(zip(topics, spans, strict=True))

    async def _send(self, topic: Output, records: Sequence[bytes]) -> Span:
        name = self._connection.topic(topic)
        if max(map(len, records)) > RECORD_BYTES:
            raise LogError(f"a record for {name} is over {RECORD_BYTES} bytes")
        counts, sends = [], []
        for batch in self._batches(zip(repeat(None), records)):
            counts.append(batch.record_count())
            sends.append(await self._producer.send_batch(batch, name, partition=0))
        stored = await asyncio.gather(*sends)
        span = Span(stored[0].offset, stored[-1].offset + counts[-1])
        if span.start < self._ends[topic]:
            raise LogError(f"{name} has gone back from offset {self._ends[topic]} to {span.start}")
        self._ends[topic] = span.end
        self._written += len(records)
        return span

    async def _send_orders(self, partition: int, records: Sequence[KeyedRecord]) -> None:
        name = self._connection.topic("orders")
        for batch in self._batches(records):
            await (await self._producer.send_batch(batch, name, partition=partition))

    def _batches(self, records: Iterable[KeyedRecord]) -> Iterator[Any]:
        # Kafka's timestamps drive retention, so they are the real clock's and never a round's.
        now = int(time.time() * 1000)
        batch = self._producer.create_batch()
        for key, value in records:
            if batch.append(timestamp=now, key=key, value=value) is None:
                yield batch
                batch = self._producer.create_batch()
                batch.append(timestamp=now, key=key, value=value)
        yield batch

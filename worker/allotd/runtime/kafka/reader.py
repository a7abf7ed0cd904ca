"""A consumer with no group, on the partitions of one topic."""

import asyncio
from collections.abc import Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.protocol.fetch import FetchRequest

from allotd.connection import Connection
from allotd.runtime.kafka import internals
from allotd.runtime.kafka.errors import REQUEST_SECONDS, attempt, check, translate
from allotd.runtime.log import READ_BYTES, READ_RECORDS, Records, size_of

# aiokafka bounds what it unpacks only in records, and each may be 1 MB however small the fetch was.
_SIP_RECORDS = 32
_FETCH_BYTES = 4 << 20
# Nothing wakes the caller for a fetch that holds only transaction markers.
_POLL_SECONDS = 0.05


def _check_fetch(response: Any) -> None:
    if response.API_KEY == FetchRequest.API_KEY:
        for _, partitions in response.topics:
            for _, code, *_ in partitions:
                check(code)


class KafkaReader:
    def __init__(self, connection: Connection, topic: str, offsets: Mapping[int, int]) -> None:
        self._doing = f"read {topic}"
        self._positions = {TopicPartition(topic, partition): offset for partition, offset in offsets.items()}
        self._consumer = AIOKafkaConsumer(
            **connection.client_arguments(),
            client_id="allotd",
            isolation_level="read_committed",
            auto_offset_reset="none",
            enable_auto_commit=False,
            value_deserializer=internals.as_unpacked,
            fetch_max_bytes=_FETCH_BYTES,
            request_timeout_ms=REQUEST_SECONDS * 1000,
        )
        self._tripwire = internals.Tripwire(internals.client_of(self._consumer), _check_fetch)

    async def start(self) -> None:
        async with attempt(self._doing):
            await self._consumer.start()
            self._consumer.assign(list(self._positions))
            for partition, offset in self._positions.items():
                self._consumer.seek(partition, offset)

    async def read(self, wait_seconds: float) -> list[Records]:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait_seconds
        while True:
            if self._tripwire.tripped.done():
                raise translate(self._tripwire.tripped.result(), self._doing)
            try:
                stretches = await self._drain(max(0, min(_POLL_SECONDS, deadline - loop.time())))
            except KafkaError as error:
                self._tripwire.trip(error)  # what was unpacked before it is lost, so there is no going on
                continue
            if stretches or loop.time() >= deadline:
                return stretches

    async def close(self) -> None:
        await internals.abandon_consumer(self._consumer)

    async def _drain(self, wait_seconds: float) -> list[Records]:
        found = {partition: Records(partition.partition, [], [], [], at) for partition, at in self._positions.items()}
        count = size = 0
        timeout_ms = wait_seconds * 1000
        while count < READ_RECORDS and size < READ_BYTES:
            sip = await self._consumer.getmany(timeout_ms=timeout_ms, max_records=_SIP_RECORDS)
            if not sip:
                break
            timeout_ms = 0
            for partition, records in sip.items():
                stretch, values = found[partition], [record.value for record in records]
                stretch.values += values
                stretch.offsets += [record.offset for record in records]
                stretch.timestamps += [record.timestamp for record in records]
                count += len(values)
                size += size_of(values)
        moved = []
        for partition, stretch in found.items():
            position = await self._consumer.position(partition)
            if position != stretch.next:
                stretch.next = self._positions[partition] = position
                moved.append(stretch)
        return moved

"""Every reach into aiokafka's private parts. tests/runtime/test_kafka_internals.py has a test for each."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import aiokafka.client
import aiokafka.consumer.fetcher
import aiokafka.producer.sender
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import DefaultRecord, _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import decode_varint

_CLOSE_SECONDS = 1

# A transaction begun right after another is told to wait while the broker writes markers, which is soon done.
aiokafka.producer.sender.BACKOFF_OVERRIDE = 0.001

# Merely asking about a deleted topic would make it again, empty and with the broker's default retention.
aiokafka.client.MetadataRequest = functools.partial(MetadataRequest, allow_auto_topic_creation=False)


class _Batches:
    """The batches of a fetch. aiokafka can never read past a header whose name is not UTF-8, and a broker takes one."""

    def __init__(self, data: bytes) -> None:
        self._batches, self._rest = MemoryRecords(data), memoryview(data)
        self.has_next, self.size_in_bytes = self._batches.has_next, self._batches.size_in_bytes

    def next_batch(self) -> "_Batch":
        size = 12 + int.from_bytes(self._rest[8:12])  # its offset and its length, then that many bytes
        data, self._rest = self._rest[:size], self._rest[size:]
        return _Batch(self._batches.next_batch(), data)


class _Batch:
    def __init__(self, batch: Any, data: memoryview) -> None:
        self._batch, self._data = batch, data

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __next__(self) -> Any:
        return next(self._batch)

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from self._batch
        except UnicodeDecodeError:
            yield from _without_headers(_DefaultRecordBatchPy(self._data))  # the fetcher skips those that it has had


def _without_headers(batch: Any) -> Iterator[Any]:
    batch._maybe_uncompress()
    data, end = batch._buffer, batch._pos
    while end < len(data):
        size, at = decode_varint(data, end)
        end = at + size
        delay, at = decode_varint(data, at + 1)
        index, at = decode_varint(data, at)
        key_size, at = decode_varint(data, at)
        value_size, at = decode_varint(data, at + max(0, key_size))
        value = bytes(data[at : at + value_size]) if value_size >= 0 else None
        timestamp = batch.max_timestamp if batch.timestamp_type else batch.first_timestamp + delay
        yield DefaultRecord(batch.base_offset + index, timestamp, batch.timestamp_type, None, value, [])


def as_unpacked(value: bytes | None) -> bytes | None:
    """As a consumer's `value_deserializer`, it skips the copy into `ConsumerRecord`: most of a fetch's cost."""
    return value


class _PartitionRecords(aiokafka.consumer.fetcher.PartitionRecords):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self._value_deserializer is as_unpacked:
            self._consumer_record = lambda _, record: record


aiokafka.consumer.fetcher.MemoryRecords = _Batches
aiokafka.consumer.fetcher.PartitionRecords = _PartitionRecords


def client_of(owner: Any) -> Any:
    """What sends a consumer's or an admin client's requests."""
    return owner._client


class Tripwire:
    """Sees the failed requests that a client would send again in silence, and lets none out after the first.

    A commit that is sent again could land on the next transaction; a fetch, on a topic that has been made again.
    """

    def __init__(self, client: Any, inspect: Callable[[Any], None] | None = None) -> None:
        self.tripped: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._send, self._inspect = client.send, inspect
        client.send = self._guarded_send

    def trip(self, cause: Exception) -> None:
        if not self.tripped.done():
            self.tripped.set_result(cause)

    async def _guarded_send(self, node: int, request: Any, **options: Any) -> Any:
        if self.tripped.done():
            raise KafkaError("this client has been retired")
        try:
            response = await self._send(node, request, **options)
            if self._inspect:
                self._inspect(response)
        except KafkaError as error:
            self.trip(error)
            raise
        return response


async def abandon_producer(producer: Any) -> None:
    """Close a producer and send nothing more. Its own `stop` tries to deliver first, and can do so for ever."""
    producer._closed = True
    sender = producer._sender.sender_task
    if sender is not None:
        sender.cancel()
        await asyncio.wait([sender], timeout=_CLOSE_SECONDS / 10)
        sender.cancel()  # the first only makes it wait for its requests
    await close_client(producer.client)


async def abandon_consumer(consumer: Any) -> None:
    """Close a consumer. Its own `stop` fails halfway if it cancels a fetch that is waiting to be tried again."""
    stopping = asyncio.ensure_future(consumer.stop())
    try:
        await asyncio.wait([stopping], timeout=_CLOSE_SECONDS)
    finally:
        stopping.cancel()
        stopping.add_done_callback(lambda task: task.cancelled() or task.exception())
        await close_client(client_of(consumer))


async def close_client(client: Any) -> None:
    """Close a client for good: left to itself, it connects again for any request that is still being tried."""

    async def no_connection(*_: object, **__: object) -> None:
        return None

    client._get_conn = no_connection
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_CLOSE_SECONDS), client._get_conn_lock:
            pass  # a connection that is being opened must be among those that are closed
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(client.close(), _CLOSE_SECONDS)  # a dead peer's socket never drains
    # Nothing will fetch metadata any more, so nothing may wait for it.
    client._md_update_fut = client._md_update_fut or asyncio.get_running_loop().create_future()
    client._md_update_fut.cancel()


def report_failures_once() -> None:
    """A client that fails sets its error on futures of its own as well, and asyncio would log a traceback for each."""

    def handle(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if not isinstance(context.get("exception"), KafkaError):
            loop.default_exception_handler(context)

    loop = asyncio.get_running_loop()
    if loop.get_exception_handler() is None:
        loop.set_exception_handler(handle)

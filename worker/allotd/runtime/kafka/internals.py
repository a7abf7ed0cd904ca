"""Every reach into aiokafka's private parts. tests/runtime/test_kafka_internals.py has a test for each."""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from typing import Any

import aiokafka.client
import aiokafka.producer.sender
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

_CLOSE_SECONDS = 1

# A transaction begun right after another is told to wait while the broker writes markers. That takes about 1 ms.
aiokafka.producer.sender.BACKOFF_OVERRIDE = 0.001

# Merely asking about a deleted topic would make it again, empty and with the broker's default retention.
aiokafka.client.MetadataRequest = functools.partial(MetadataRequest, allow_auto_topic_creation=False)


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
    """Closing waits for each socket to drain, which a dead peer's never does."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(client.close(), _CLOSE_SECONDS)

"""The events about one host: from its partition of `orders`, or from `events` in a pool without that topic."""

import time
from collections.abc import Awaitable, Callable
from typing import Self

import msgspec

from allotd.client.decoding import KNOWN_TYPES, read_event
from allotd.client.errors import EventsGoneError
from allotd.client.reader import TopicReader
from allotd.connection import Connection
from allotd.messages.events import AnyEvent
from allotd.messages.orders import OrdersLayout, addressee, partition_of_host
from allotd.messages.wire import type_of

_FETCH_SECONDS = 5  # an idle host costs the brokers one request in this time
_LOOK_FOR_ORDERS_SECONDS = 30


class _Typed(msgspec.Struct):
    type: str


class HostEvents:
    """It stands at the end once open. `poll` raises EventsGoneError if any may have been missed."""

    def __init__(self, connection: Connection, host: str, count_partitions: Callable[[], Awaitable[int]]) -> None:
        self._connection, self._host, self._count_partitions = connection, host, count_partitions
        self._key, self._quoted = host.encode(), msgspec.json.encode(host)

    async def __aenter__(self) -> Self:
        self._partitions = await self._count_partitions()
        self._look_again_at = 0.0  # at once: the pool's topics may have come while the reader waited for them
        if self._partitions:
            self._reader = TopicReader(self._connection, "orders", partition_of_host(self._key, self._partitions))
        else:
            self._reader = TopicReader(self._connection, "events")
        await self._reader.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._reader.__aexit__()

    async def poll(self) -> list[AnyEvent]:
        """The next ones, or none after a few seconds. Those of other hosts are passed over undecoded."""
        if not self._partitions and time.monotonic() >= self._look_again_at:
            self._look_again_at = time.monotonic() + _LOOK_FOR_ORDERS_SECONDS
            if await self._count_partitions():
                raise EventsGoneError("the pool now has an orders topic")
        events = []
        for value in filter(None, (await self._reader.poll(_FETCH_SECONDS)).values):
            if self._quoted in value or b'"orders.layout"' in value:
                name = msgspec.json.decode(value, type=_Typed).type
                if name == type_of(OrdersLayout):
                    if msgspec.json.decode(value, type=OrdersLayout).partitions != self._partitions:
                        raise EventsGoneError("the orders topic has been given more partitions")
                elif name in KNOWN_TYPES and addressee(event := read_event(value)) == self._host:
                    events.append(event)
        return events

"""The events about one host, from its partition of `orders`, or about many, from all of its partitions."""

import time
from abc import ABC, abstractmethod
from collections.abc import Container
from typing import Self

import msgspec
from aiokafka.errors import KafkaError

from allotd.client.decoding import KNOWN_TYPES, read_event
from allotd.client.errors import EventsGoneError
from allotd.client.reader import TopicReader, read_or_miss
from allotd.connection import Connection
from allotd.kafka.cluster import LATEST, LIBRARY_CLIENT_ID, Cluster
from allotd.kafka.consumer import Consumer
from allotd.kafka.patience import outlast
from allotd.kafka.records import Records
from allotd.messages.events import AnyEvent
from allotd.messages.orders import OrdersLayout, addressee, partition_of_host
from allotd.messages.wire import type_of

_FETCH_SECONDS = 5  # an idle executor costs each broker that it reads from one request in this time
_STALE_SECONDS = _FETCH_SECONDS + 1  # a fetch takes longer only if this process was paused, or Kafka was away


class _Typed(msgspec.Struct):
    type: str


class _Orders(ABC):
    """It stands at the end once open. `poll` raises EventsGoneError if any may have been missed.

    Opening it waits a while for a worker to create the topic, and then raises CannotRunError.
    """

    _hosts: Container[str]
    _partitions: int  # how many the topic had when it was opened

    async def poll(self) -> list[AnyEvent]:
        """The next ones, or none after a few seconds."""
        asked = time.monotonic()
        values = await self._fetch()
        if time.monotonic() > asked + _STALE_SECONDS:  # an old assignment must come with the stop that has followed it
            values += await self._fetch_to_the_end()
        events = []
        for value in values:
            name = msgspec.json.decode(value, type=_Typed).type
            if name == type_of(OrdersLayout):
                if msgspec.json.decode(value, type=OrdersLayout).partitions != self._partitions:
                    raise EventsGoneError("the orders topic has been given more partitions")
            elif name in KNOWN_TYPES and (addressee(event := read_event(value)) or "") in self._hosts:
                events.append(event)
        return events

    @abstractmethod
    async def _fetch(self) -> list[bytes]:
        """The next records that may matter. Those of other hosts are passed over undecoded."""

    @abstractmethod
    async def _fetch_to_the_end(self) -> list[bytes]: ...


class HostEvents(_Orders):
    def __init__(self, connection: Connection, host: str) -> None:
        self._hosts = {host}
        self._quoted = msgspec.json.encode(host)
        self._reader = TopicReader(connection, "orders", key=host.encode(), partitioner=partition_of_host)

    async def __aenter__(self) -> Self:
        await self._reader.__aenter__()
        self._partitions = self._reader.partitions
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._reader.__aexit__()

    async def _fetch(self) -> list[bytes]:
        values = (await self._reader.poll(_FETCH_SECONDS)).values
        return [value for value in values if value and (self._quoted in value or b'"orders.layout"' in value)]

    async def _fetch_to_the_end(self) -> list[bytes]:
        values = []
        end = await self._reader.latest()
        while self._reader.position < end:
            values += await self._fetch()
        return values


class FleetEvents(_Orders):
    """The caller may change `hosts` while it is open."""

    def __init__(self, connection: Connection, hosts: Container[str]) -> None:
        self._hosts = hosts
        self._topic = connection.topic("orders")
        self._cluster = Cluster(connection, LIBRARY_CLIENT_ID)

    async def __aenter__(self) -> Self:
        try:
            ends = await self._ends()
        except BaseException:
            self._cluster.close()
            raise
        self._partitions = len(ends)
        self._consumer = Consumer(self._cluster, self._topic, ends)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._consumer.close()
        self._cluster.close()

    async def _ends(self) -> dict[int, int]:
        cluster = self._cluster
        ends = await outlast(lambda: cluster.offsets([self._topic], LATEST, committed=True), f"read {self._topic}")
        return {index: offset for (_, index), offset in ends.items()}

    async def _fetch(self) -> list[bytes]:
        values = []
        for stretch in await read_or_miss(self._read, self._topic):
            for key, value in zip(stretch.keys, stretch.values, strict=True):
                if value and (not key or key.decode(errors="replace") in self._hosts):
                    values.append(value)
        return values

    async def _read(self) -> list[Records]:
        self._consumer.hold_seconds = _FETCH_SECONDS
        try:
            return await self._consumer.read(_FETCH_SECONDS)
        except KafkaError:
            self._consumer.close()
            self._consumer = Consumer(self._cluster, self._topic, self._consumer.positions)
            raise

    async def _fetch_to_the_end(self) -> list[bytes]:
        values = []
        ends = await self._ends()
        while any(position < ends.get(index, 0) for index, position in self._consumer.positions.items()):
            values += await self._fetch()
        return values

"""Sorts a round's events into the partitions of the `orders` topic."""

from collections.abc import Sequence

import msgspec

from allotd.kafka.records import NewRecords
from allotd.messages.events import Event
from allotd.messages.orders import OrdersLayout, addressee, partition_of_host
from allotd.runtime.log import Orders


def orders_of(events: Sequence[Event], encoded: Sequence[bytes], partitions: int) -> Orders:
    """`encoded` is the events as they are published."""
    keys: list[list[bytes]] = [[] for _ in range(partitions)]
    values: list[list[bytes]] = [[] for _ in range(partitions)]
    for event, value in zip(events, encoded, strict=True):
        host = addressee(event)
        if host is not None:
            key = host.encode()
            partition = partition_of_host(key, partitions)
            keys[partition].append(key)
            values[partition].append(value)
    return {index: NewRecords(keys[index], values[index]) for index in range(partitions) if keys[index]}


def layout_notices(partitions: int) -> Orders:
    notice = msgspec.json.encode(OrdersLayout(partitions))
    return {partition: NewRecords.without_keys([notice]) for partition in range(partitions)}

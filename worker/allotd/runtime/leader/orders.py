"""Sorts a round's events into the partitions of the `orders` topic."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from allotd.kafka.records import KeyedRecord
from allotd.messages.events import Event
from allotd.messages.orders import OrdersLayout, addressee, partition_of_host
from allotd.runtime.log import Orders


def orders_of(events: Sequence[Event], encoded: Sequence[bytes], partitions: int) -> Orders:
    """`encoded` is the events as they are published. A pool without the topic has no partitions, and no orders."""
    orders: defaultdict[int, list[KeyedRecord]] = defaultdict(list)
    if partitions:
        for host, value in zip(map(addressee, events), encoded, strict=True):
            if host is not None:
                key = host.encode()
                orders[partition_of_host(key, partitions)].append((key, value))
    return orders


def layout_notices(partitions: int) -> Orders:
    notice = msgspec.json.encode(OrdersLayout(partitions))
    return {partition: [(None, notice)] for partition in range(partitions)}

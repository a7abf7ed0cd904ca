"""The `orders` topic: a copy of each event that an executor needs, in the partition of its host."""

import zlib

from msgspec import Struct

from allotd.messages.events import (
    Event,
    HostTasks,
    MessageRejected,
    TaskAssigned,
    TaskEvicted,
    TaskOverdue,
    TaskReady,
    TaskReleased,
)

Order = TaskAssigned | TaskReady | TaskOverdue | TaskEvicted | TaskReleased | HostTasks | MessageRejected


class OrdersLayout(Struct, tag_field="type", tag="orders.layout"):
    """Each new leader writes this to every partition, so that executors learn when partitions have been added."""

    partitions: int


def partition_of_host(key: bytes, partitions: int) -> int:
    """CRC-32, because every language's library has it. The key is the host's id in UTF-8."""
    return zlib.crc32(key) % partitions


def addressee(event: Event) -> str | None:
    """The host whose executor needs this event."""
    if type(event) is TaskAssigned or type(event) is TaskReleased or type(event) is TaskEvicted:
        return event.host
    if type(event) is TaskReady or type(event) is TaskOverdue:
        return event.host
    if type(event) is HostTasks:
        return event.id
    if type(event) is MessageRejected and (event.source.topic or "").endswith(".hosts") and not event.of_task:
        return event.id
    return None

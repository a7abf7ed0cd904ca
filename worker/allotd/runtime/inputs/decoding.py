"""From the records of an input to its commands."""

import msgspec

from allotd.kafka.records import TENANT_UNPACKED_BYTES, UNPACKED_BYTES, Records
from allotd.messages import limits
from allotd.messages.checks import TRACEPARENT, RefusedError
from allotd.messages.codes import Topic
from allotd.messages.commands import Command, Rejection
from allotd.messages.decode import UNREADABLE, Decoder, unframed
from allotd.messages.diagnosis import check_form
from allotd.messages.nulls import without_nulls


class _Head(msgspec.Struct):
    type: str
    traceparent: str | msgspec.UnsetType | None = msgspec.UNSET


_read_head = msgspec.json.Decoder(_Head).decode


def decode_records(
    decoder: Decoder, records: Records, topic: Topic, tenant: str | None = None
) -> tuple[list[bytes | None], list[Command | Rejection]]:
    """The messages as the journal will have them, and their commands."""
    values = records.values
    if records.traceparents and topic == "tasks":
        values = values.copy()
        for index, header in records.traceparents.items():
            values[index] = _with_traceparent(values[index] or b"", header)
    commands = decoder.decode_all(values, topic, tenant)
    for first, last in records.oversized.items():
        limit = f"unpacks to more than {(TENANT_UNPACKED_BYTES if tenant else UNPACKED_BYTES) >> 20} MiB"
        message = f"the batch at offsets {first} to {last} {limit}, so none of it was read: send smaller batches"
        commands[records.offsets.index(first)] = Rejection("TOO_LARGE", message)
    return values, commands


def _with_traceparent(value: bytes, header: bytes) -> bytes:
    """A submission with the header as a field, unless it has one. A header never gets a message rejected."""
    if not TRACEPARENT.fullmatch(header.decode("latin-1")):
        return value
    bare = unframed(value)
    try:
        head = _read_head(bare)
        if head.type not in ("task.submit", "job.submit") or isinstance(head.traceparent, str):
            return value
        untraced = value
        if head.traceparent is None:  # generated types write every field, and it must not be there twice
            check_form(bare, "tasks")
            untraced = without_nulls(bare)
    except (RefusedError, *UNREADABLE):
        return value
    traced = b'%s,"traceparent":"%s"}' % (untraced.rstrip()[:-1], header)
    return traced if len(traced) <= limits.MESSAGE_BYTES else value

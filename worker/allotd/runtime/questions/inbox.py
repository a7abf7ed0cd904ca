"""The questions that wait for an answer, in bounded queues."""

from collections import OrderedDict
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from allotd.answers import wire
from allotd.messages.decode import UNREADABLE

_MOST_WAITING = 256  # in one queue
_QUEUE_BYTES = 2 << 20
_SHARED_BYTES = 16 << 20  # when there are many queues, each gets its part of this
_QUICK_KINDS = ("reading", "ids")
_QUICK_BYTES = 16 << 10

# Quick questions need no copy of the worker. Those of whereabouts need one only for a large job or array.
LaneKind = Literal["quick", "whereabouts", "long"]


class _Kind(Struct):
    ask: str


_read_envelope = msgspec.json.Decoder(wire.Envelope).decode
_read_kind = msgspec.json.Decoder(_Kind).decode


class Lane(NamedTuple):
    """An asker has several queues, so that long questions do not hold up those that `send` and `cancel` wait for."""

    tenant: str | None  # the operators are one asker
    kind: LaneKind


class Waiting(NamedTuple):
    id: str  # empty if the message has none that is valid
    body: bytes
    since: float
    kind: str


class _Queue:
    def __init__(self) -> None:
        self.waiting: OrderedDict[str, Waiting] = OrderedDict()  # by id, the oldest first
        self.size = 0
        self.in_hand: Waiting | None = None

    def pop(self) -> Waiting:
        _, oldest = self.waiting.popitem(last=False)
        self.size -= len(oldest.body)
        return oldest


class Inbox:
    """A full queue drops its oldest. Whoever still waits for that one hears nothing of it, and asks again."""

    def __init__(self) -> None:
        self._queues: dict[Lane, _Queue] = {}

    def add(self, tenant: str | None, message: bytes, now: float) -> Lane | None:
        """Returns its lane if that is new, and so needs somebody to serve it."""
        id, body, kind = _opened(message)
        lane = Lane(tenant, _lane_for(kind, body))
        is_new = lane not in self._queues
        queue = self._queues.setdefault(lane, _Queue())
        is_known = id in queue.waiting or (queue.in_hand is not None and queue.in_hand.id == id)
        most_bytes = min(_QUEUE_BYTES, _SHARED_BYTES // len(self._queues))
        if not is_known and len(body) <= most_bytes:
            queue.waiting[id] = Waiting(id, body, now, kind)
            queue.size += len(body)
            while len(queue.waiting) > _MOST_WAITING or queue.size > most_bytes:
                queue.pop()
        return lane if is_new else None

    def take(self, lane: Lane) -> Waiting | None:
        """The next to answer, once the last has been. With None, the lane is closed."""
        queue = self._queues[lane]
        if not queue.waiting:
            del self._queues[lane]
            return None
        queue.in_hand = queue.pop()
        return queue.in_hand

    def unanswered(self) -> dict[str | None, list[Waiting]]:
        """By tenant."""
        found: dict[str | None, list[Waiting]] = {}
        for lane, queue in self._queues.items():
            found.setdefault(lane.tenant, []).extend(filter(None, (queue.in_hand, *queue.waiting.values())))
        return found


def _lane_for(kind: str, body: bytes) -> LaneKind:
    if len(body) > _QUICK_BYTES:
        return "long"
    if not body or kind in _QUICK_KINDS:  # what cannot be read is only refused
        return "quick"
    return "whereabouts" if kind == "whereabouts" else "long"


def _opened(message: bytes) -> tuple[str, bytes, str]:
    """Its id, its body and its kind. Those that cannot be read are empty."""
    try:
        envelope = _read_envelope(message)
    except UNREADABLE:
        return "", b"", ""
    body = bytes(envelope.body)
    try:
        return envelope.id, body, _read_kind(body).ask
    except UNREADABLE:
        return envelope.id, b"", ""

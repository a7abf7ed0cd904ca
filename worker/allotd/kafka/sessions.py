"""Fetching many topics from one broker in a fetch session (KIP-227), where only what has changed is sent either way."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from aiokafka.errors import CorruptRecordException
from aiokafka.protocol.fetch import FetchRequest

from allotd.kafka import batches
from allotd.kafka.cluster import Cluster, TopicPartition, by_topic
from allotd.kafka.consumer import FETCH_BYTES, READ_COMMITTED, extend
from allotd.kafka.errors import check
from allotd.kafka.records import TENANT_UNPACKED_BYTES, Records

_SESSION_LOST = (70, 71)  # FETCH_SESSION_ID_NOT_FOUND and INVALID_FETCH_SESSION_EPOCH
_LAST_EPOCH = (1 << 31) - 1
_SIP_RECORDS = 64  # few, so that a thousand topics can each have a turn


class Wanted(NamedTuple):
    offset: int
    most_bytes: int  # only the first batch of an answer may be larger


class Answer(NamedTuple):
    partition: TopicPartition
    offset: int  # from which it was asked for
    code: int
    written: int  # the high watermark
    readable: int  # the last stable offset
    aborted: Iterable[tuple[int, int]]
    data: bytes


class _SessionRequest(FetchRequest):  # type: ignore[misc]
    """aiokafka knows the fields of a session, and has no way to set them."""

    session_fields: dict[str, Any]

    def build(self, request_struct_class: Any) -> Any:
        request = super().build(request_struct_class)
        vars(request).update(self.session_fields)
        return request


class FetchSession:
    """A broker that has no room for a session answers each fetch in full, which is slower and no less right."""

    def __init__(self, cluster: Cluster, node: int) -> None:
        self.wanted: dict[TopicPartition, Wanted] = {}  # the one that was answered last comes last
        self._cluster = cluster
        self._node = node
        self._id = 0
        self._epoch = 0  # with 0, a fetch names all its partitions and begins a new session
        self._told: dict[TopicPartition, Wanted] = {}
        self._changed: set[TopicPartition] = set()

    def ask(self, partition: TopicPartition, wanted: Wanted) -> None:
        self.forget(partition)
        self.wanted[partition] = wanted

    def forget(self, partition: TopicPartition) -> None:
        self.wanted.pop(partition, None)
        self._changed.add(partition)

    async def fetch(self, hold_seconds: float) -> list[Answer]:
        """The partitions that have records, an error or a new end. One fetch may be under way at a time."""
        epoch = self._epoch
        request = self._next_request(hold_seconds)
        self._epoch = 0  # unless an answer comes, there is no knowing what the broker was told
        response = await self._cluster.send(self._node, request, hold_seconds)
        if response.error_code in _SESSION_LOST:
            return []
        check(response.error_code, f"a fetch from broker {self._node}")
        self._id = response.session_id
        if self._id:
            self._epoch = epoch % _LAST_EPOCH + 1

        answers = []
        for topic, partitions in response.topics:
            for index, code, written, readable, _, aborted, *_, data in partitions:
                offset = self._told[topic, index].offset
                answers.append(Answer((topic, index), offset, code, written, readable, aborted or (), data or b""))
        return answers

    def _next_request(self, hold_seconds: float) -> _SessionRequest:
        added: dict[TopicPartition, Wanted] = {}
        forgotten = defaultdict(list)
        if self._epoch == 0:
            self._told = {}
            added = self.wanted
        else:
            for partition in self._changed:
                if partition in self.wanted:
                    added[partition] = self.wanted[partition]
                elif partition in self._told:
                    del self._told[partition]
                    forgotten[partition[0]].append(partition[1])
        self._told |= added
        self._changed = set()

        request = _SessionRequest(int(hold_seconds * 1000), 1, FETCH_BYTES, READ_COMMITTED, by_topic(added.items()))
        request.session_fields = {
            "session_id": self._id,
            "session_epoch": self._epoch,
            "forgotten_topics_data": list(forgotten.items()),
        }
        return request


class PackedRecords:
    """The records of an answer, unpacked a few at a time. Damage raises `CorruptRecordException`."""

    def __init__(self, answer: Answer) -> None:
        self.end = batches.end_of(answer.data, answer.offset)
        self.size = len(answer.data)  # with the batch that lies unpacked
        self._fetched_bytes = len(answer.data)
        self._index = answer.partition[1]
        self._position = answer.offset
        self._sips = batches.unpack(answer.data, answer.offset, answer.aborted, _SIP_RECORDS, TENANT_UNPACKED_BYTES)

    def take(self, records: int, most_bytes: int) -> Records:
        stretch = Records(self._index, [], [], [], self._position)
        size = 0
        unpacked = 0
        while stretch.next < self.end and len(stretch.offsets) < records and max(size, unpacked) < most_bytes:
            try:
                sip = next(self._sips)
            except Exception:  # each codec and parser has errors of its own
                if stretch.next > self._position:
                    break  # what is sound comes first, and the next take fails
                raise CorruptRecordException(f"the batch at offset {self._position} is damaged") from None
            size += extend(stretch, sip)
            if not sip.records:  # a batch has ended, whose keys and headers count as well
                unpacked += self.size - self._fetched_bytes
            self.size = self._fetched_bytes + sip.batch_bytes
        self._position = stretch.next
        return stretch

"""Reading what is committed in the partitions of one topic, with no consumer group."""

import asyncio
from collections import deque
from collections.abc import Iterator, Mapping

from aiokafka.errors import KafkaError
from aiokafka.protocol.fetch import FetchRequest

from allotd.kafka import batches
from allotd.kafka.cluster import Cluster, TopicPartition
from allotd.kafka.errors import RETRIABLE_CODES, check
from allotd.kafka.links import abandon
from allotd.kafka.records import READ_BYTES, READ_RECORDS, UNPACKED_BYTES, Records, size_of

FETCH_BYTES = 4 << 20
PARTITION_BYTES = 1 << 20
READ_COMMITTED = 1

Fetched = deque[tuple[int, Iterator[batches.Sip]]]  # by partition


class _Source:
    """The partitions that one broker leads. It is asked for more once all that it gave has been read."""

    def __init__(self, node: int, partitions: list[int]) -> None:
        self.node = node
        self.partitions = deque(partitions)
        self.fetching: asyncio.Task[Fetched] | None = None
        self.unread: Fetched = deque()


class Consumer:
    """Any failure is final, because the topic may have been made again meanwhile. It is for the caller to find out.

    While it has nothing to give, a fetch is always under way, and the broker holds each for `hold_seconds`.
    """

    def __init__(self, cluster: Cluster, topic: str, offsets: Mapping[int, int]) -> None:
        self.positions = dict(offsets)
        self.hold_seconds = 0.5
        self.partition_bytes = PARTITION_BYTES  # in one fetch, unless the first batch alone is larger
        self._cluster = cluster
        self._topic = topic
        self._sources: deque[_Source] = deque()
        self._failure: Exception | None = None

    async def read(self, wait_seconds: float) -> list[Records]:
        """What comes next, or nothing after the wait."""
        try:
            return await self._read(wait_seconds)
        except KafkaError as error:
            self._failure = error
            self._cluster.forget([self._topic])
            raise

    def close(self) -> None:
        self._failure = RuntimeError("the client is closed")
        for source in self._sources:
            if source.fetching:
                abandon(source.fetching)

    async def _read(self, wait_seconds: float) -> list[Records]:
        if not self._sources:
            led = await self._cluster.by_leader((self._topic, index) for index in self.positions)
            self._sources.extend(_Source(node, [index for _, index in led[node]]) for node in led)
        if any(source.unread for source in self._sources):
            await asyncio.sleep(0)  # a backlog is unpacked with no wait, and must not starve other tasks
        loop = asyncio.get_running_loop()
        deadline = loop.time() + wait_seconds
        while True:
            if self._failure:
                raise self._failure
            stretches = self._take()
            self._fetch_more()
            if stretches or loop.time() >= deadline:
                return stretches
            fetches = [source.fetching for source in self._sources if source.fetching]
            await asyncio.wait(fetches, timeout=deadline - loop.time(), return_when=asyncio.FIRST_COMPLETED)

    def _fetch_more(self) -> None:
        for source in self._sources:
            if not (source.fetching or source.unread):
                source.fetching = asyncio.create_task(self._fetch(source))

    async def _fetch(self, source: _Source) -> Fetched:
        fetched: Fetched = deque()
        while not fetched:
            source.partitions.rotate()  # an answer may be full before it comes to the last
            asked = [(index, self.positions[index], self.partition_bytes) for index in source.partitions]
            hold = self.hold_seconds
            request = FetchRequest(int(hold * 1000), 1, FETCH_BYTES, READ_COMMITTED, [(self._topic, asked)])
            response = await self._cluster.send(source.node, request, hold)
            check(getattr(response, "error_code", 0), self._topic)
            for index, code, *rest in (answer for _, answers in response.topics for answer in answers):
                check(code, self._topic)
                if data := rest[-1]:
                    aborted = next((field for field in rest if isinstance(field, list)), ())
                    fetched.append((index, batches.unpack(data, self.positions[index], aborted)))
        return fetched

    def _take(self) -> list[Records]:
        stretches = []
        count = 0
        size = 0
        self._sources.rotate()
        for source in self._sources:
            if source.fetching and source.fetching.done():
                source.unread = source.fetching.result()
                source.fetching = None
            while source.unread and count < READ_RECORDS and size < READ_BYTES:
                index, sips = source.unread.popleft()
                stretch = Records(index, [], [], [], self.positions[index])
                for sip in sips:
                    count += len(sip.records)
                    size += extend(stretch, sip)
                    if count > READ_RECORDS - batches.SIP_RECORDS or size >= READ_BYTES:
                        source.unread.appendleft((index, sips))  # first again, so that only one batch lies unpacked
                        count = READ_RECORDS
                        break
                if stretch.next != self.positions[index]:
                    self.positions[index] = stretch.next
                    stretches.append(stretch)
        return stretches


def extend(stretch: Records, sip: batches.Sip) -> int:
    """Add records to a stretch. Returns the bytes that were added."""
    records = sip.records
    stretch.next = sip.next
    if sip.may_be_traced:
        for index, record in enumerate(records, len(stretch.values)):
            for name, value in record.headers:
                if name == "traceparent" and value:
                    stretch.traceparents[index] = value
    values = [record.value for record in records]
    stretch.values += values
    stretch.keys += [record.key for record in records]
    stretch.offsets += [record.offset for record in records]
    stretch.timestamps += [record.timestamp for record in records]
    if sip.oversized:
        stretch.oversized[records[0].offset] = sip.next - 1
    return UNPACKED_BYTES if sip.oversized else size_of(values)


async def marked_at(cluster: Cluster, partition: TopicPartition, offset: int) -> float | None:
    """The broker's time, in Unix seconds, when it wrote the first transaction marker from this offset on."""
    (node,) = await cluster.by_leader([partition])
    topic, index = partition
    request = FetchRequest(0, 0, PARTITION_BYTES, READ_COMMITTED, [(topic, [(index, offset, PARTITION_BYTES)])])
    response = await cluster.send(node, request)
    answers = [answer for _, answers in response.topics for answer in answers]
    for code in [getattr(response, "error_code", 0), *(answer[1] for answer in answers)]:
        if code in RETRIABLE_CODES:  # any other means that there is no such marker
            cluster.forget([topic])
            check(code, topic)
    data = b"".join(answer[-1] or b"" for answer in answers)
    return next(batches.marker_times(data), None)

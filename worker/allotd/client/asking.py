"""Puts questions to a pool's running worker, over Kafka.

An operator's question goes to the pool's `questions` topic. A tenant may write only to its `tasks`, so its question
goes there, and is read after all that it sent before. Replies come on the matching `answers` topic.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Self, TypeVar, cast

import msgspec
from aiokafka import errors

from allotd.answers import wire
from allotd.answers.questions import Answer, AskReading, Question, Refusal, RefusedError, found_type
from allotd.answers.status import Reading
from allotd.connection import CannotRunError, Connection
from allotd.kafka.cluster import LATEST, LIBRARY_CLIENT_ID, Cluster
from allotd.kafka.consumer import Consumer
from allotd.kafka.errors import NOT_ALLOWED, retrying
from allotd.kafka.producer import Producer

Found = TypeVar("Found")

SILENCE_SECONDS = 12.0  # by default, a standby replaces a leader that has been silent for 8 s
_ASK_AGAIN_SECONDS = 2 * wire.REMINDER_SECONDS
_RETRY_SECONDS = 5.0
_POLL_SECONDS = 0.1
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.5


class NoAnswerError(CannotRunError):
    """No worker answered: none leads, it is too old for questions, or the topics are missing or forbidden."""


class _Pending:
    """One question, and what has been heard of it."""

    def __init__(self, question: object, now: float) -> None:
        self.id = secrets.token_urlsafe(12)
        self.key = self.id.encode()
        self.value = msgspec.json.encode(wire.Envelope(self.id, msgspec.Raw(msgspec.json.encode(question))))
        self.heard_at: float | None = None  # anything at all from a worker
        self.accounted_for_at = now  # when it was last sent, or a worker's word showed that it is not lost
        self.is_received = False
        self.behind: wire.Behind | None = None
        self._parts: dict[str, list[wire.Part]] = {}

    def take(self, reply: wire.Reply, now: float) -> bytes | None:
        """The answer's JSON, if this reply completes it."""
        self.heard_at = now
        if isinstance(reply, wire.Received):
            self.is_received = self.id in reply.ids
        if isinstance(reply, wire.Behind | wire.Received):
            self.behind = reply if isinstance(reply, wire.Behind) and not self.is_received else None
        if self.is_received or not isinstance(reply, wire.Received):
            self.accounted_for_at = now
        if isinstance(reply, wire.Refused):
            raise RefusedError(cast(Refusal, reply.reason), reply.message)
        if isinstance(reply, wire.Part):
            parts = self._parts.setdefault(reply.answer, [])
            if reply.index == len(parts):
                parts.append(reply)
            if len(parts) == reply.count:
                return wire.joined(parts)
        return None


class Asker:
    """Opening it raises `NoAnswerError` at once if the topics for questions are missing or forbidden.

    It asks one question at a time. `tell` is given a line for a person when the answer is slow to come.
    """

    def __init__(self, connection: Connection, tell: Callable[[str], None] = lambda _: None) -> None:
        self._connection = connection
        self._tell = tell
        self._questions = connection.topic("questions" if connection.tenant is None else "tasks")
        self._answers = connection.topic("answers")
        self._cluster = Cluster(connection, LIBRARY_CLIENT_ID)
        self._producer = Producer(self._cluster)
        self._consumer: Consumer | None = None
        self._position = 0
        self._turn = asyncio.Lock()

    async def __aenter__(self) -> Self:
        try:
            await self._cluster.start()
            with self._as_no_answer():
                topics = [self._questions, self._answers]
                existing = await retrying(lambda: self._cluster.refresh(topics), _RETRY_SECONDS)
            if missing := [topic for topic in topics if topic not in existing]:
                names = "the pool's name" if self._connection.tenant is None else "the pool's name and the tenant's"
                raise NoAnswerError(f"there is no topic {missing[0]}: check {names}")
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._drop_consumer()
        self._producer.close()
        self._cluster.close()

    async def ask(self, question: Question[Found], patience: float = SILENCE_SECONDS) -> Answer[Found]:
        """Raises `RefusedError`, or `NoAnswerError` if no worker shows a sign of life in `patience` seconds."""
        async with self._turn:
            try:
                pending = _Pending(question, asyncio.get_running_loop().time())
            except UnicodeEncodeError:
                raise RefusedError("malformed", "the question has text that is not valid Unicode") from None
            if len(pending.value) > wire.QUESTION_BYTES:
                size = f"{len(pending.value):,} bytes, and a worker takes {wire.QUESTION_BYTES:,}"
                raise RefusedError("too_large", f"the question has {size}")
            with self._as_no_answer():
                await self._skip_to_the_end()
                text = await self._await_answer(pending, patience)
        answer: Answer[Found] = msgspec.json.decode(text, type=Answer[found_type(question)])  # type: ignore[misc]
        return answer

    async def until_read(self, ends: Mapping[str, Mapping[int, int]], patience: float = SILENCE_SECONDS) -> Reading:
        """Wait until the worker has read all that is before these offsets, which are by input and by partition."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            reading = (await self.ask(AskReading(), patience)).found
            if all(
                reading.offsets.get(topic, {}).get(partition, 0) >= end
                for topic, partitions in ends.items()
                for partition, end in partitions.items()
            ):
                return reading
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            patience = SILENCE_SECONDS

    async def _await_answer(self, pending: _Pending, patience: float) -> bytes:
        clock = asyncio.get_running_loop().time
        await self._send(pending)
        started = clock()
        has_told_of_backlog = False
        has_told_of_silence = False
        while True:
            for reply in await self._replies_to(pending.key):
                if text := pending.take(reply, clock()):
                    return text
            now = clock()
            has_waited_in_vain = now - started > wire.LONGEST_WAIT_SECONDS
            if pending.behind and (pending.behind.is_stuck or has_waited_in_vain):
                raise NoAnswerError(f"the worker cannot come to the question: {pending.behind.cause}")
            if has_waited_in_vain:
                raise NoAnswerError(f"the worker has not come to the question in {wire.LONGEST_WAIT_SECONDS:g} s")
            silence = now - (pending.heard_at or started)
            if silence > (SILENCE_SECONDS if pending.heard_at else patience):
                raise NoAnswerError(f"no worker leads pool {self._connection.pool}: nothing came on {self._answers}")

            if pending.behind and not has_told_of_backlog:
                self._tell(f"waiting for the worker: {pending.behind.cause}")
                has_told_of_backlog = True
            # The leader that read it may have died before it answered, and its successor knows nothing of it.
            if now - pending.accounted_for_at > _ASK_AGAIN_SECONDS:
                await self._send(pending)
                if not has_told_of_silence:
                    self._tell("waiting for a worker to answer")
                    has_told_of_silence = True

    async def _send(self, pending: _Pending) -> None:
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                await self._producer.send((self._questions, 0), pending.key, pending.value)
        except TimeoutError:
            raise NoAnswerError(f"no broker took the question on {self._questions} in {SILENCE_SECONDS:g} s") from None
        pending.accounted_for_at = asyncio.get_running_loop().time()
        pending.is_received = False

    async def _skip_to_the_end(self) -> None:
        self._drop_consumer()
        self._position = await retrying(lambda: self._cluster.offset((self._answers, 0), LATEST), _RETRY_SECONDS)

    async def _replies_to(self, key: bytes) -> list[wire.Reply]:
        """Those that come next, with any that are for everybody."""

        async def read() -> list[bytes | None]:
            consumer = self._consumer = self._consumer or Consumer(self._cluster, self._answers, {0: self._position})
            try:
                stretches = await consumer.read(_POLL_SECONDS)
            except errors.KafkaError:
                self._drop_consumer()
                raise
            self._position = consumer.positions[0]
            records = (record for each in stretches for record in zip(each.keys, each.values, strict=True))
            return [value for its_key, value in records if its_key in (key, None)]

        replies = []
        for value in await retrying(read, _RETRY_SECONDS):
            with contextlib.suppress(msgspec.DecodeError):  # a newer worker's, or no worker's at all
                replies.append(wire.decode_reply(value or b""))
        return replies

    def _drop_consumer(self) -> None:
        if self._consumer:
            self._consumer.close()
            self._consumer = None

    @contextlib.contextmanager
    def _as_no_answer(self) -> Iterator[None]:
        try:
            yield
        except NOT_ALLOWED:
            rights = f"to write to {self._questions} and read {self._answers}"
            raise NoAnswerError(f"not allowed {rights}: the broker's ACLs refuse it") from None
        except errors.KafkaError as error:
            raise NoAnswerError(f"could not ask through {self._questions}: {error}") from None

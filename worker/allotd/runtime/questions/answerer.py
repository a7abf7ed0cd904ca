"""Takes questions from Kafka, and writes the replies there. Only a leader does, outside its transactions.

Nothing here is needed for scheduling, so no failure here ends a term. Whoever gets no reply asks again.
"""

import asyncio
import contextlib
import math
import secrets
from collections.abc import AsyncIterator, Coroutine, Sequence
from functools import partial
from typing import Any

from aiokafka import errors

from allotd.analysis.whereabouts import NotQuickError
from allotd.answers import wire
from allotd.answers.questions import RefusedError
from allotd.connection import CannotRunError, Connection
from allotd.engine.plugins import Plugins
from allotd.kafka.cluster import LATEST, Cluster
from allotd.kafka.consumer import Consumer
from allotd.kafka.errors import retrying
from allotd.kafka.producer import Producer
from allotd.logs import logger
from allotd.messages.codes import Topic
from allotd.messages.commands import Question
from allotd.runtime.log import INPUTS
from allotd.runtime.pool_reader import PoolReader, UnavailableError
from allotd.runtime.questions.copies import Copies
from allotd.runtime.questions.inbox import Inbox, Lane, Waiting
from allotd.runtime.questions.replying import Ends, explains_no_live_work, packed_answer
from allotd.runtime.status import Status, TenantInput
from allotd.state.pool import Pool

_CLIENT_ID = "allotd-answers"  # brokers keep quotas by client id, and large answers must not use up the rounds'
_QUICK_SHARE = 0.05  # of the leader's time
_TURN_SECONDS = 0.005  # between two questions, whoever asks, since each costs some requests to Kafka
_CATCH_UP_SECONDS = 0.5
_LOOK_SECONDS = 0.005
_TICK_SECONDS = 0.25
_WRITE_SECONDS = 10
_REST_SECONDS = 5  # after an asker's topic could not be written
_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 5.0
_DEPOSED_SECONDS = 1.5  # a leader that has committed nothing for longer may have been replaced
_BEHIND_SECONDS = 1
_STUCK_SECONDS = 10  # behind an open transaction


class Answerer:
    def __init__(self, cluster: Cluster, status: Status, plugins: Plugins, copies: Copies) -> None:
        self._cluster = cluster
        self._connection = cluster.connection
        self._status = status
        self._plugins = plugins
        self._copies = copies
        self._loop = asyncio.get_running_loop()
        self._producer = Producer(cluster)
        self._reader = PoolReader(status, _QUICK_SHARE)
        self._inbox = Inbox()
        self._turn = asyncio.Lock()
        self._next_turn = 0.0
        self._quick_turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._reminding: set[str | None] = set()  # the askers whose next reminder is not due yet

    def start(self) -> None:
        self._status.on_question.append(self._receive_from_tenant)
        self._spawn(self._read_questions())
        self._spawn(self._keep_reminding())

    async def close(self) -> None:
        self._status.on_question.remove(self._receive_from_tenant)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._producer.close()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    # Receiving

    def _receive_from_tenant(self, tenant: str, question: Question) -> None:
        self._receive(tenant, question.body)

    def _receive(self, tenant: str | None, message: bytes) -> None:
        new_lane = self._inbox.add(tenant, message, self._loop.time())
        if new_lane:
            self._spawn(self._serve(new_lane))

    async def _read_questions(self) -> None:
        """A standby reads too, so that it stands at the end when it takes the lead."""
        topic = self._connection.topic("questions")
        pause = _FIRST_RETRY_SECONDS
        while True:
            with contextlib.suppress(errors.KafkaError, CannotRunError):
                end = await self._cluster.offset((topic, 0), LATEST)
                with contextlib.closing(Consumer(self._cluster, topic, {0: end})) as consumer:
                    while True:
                        stretches = await consumer.read(1)
                        pause = _FIRST_RETRY_SECONDS
                        if self._status.role == "leader":
                            for value in (value for stretch in stretches for value in stretch.values):
                                self._receive(None, value or b"")
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_RETRY_SECONDS)

    # Answering

    async def _serve(self, lane: Lane) -> None:
        """A lane has one question in hand at a time, so each lock on its way serves the askers in turn."""
        while question := self._inbox.take(lane):
            is_given_up = self._loop.time() - question.since > wire.LONGEST_WAIT_SECONDS
            if is_given_up or self._status.role != "leader":
                continue
            async with self._turn:
                await asyncio.sleep(max(0.0, self._next_turn - self._loop.time()))
                self._next_turn = self._loop.time() + _TURN_SECONDS
            await self._write(lane.tenant, question.id.encode(), await self._replies_to(question, lane))

    async def _replies_to(self, question: Waiting, lane: Lane) -> Sequence[wire.Reply]:
        ends = await self._ends_of_inputs(lane.tenant)
        await self._catch_up(lane.tenant, ends)
        if not self._surely_leads():
            return []
        work = partial(packed_answer, self._status, self._plugins, lane.tenant, question.body, ends)

        def is_quick(pool: Pool) -> bool:
            return lane.kind != "long" or (
                question.kind == "explain" and explains_no_live_work(lane.tenant, question.body, pool)
            )

        def answer_if_quick(pool: Pool) -> bytes | None:
            try:
                return work(pool, in_leader=True) if is_quick(pool) else None
            except NotQuickError:
                return None

        try:
            packed = None
            # A busy leader can be read only after its next commit, so the pool as it is now says whether to try.
            if self._status.pool and is_quick(self._status.pool):
                async with self._quick_turn:
                    packed = await self._reader.read(answer_if_quick)
            packed = packed or await self._copies.run(work)
        except RefusedError as error:
            return [wire.Refused(error.reason, str(error))]
        except UnavailableError:
            return []
        except Exception:
            logger.exception("a question could not be answered")
            return [wire.Refused("failed", "the worker failed to answer; its log says why")]
        return wire.cut(packed, secrets.token_hex(4))

    async def _ends_of_inputs(self, tenant: str | None) -> Ends | None:
        connection = self._connection.for_tenant(tenant)
        kinds: Sequence[Topic] = INPUTS if tenant is None else ["tasks"]
        names = {connection.topic(kind): kind for kind in kinds}
        try:
            ends = await retrying(
                lambda: self._cluster.offsets(list(names), LATEST, committed=False), _CATCH_UP_SECONDS
            )
        except (errors.KafkaError, CannotRunError):
            return None
        return {(names[name], index): end for (name, index), end in ends.items()}

    async def _catch_up(self, tenant: str | None, ends: Ends | None) -> None:
        """Wait a moment for rounds to read what was sent before the question. The answer says what they have not."""
        deadline = self._loop.time() + _CATCH_UP_SECONDS
        while self._loop.time() < deadline:
            journal = self._status.journal
            is_behind = journal and ends and any(journal.unread(ends, tenant).values())
            if self._surely_leads() and not is_behind:
                return
            await asyncio.sleep(_LOOK_SECONDS)

    def _surely_leads(self) -> bool:
        """One that wakes from a pause takes itself for the leader until it next tries to commit."""
        return self._status.role == "leader" and self._loop.time() - self._status.heard < _DEPOSED_SECONDS

    async def _write(self, tenant: str | None, key: bytes | None, replies: Sequence[wire.Reply]) -> None:
        topic = self._connection.for_tenant(tenant).topic("answers")
        try:
            for reply in replies:
                async with asyncio.timeout(_WRITE_SECONDS):
                    await self._cluster.partitions([topic])  # the producer would go on looking for a missing one
                    await self._producer.send((topic, 0), key, wire.encode_reply(reply))
        except (errors.KafkaError, CannotRunError, TimeoutError) as error:
            if key is not None:
                logger.warning("an answer could not be written", topic=topic, cause=repr(error))
            await asyncio.sleep(_REST_SECONDS)

    # Signs of life

    async def _keep_reminding(self) -> None:
        """Tell those who wait that their questions are in hand, or why their topics have not been read that far."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            if not self._surely_leads():
                continue
            notices: dict[str | None, list[wire.Reply]] = {}
            for id, read in self._status.tenants.items():
                if read.trouble or read.lag_seconds > _BEHIND_SECONDS:
                    notices[id] = [_why_behind(self._connection.for_tenant(id).topic("tasks"), read)]
            for tenant, waiting in self._inbox.unanswered().items():
                notices.setdefault(tenant, []).insert(0, wire.Received([question.id for question in waiting]))
            for tenant in notices.keys() - self._reminding:
                self._reminding.add(tenant)
                self._spawn(self._remind(tenant, notices[tenant]))

    async def _remind(self, tenant: str | None, notices: list[wire.Reply]) -> None:
        await self._write(tenant, None, notices)
        if tenant is not None:  # an operator soon turns to the journal, and so must hear at once
            await asyncio.sleep(wire.REMINDER_SECONDS - _TICK_SECONDS)
        self._reminding.remove(tenant)


def _why_behind(topic: str, read: TenantInput) -> wire.Behind:
    if read.trouble:
        return wire.Behind(read.cause, is_stuck=read.trouble in ("missing", "lost"))
    if read.stalled_seconds:
        cause = f"a producer's open transaction has held {topic} back for {math.ceil(read.stalled_seconds)} s"
        return wire.Behind(cause, is_stuck=read.stalled_seconds > _STUCK_SECONDS)
    return wire.Behind(f"{topic} has a backlog of {read.lag:,} messages, which are read in order", is_stuck=False)


@contextlib.asynccontextmanager
async def answering(connection: Connection, status: Status, plugins: Plugins, copies: Copies) -> AsyncIterator[None]:
    with contextlib.closing(Cluster(connection, _CLIENT_ID)) as cluster:
        answerer = Answerer(cluster, status, plugins, copies)
        answerer.start()
        try:
            yield
        finally:
            await answerer.close()

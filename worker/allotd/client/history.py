"""Finds what became of work before this client heard of it, by reading the events backwards.

Questions asked together share one pass. An id that was never used would take all of the events, so the worker is asked.
"""

import asyncio
from collections.abc import AsyncGenerator, Collection, Container
from contextlib import aclosing, suppress

from allotd.client.decoding import KNOWN_TYPES, read_event
from allotd.client.reader import EventReader, key_of, read_heading
from allotd.client.watcher import joined
from allotd.connection import CannotRunError, Connection
from allotd.kafka.links import abandon
from allotd.messages.events import AnyEvent, JobAssigned

_BEFORE_ASKING_SECONDS = 0.25  # in which recent work is found


class _Question:
    def __init__(self, id: str, types: frozenset[str]) -> None:
        self.id, self.types = id, types
        self.found: AnyEvent | None = None
        self.answered = False


class EventHistory:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._open: list[_Question] = []
        self._turn = asyncio.Lock()

    async def last(self, id: str, types: frozenset[str]) -> AnyEvent | None:
        """The latest event of one of these types about this work, if Kafka still has it."""
        question = _Question(id, types)
        self._open.append(question)
        async with self._turn:
            if not question.answered:
                # They stay open until the pass ends, for the next caller to take up if this one is cancelled.
                await self._search(list(self._open))
                self._open = [other for other in self._open if not other.answered]
        return question.found

    async def _search(self, questions: list[_Question]) -> None:
        found: dict[_Question, AnyEvent] = {}
        reading = asyncio.create_task(self._read_back(questions, found))
        asking = asyncio.create_task(self._until_known_unused(questions, found))
        try:
            done, _ = await asyncio.wait([reading, asking], return_when=asyncio.FIRST_COMPLETED)
        finally:
            abandon(reading)
            abandon(asking)
        for task in done:
            task.result()
        for question in questions:
            question.found, question.answered = found.get(question), True

    async def _read_back(self, questions: list[_Question], found: dict[_Question, AnyEvent]) -> None:
        wanted: dict[tuple[str, str], list[_Question]] = {}
        for question in questions:
            for event_type in question.types:
                wanted.setdefault((event_type, question.id), []).append(question)
        async with EventReader(self._connection) as reader, aclosing(_whole_events(reader, wanted)) as events:
            async for key, event in events:
                for question in wanted[key]:
                    found.setdefault(question, event)
                if len(found) == len(questions):
                    break

    async def _until_known_unused(self, questions: list[_Question], found: Container[_Question]) -> None:
        """Returns only if all that has not been found is about ids that, by the worker's word, were never used."""
        from allotd.answers.questions import AskUnused
        from allotd.client.asking import Asker

        await asyncio.sleep(_BEFORE_ASKING_SECONDS)
        unused: set[str] = set()
        with suppress(CannotRunError):  # no worker runs, or this user may not ask
            async with Asker(self._connection) as asker:
                ids = [question.id for question in questions if question not in found]
                unused.update((await asker.ask(AskUnused(ids))).found)
        while not all(question in found or question.id in unused for question in questions):
            await asyncio.sleep(_BEFORE_ASKING_SECONDS)


async def _whole_events(
    reader: EventReader, wanted: Collection[tuple[str, str]]
) -> AsyncGenerator[tuple[tuple[str, str], AnyEvent], None]:
    """The events with a wanted type and id, newest first. The parts of a long job.assigned are joined."""
    job: JobAssigned | None = None  # held back until the event before it has been seen
    async for values in reader.backwards({key_of(id) for _, id in wanted}):
        for value in values:
            heading = read_heading(value)
            key = heading.type, heading.id
            event = read_event(value) if heading.type in KNOWN_TYPES and key in wanted else None
            if job and isinstance(event, JobAssigned) and event.more:
                job = joined(event, job)
                continue
            if job:
                yield ("job.assigned", job.id), job
            job = event if isinstance(event, JobAssigned) else None
            if event and not job:
                yield key, event
    if job:
        yield ("job.assigned", job.id), job

"""Finds what became of work before this client heard of it, by reading the events backwards.

Questions asked together share one pass, which the worker guides to the places that matter.
"""

import asyncio
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing

from allotd.client.decoding import KNOWN_TYPES, read_event
from allotd.client.guide import Guide
from allotd.client.reader import EventReader, key_of, read_heading
from allotd.client.watcher import joined
from allotd.connection import Connection
from allotd.messages.events import AnyEvent, JobAssigned


class _Question:
    def __init__(self, id: str, types: frozenset[str]) -> None:
        self.id = id
        self.types = types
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
        wanted: dict[tuple[str, str], list[_Question]] = {}
        for question in questions:
            for event_type in question.types:
                wanted.setdefault((event_type, question.id), []).append(question)
        with Guide(self._connection, {question.id for question in questions}) as guide:
            async with (
                EventReader(self._connection) as reader,
                aclosing(_whole_events(reader, guide, wanted)) as events,
            ):
                async for key, event in events:
                    for question in wanted[key]:
                        found.setdefault(question, event)
                    if len(found) == len(questions):
                        break
        for question in questions:
            question.found = found.get(question)
            question.answered = True


async def _whole_events(
    reader: EventReader, guide: Guide, wanted: Collection[tuple[str, str]]
) -> AsyncGenerator[tuple[tuple[str, str], AnyEvent], None]:
    """The events with a wanted type and id, newest first. The parts of a long job.assigned are joined."""
    job: JobAssigned | None = None  # held back until the event before it has been seen
    async for values in reader.backwards({key_of(id) for _, id in wanted}, guide=guide.whereabouts):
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

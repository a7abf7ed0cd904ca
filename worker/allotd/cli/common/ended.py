"""Ended work, from the events of a pool, of a tenant or of a simulated file. It needs no worker."""

import math
from collections.abc import Iterable, Iterator
from contextlib import aclosing
from typing import Literal

from allotd.analysis.ended import NEEDED_EVENTS, EndedSearch, latest
from allotd.answers.ended import EndedListing, EndedState, EndedWork, Wanted
from allotd.answers.questions import AskIds
from allotd.answers.whereabouts import Whereabouts
from allotd.cli.common.options import run_async
from allotd.cli.common.progress import Progress
from allotd.cli.common.subject import Subject
from allotd.client.decoding import read_event
from allotd.client.guide import Guide
from allotd.client.reader import EventReader, key_of, read_heading
from allotd.connection import Connection
from allotd.messages.events import Event
from allotd.messages.tenancy import as_tenant_sees
from allotd.messages.wire import type_of

_NEEDED_TYPES = frozenset(type_of(form) for form in NEEDED_EVENTS)


def ended_work(subject: Subject, wanted: Wanted) -> EndedListing:
    if subject.connection:
        return run_async(read_ended(subject.connection, wanted, math.inf if subject.at is None else subject.at))
    return _in_file(subject, wanted)


async def read_ended(
    connection: Connection,
    wanted: Wanted,
    until: float = math.inf,
    *,
    only_latest: bool = False,
    guide: Guide | None = None,
) -> EndedListing:
    search = EndedSearch(wanted, until, only_latest=only_latest)
    keys = set(map(key_of, wanted.ids)) or None
    whereabouts = guide.whereabouts if guide else None
    async with EventReader(connection) as reader, aclosing(reader.backwards(keys, until, whereabouts)) as stretches:
        with Progress() as progress:
            async for values in stretches:
                progress("reading the events")
                search.add(_needed(values))
                if search.is_done:
                    return EndedListing(search.found())
        oldest = await reader.oldest()
    # A tenant's events have gaps in `seq`. A pool's begin above 1 if it was imported, or its topic was made again.
    began_late = connection.tenant is None and oldest is not None and oldest.seq > 1
    if reader.has_lost_events or began_late:
        return _kept_from(oldest.time if oldest else None, wanted, search)
    return EndedListing(search.found())


async def read_ended_tasks(
    connection: Connection, id: str, state: EndedState | Literal["ended"] = "ended"
) -> EndedListing:
    """This task or job, or the tasks of this array."""
    with Guide(connection, [id]) as guide:
        return await read_ended(connection, Wanted(state, ids=frozenset([id])), guide=guide)


async def read_ending(
    connection: Connection, id: str, whereabouts: Whereabouts | None, until: float = math.inf
) -> EndedWork | None:
    """How this task or job last ended."""
    guide = Guide(connection, [id], whereabouts) if whereabouts else None
    listing = await read_ended(connection, Wanted(ids=frozenset([id])), until, only_latest=True, guide=guide)
    return latest(listing.work, id)


def _needed(values: Iterable[bytes]) -> Iterator[Event]:
    return (read_event(value) for value in values if read_heading(value).type in _NEEDED_TYPES)


def _in_file(subject: Subject, wanted: Wanted) -> EndedListing:
    from allotd.cli.common.loading import simulate

    assert subject.file is not None
    first: list[Event] = []
    events: list[Event] = []

    def note(published: list[Event]) -> None:
        if not first:
            first.extend(published[:1])
        needed = [event for event in published if type(event) in NEEDED_EVENTS]
        if subject.tenant is not None:
            needed = as_tenant_sees(event for event in needed if event.tenant == subject.tenant)
        events.extend(needed)

    with Progress() as progress:
        loaded = simulate(
            subject.file, None, subject.at, subject.tenant, progress, on_round=lambda _, decided: note(decided.events)
        )
    loaded.answer(AskIds([]), subject.tenant)  # refuses a tenant that the file lacks
    search = EndedSearch(wanted)
    search.add(reversed(events))
    opened_with_a_state = first[0].seq > 1 if first else loaded.source.pool.seq > 0
    if opened_with_a_state:
        return _kept_from(first[0].time if first else None, wanted, search)
    return EndedListing(search.found())


def _kept_from(oldest: float | None, wanted: Wanted, search: EndedSearch) -> EndedListing:
    """The events begin only at that time."""
    covers_the_period = oldest is not None and wanted.since is not None and oldest < wanted.since
    is_complete = search.is_done or (covers_the_period and not search.has_open_entries)
    return EndedListing(search.found(), is_complete, None if is_complete else oldest)

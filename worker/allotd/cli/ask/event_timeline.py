"""A timeline from events. A worker keeps no past, but a tenant may read its events, and that takes no engine."""

import json
import math
import re
from collections.abc import Iterable

from allotd.analysis.ended import ending_in
from allotd.answers.ended import cause_in, decoded
from allotd.answers.timeline import Moment, Past
from allotd.answers.whereabouts import Whereabouts
from allotd.client.decoding import KNOWN_TYPES, read_event
from allotd.client.reader import EventReader, read_heading
from allotd.connection import Connection
from allotd.messages import events
from allotd.messages.events import Event
from allotd.messages.work import job_of

_MAIN_ONLY = "only the latest events and its main ones were read; --timeline reads them all"


async def read_past(connection: Connection, id: str, whereabouts: Whereabouts | None, until: float = math.inf) -> Past:
    """From the latest events and those at its `whereabouts`; with none, from all that Kafka has."""

    async def guide() -> Whereabouts | None:
        # What the pool cannot place could take all of the events.
        return whereabouts and Whereabouts([span for span in whereabouts.spans if span[0]])

    may_concern = _sign_of(id).search
    found: list[Event] = []
    async with EventReader(connection) as reader:
        async for values in reader.backwards(None, until, guide):
            known = (
                read_event(value) for value in filter(may_concern, values) if read_heading(value).type in KNOWN_TYPES
            )
            found += (event for event in known if event.time <= until and _concerns(event, id))
    found.reverse()
    past = past_in(found, id)
    if past.ending and (whereabouts is None or whereabouts.is_exact):
        past.ended = ending_in(found, id)
    began = whereabouts.spans[0][0] if whereabouts and whereabouts.spans else 0.0
    if reader.has_passed_over_some and began <= reader.unbroken_since:
        past.earlier = _MAIN_ONLY
    elif reader.has_lost_events and began <= reader.unbroken_since:
        past.earlier = "what came before is no longer kept"
    return past


def _sign_of(id: str) -> re.Pattern[bytes]:
    """Every event that concerns the work has its id, its job's, or that of one of its tasks. Few others do."""
    own, its_job = (json.dumps(each, ensure_ascii=False).encode(errors="replace") for each in (id, job_of(id) or id))
    return re.compile(b'%s["/]|%s' % (re.escape(own[:-1]), re.escape(its_job)))


def past_in(in_order: Iterable[Event], id: str) -> Past:
    past = Past([], None, None)
    for event in in_order:
        moment = _moment(event) if _concerns(event, id) else None
        if moment is None:
            continue
        if past.ending and moment.id == job_of(id):
            continue  # after a task has ended, its job's doings are not its own
        if type(event) is not events.JobReleased:  # its tasks' moments tell that
            past.moments.append(moment)
        if moment.id in (id, job_of(id)) and moment.what != "rejected":
            past.ending = moment if moment.what in ("released", "failed") else None
    return past


def _concerns(event: Event, id: str) -> bool:
    """A job's timeline has its tasks' moments, and a task's has its job's. Each has the evictions that made room."""
    named = getattr(event, "id", None)
    if type(event) is events.MessageRejected:
        return named == id
    family = {id, job_of(id) or id}
    if type(event) is events.TaskEvicted and event.by in family:
        return True
    return named is not None and (named in family or job_of(named) == id)


def _moment(event: Event) -> Moment | None:
    when = event.time, event.round
    match event:
        case events.TaskPending() | events.JobPending():
            return Moment(*when, "pending", event.id, reason=event.reason)
        case events.TaskAssigned():
            return Moment(*when, "assigned", event.id, event.host)
        case events.TaskOverdue():
            return Moment(*when, "overdue", event.id, detail="its executor is asked whether it still runs")
        case events.TaskEvicted():
            return Moment(
                *when, "evicted", event.id, event.host, event.reason, event.by, cause_in(decoded(event.result))
            )
        case events.TaskReleased():
            return Moment(*when, "released", event.id, event.host, event.reason)
        case events.ArrayEnded(reason="FAILED"):
            return Moment(*when, "failed", event.id, detail=f"{event.failed:,} of its tasks failed")
        case events.JobReleased() | events.ArrayEnded():
            return Moment(*when, "released", event.id, reason=event.reason)
        case events.TaskFailed() | events.JobFailed():
            return Moment(*when, "failed", event.id, reason=event.reason, detail=event.message)
        case events.MessageRejected():
            return Moment(*when, "rejected", event.id or "", reason=event.reason, detail=event.message)
    return None

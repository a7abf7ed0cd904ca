"""Rebuilds a pool while following one task or job through its rounds. This loads NumPy and Numba."""

import functools
import math
import time

from allotd.analysis.ended import ending_in
from allotd.analysis.timeline import Timeline
from allotd.analysis.workload import FileLine
from allotd.answers.explanation import Explained
from allotd.answers.questions import Answer, AskExplain
from allotd.answers.timeline import Past
from allotd.cli.ask.event_timeline import past_in
from allotd.cli.common.loading import Loaded, finder_of, open_history, played_back, simulate
from allotd.cli.common.options import run_async
from allotd.cli.common.progress import Progress
from allotd.cli.common.subject import Subject
from allotd.engine.fit.finder import Finder
from allotd.engine.rounds import Decided
from allotd.journal.entries import Round
from allotd.messages.commands import AdoptTask, Rejection
from allotd.messages.decode import Decoder, readable_id
from allotd.messages.events import Event, MessageRejected
from allotd.messages.tenancy import as_tenant_sees, work_id
from allotd.runtime.recovery.history import History, Replica
from allotd.runtime.replay.past import Playback, with_import


def trace(subject: Subject, id: str) -> tuple[Answer[Explained], Past]:
    """For an operator. The hosts that were chosen are judged as they were at the time."""
    timeline = Timeline(id)
    events: list[Event] = []  # of a file, which may be one that can be read only once
    with Progress() as progress:
        if subject.connection:
            loaded = run_async(_trace_live(subject, timeline, progress))
        else:
            loaded = _trace_file(subject, timeline, events, progress)
    answer = loaded.answer(AskExplain(id, with_command=True), None)
    found = answer.found.work
    if found:
        found.kind = found.kind or timeline.kind
        if found.running:
            found.running.why = timeline.why[id] or found.running.why
        for part in found.parts or ():
            part.why = timeline.why.get(part.first or "") or part.why
    return answer, Past(
        timeline.moments, timeline.ending(), "what came before is no longer kept", ending_in(events, id)
    )


def trace_tenant_in_file(subject: Subject, id: str) -> tuple[Answer[Explained], Past]:
    """A tenant's timeline comes from its own events, as it would in a live pool."""
    assert subject.file is not None
    events: list[Event] = []

    def follow(_: Finder, decided: Decided) -> None:
        events.extend(as_tenant_sees(event for event in decided.events if event.tenant == subject.tenant))

    with Progress() as progress:
        loaded = simulate(subject.file, None, subject.at, subject.tenant, progress, on_round=follow)
    past = past_in(events, id)
    past.ended = ending_in(events, id)
    return loaded.answer(AskExplain(id, with_command=True), subject.tenant), past


def _trace_file(subject: Subject, timeline: Timeline, events: list[Event], progress: Progress) -> Loaded:
    """It adds the events that may concern the work to `events`."""
    assert subject.file is not None
    root = timeline.id.partition("/")[0]
    adoptions: set[int | None] = set()  # lines
    is_first_round = True

    def watch(line: FileLine) -> None:
        if line.type == "task.adopt" and readable_id(line.value) == timeline.id:
            adoptions.add(line.number)

    def follow(finder: Finder, decided: Decided) -> None:
        nonlocal is_first_round
        for event in decided.events:
            if (work_id(event) or "").startswith(root):
                events.append(event)
            if type(event) is MessageRejected:
                adoptions.discard(event.source.line)
                timeline.refuse(decided.delta, Rejection(event.reason, event.message, event.id))
        if is_first_round:  # the file may have opened with a state
            timeline.open(finder.pool, decided.delta)
            is_first_round = False
        timeline.follow(decided.delta)
        timeline.judge(finder, decided.delta, lambda: bool(adoptions))

    return simulate(subject.file, None, subject.at, None, progress, watch, follow)


async def _trace_live(subject: Subject, timeline: Timeline, progress: Progress) -> Loaded:
    assert subject.connection
    async with open_history(subject.connection) as history:
        asked = time.time()
        playback = await through_journal(history, math.inf if subject.at is None else subject.at, timeline, progress)
        return played_back(playback, subject.at, asked)


async def through_journal(history: History, until: float, timeline: Timeline, progress: Progress) -> Playback:
    replica = await with_import(history, await _opening(history, until, timeline.id, progress), until)
    playback, finder = Playback(history, replica, until), finder_of(replica.pool)
    timeline.open(replica.pool)
    async for entry in playback.rounds(functools.partial(progress, "reading the journal")):
        for *_, rejection in entry.rejections():
            timeline.refuse(entry.delta, rejection)
        timeline.follow(entry.delta)
        timeline.judge(finder, entry.delta, functools.partial(_adopts, entry, timeline.id))
    return playback


async def _opening(history: History, until: float, id: str, progress: Progress) -> Replica:
    """A snapshot from before the work was submitted, looking twice as far back each time; or else the oldest."""
    reading = functools.partial(progress, "reading a snapshot")
    times = [kept.time for kept in history.snapshots if kept.resume >= history.journal.start and kept.time <= until]
    replica, back = await history.opening(until, reading), 1
    while replica.pool.state_of(id) and back < len(times):
        back = min(2 * back, len(times))
        replica = await history.opening(times[-back], reading)
    return Replica() if replica.pool.state_of(id) and history.journal.start == 0 else replica


def _adopts(round: Round, id: str) -> bool:
    decoder = Decoder()
    return any(
        isinstance(command, AdoptTask) and command.task.id == id and offset not in read.rejections
        for read in round.messages
        if read.topic == "hosts"
        for offset, command in zip(read.offsets, decoder.decode_all(read.values, read.topic), strict=True)
    )

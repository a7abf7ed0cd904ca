"""What a worker would make of some messages, if it read them all in its next round."""

import msgspec

from allotd.analysis.explain import why_it_stays
from allotd.analysis.redaction import words_for
from allotd.analysis.scope import Scope
from allotd.answers.plan import Fate, Plan
from allotd.answers.questions import AskPlan
from allotd.engine.engine import Engine
from allotd.engine.fit.finder import Finder
from allotd.engine.rounds import Batch, Conditions
from allotd.messages import events
from allotd.messages.decode import Decoder
from allotd.messages.events import Event, MessageRejected
from allotd.messages.tenancy import as_tenant_sees
from allotd.messages.work import job_of

_STAYS_EXPLAINED = 20  # each may take a search


def next_events(engine: Engine, messages: Batch, now: float) -> list[Event]:
    """Changes the engine's pool, which must be a copy. Time that it has not seen counts against no lease."""
    now = max(now, engine.pool.time)
    decided = engine.run_round([messages], now, Conditions(absent=now - engine.pool.time)).events
    while engine.busy:
        decided += engine.run_round([], now).events
    return decided


def plan(engine: Engine, scope: Scope, asked: AskPlan, now: float) -> Plan:
    """Changes the pool, likewise. A tenant's messages are taken as from its topic, and it gets only its own events."""
    pool = engine.pool
    commands = Decoder().decode_all([text.encode() for _, text in asked.messages], None, scope.tenant)
    lines = [number for number, _ in asked.messages]
    decided = next_events(engine, Batch(asked.file, None, lines, commands, tenant=scope.tenant), now)
    if scope.tenant is not None:
        decided = as_tenant_sees(event for event in decided if event.tenant == scope.tenant)

    planned = Plan(
        rejected=[event for event in decided if isinstance(event, MessageRejected)],
        work=_fates(decided),
        events=[msgspec.Raw(msgspec.json.encode(event)) for event in decided],
    )
    finder = Finder(pool, engine.finder.plugins)
    for host in sorted((pool.hosts.by_slot[slot] for slot in pool.hosts.draining), key=lambda host: host.id):
        for task in filter(scope.owns, pool.tasks_on(host.slot)):
            id = scope.own_id(task.id)
            planned.staying[id] = host.id
            if len(planned.why_staying) < _STAYS_EXPLAINED:
                planned.why_staying[id] = words_for(scope, why_it_stays(finder, task) or "")
    return planned


def _fates(decided: list[Event]) -> list[Fate]:
    fates: dict[str, Fate] = {}
    for event in decided:
        if fate := _fate(event):
            if earlier := fates.get(fate.id):
                fate.evicted = fate.evicted or earlier.evicted
            fates[fate.id] = fate
    for fate in fates.values():  # a job's events stand for its tasks, and come after theirs
        if fate.state == "waiting" and not fate.reason and (job := fates.get(job_of(fate.id) or "")):
            fate.state, fate.reason = job.state, job.reason
    return list(fates.values())


def _fate(event: Event) -> Fate | None:
    match event:
        case events.TaskAssigned():
            return Fate(event.id, "running", event.host)
        case events.TaskPending() | events.JobPending():
            return Fate(event.id, "waiting", None, event.reason, event.message)
        case events.TaskFailed() | events.JobFailed():
            return Fate(event.id, "failed", None, event.reason, event.message)
        case events.TaskOverdue():
            return Fate(event.id, "failed", event.host, "TIME_LIMIT", "unless its executor says that it has ended")
        case events.TaskEvicted():
            return Fate(event.id, "waiting", evicted=event)
        case events.TaskReleased():
            return Fate(event.id, "released", event.host, event.reason)
    return None

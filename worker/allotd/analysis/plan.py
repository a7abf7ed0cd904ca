"""What a worker would make of some messages, if it read them all in its next round."""

from allotd.answers.plan import Fate, Plan
from allotd.engine.engine import Engine
from allotd.engine.plugins import Plugins
from allotd.engine.rounds import Batch, Conditions
from allotd.messages import events
from allotd.messages.events import Event, MessageRejected
from allotd.messages.work import job_of
from allotd.state.pool import Pool


def next_events(pool: Pool, plugins: Plugins, messages: Batch, now: float) -> list[Event]:
    """Changes the pool, which must be a copy. Time that it has not seen counts against no lease."""
    engine, now = Engine(pool, plugins), max(now, pool.time)
    decided = engine.run_round([messages], now, Conditions(absent=now - pool.time)).events
    while engine.busy:
        decided += engine.run_round([], now).events
    return decided


def plan(pool: Pool, plugins: Plugins, messages: Batch, now: float) -> Plan:
    """Changes the pool, likewise."""
    decided = next_events(pool, plugins, messages, now)
    fates: dict[str, Fate] = {}
    for event in decided:
        if fate := _fate(event):
            if earlier := fates.get(fate.id):
                fate.evicted = fate.evicted or earlier.evicted
            fates[fate.id] = fate
    for fate in fates.values():  # a job's events stand for its tasks, and come after theirs
        if fate.state == "waiting" and not fate.reason and (job := fates.get(job_of(fate.id) or "")):
            fate.state, fate.reason = job.state, job.reason
    rejected = [event for event in decided if isinstance(event, MessageRejected)]
    draining = sorted((pool.hosts.by_slot[slot] for slot in pool.hosts.draining), key=lambda host: host.id)
    staying = {task.id: host.id for host in draining for task in pool.tasks_on(host.slot)}
    return Plan({}, rejected, list(fates.values()), staying, decided)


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

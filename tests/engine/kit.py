"""Builds messages, and runs them through the engine so that a test reads as a transcript.

pool = Bench(host("oak", cpu=2))
assert pool.send(task("a", cpu=2), task("b")) == ["a starts on oak", "b waits: INSUFFICIENT_RESOURCES"]
"""

import io
import json
from collections import Counter
from unittest.mock import patch

import msgspec

from allotd.analysis.simulation import Simulation, add_line
from allotd.analysis.workload import read_lines
from allotd.engine.rounds import Batch
from allotd.messages.decode import Decoder
from allotd.state.changes import Hold, PriorityHold, Unhold

_RESOURCES = ("cpu", "memory", "gpu", "disk", "network", "seats", "dongles")
_LABELS = ("zone", "rack")
_LINES = {
    "task.assigned": "{id} starts on {host}",
    "task.ready": "{id} may start",
    "task.overdue": "{id} is overdue",
    "job.assigned": "{id} is placed",
    "task.pending": "{id} waits: {reason}",
    "job.pending": "{id} waits: {reason}",
    "task.failed": "{id} fails: {reason}",
    "job.failed": "{id} fails: {reason}",
    "task.evicted": "{id} leaves {host}: {reason}",
    "task.released": "{id} ends: {reason}",
    "job.released": "{id} ends",
    "array.ended": "{id} ends as an array: {reason}",
    "host.wanted": "a host of {template} is wanted",
    "host.unwanted": "a host of {template} is unwanted: {reason}",
    "message.rejected": "rejected: {reason}",
}


def _gathered(fields):
    """Resources may be given as keywords. With none, it is one cpu."""
    resources = {name: fields.pop(name) for name in _RESOURCES if name in fields}
    return {"resources": resources or {"cpu": 1}, **fields}


def host(id, **fields):
    labels = {name: fields.pop(name) for name in _LABELS if name in fields}
    return {"type": "host.set", "id": id, "labels": labels | fields.pop("labels", {}), **_gathered(fields)}


def template(id, **fields):
    return host(id, **{"max": 100} | fields) | {"type": "template.set"}


def task(id, **fields):
    return {"type": "task.submit", "id": id, **_gathered(fields)}


def adopt(id, on, **fields):
    return task(id, host=on, **fields) | {"type": "task.adopt"}


def many(count, build, prefix, **fields):
    """many(2, task, "t") is t0 and t1."""
    return [build(f"{prefix}{index}", **fields) for index in range(count)]


def part(name, count=1, **fields):
    return {"name": name, "count": count, **_gathered(fields)}


def job(id, *parts, **fields):
    return {"type": "job.submit", "id": id, "tasks": list(parts), **fields}


def rule(kind, level="host", **fields):
    return {"kind": kind, "level": level, **fields}


def quota(group, **fields):
    return {"type": "quota.set", "group": group, **fields}


def unquota(group):
    return {"type": "quota.delete", "group": group}


def policy(**fields):
    return {"type": "policy.set", **fields}


def _about(type):
    return lambda id, **fields: {"type": type, "id": id, **fields}


finish, cancel = _about("task.finish"), _about("task.cancel")
resize, cancel_job = _about("job.resize"), _about("job.cancel")
update, remove = _about("host.update"), _about("host.remove")
update_task, update_job = _about("task.update"), _about("job.update")
stopped, preparing, running = _about("task.stopped"), _about("task.preparing"), _about("task.running")
untemplate = _about("template.delete")
unavailable, machine_stopped = _about("host.unavailable"), _about("host.stopped")
heartbeat, sync = _about("host.heartbeat"), _about("host.sync")


def crash(id, **fields):
    return finish(id, failed=True, **fields)


def tenant(id, **fields):
    return {"type": "tenant.set", "id": id, **fields}


untenant = _about("tenant.delete")


def by(tenant, *items):
    """These messages, as they come by a tenant's topic."""
    return [message | {"tenant": tenant} for message in flat(items)]


def flat(items):
    return [message for item in items for message in (flat(item) if isinstance(item, list | tuple) else [item])]


def encoded(message):
    return (message if isinstance(message, str) else json.dumps(message)).encode()


def batches(*items):
    """As `batch`, for messages of which some have a `tenant`."""
    decoder, found = Decoder(), []
    for line in read_lines(io.BytesIO(b"\n".join(map(encoded, flat(items))))):
        add_line(found, "test", line, decoder.decode(line.value, None, line.tenant))
    return found


def batch(*items):
    """For calling `Engine.run_round` itself."""
    decoder, messages = Decoder(), flat(items)
    commands = [decoder.decode(encoded(message), None) for message in messages]
    return Batch("test", None, list(range(1, len(messages) + 1)), commands)


def steps_in_a_round(steps):
    return patch("allotd.engine.steps.ROUND_STEPS", steps)


def as_dicts(events):
    return json.loads(msgspec.json.encode(events))


def transcript(events):
    """A line for each event, but for acknowledgements and listings."""
    return [
        _LINES[event["type"]].format(**event) + (f" by {event['by']}" if "by" in event else "")
        for event in events
        if event["type"] in _LINES
    ]


def holds_among(changes):
    return [change for change in changes if isinstance(change, Hold | PriorityHold | Unhold)]


class Bench:
    """A pool on a workload's clock. The messages that it opens with are its first round, and must be valid."""

    def __init__(self, *opening, plugins=None):
        self._simulation = Simulation("test", plugins)
        self.pool, self.engine = self._simulation.pool, self._simulation.engine
        self.events = []
        self.running = {}  # task id: host, by the events alone
        self.waiting = {}  # task or job id: its latest reason, likewise
        self.at_rest = None  # to be called after each round that leaves nothing to do
        self.echoes = False  # each round is printed, for pytest to show of a failure
        self.opening = self.send(*opening, at=0)
        assert not self.of("message.rejected")

    def send(self, *items, at=None):
        """One round, a second after the last unless `at` is given. Returns all that happened since the last."""
        at = self._simulation.now + 1 if at is None else at
        messages = [item if isinstance(item, str) else item | {"at": at} for item in flat(items)]
        lines = read_lines(io.BytesIO(b"\n".join(map(encoded, messages))))
        before = len(self.events)
        for decided in self._simulation.run(lines, until=at):
            for event in (events := as_dicts(decided.events)):
                self._follow(event)
            if self.echoes:
                print(f"--- at {self.pool.time}", *transcript(events), *holds_among(decided.delta.changes), sep="\n")
            if self.at_rest and not self.engine.busy:
                self.at_rest()
        return transcript(self.events[before:])

    def wait(self, until):
        return self.send(at=until)

    def of(self, type, id=None):
        return [event for event in self.events if event["type"] == type and id in (None, event.get("id"))]

    def last(self, type, id=None):
        return self.of(type, id)[-1]

    def by_host(self):
        return Counter(self.running.values())

    def by_group(self):
        return Counter(self.pool.tasks[id].group.path for id in self.running)

    def _follow(self, event):
        self.events.append(event)
        kind, id = event["type"], event.get("id")
        if kind.endswith(".pending"):
            self.waiting[id] = event["reason"]
        elif kind.startswith(("task.", "job.")) and kind not in ("task.ready", "task.overdue"):
            self.waiting.pop(id, None)
            self.running.pop(id, None)
            if kind == "task.assigned":
                self.running[id] = event["host"]


def started(pool, id):
    return pool.of("task.assigned", id)[0]["time"]

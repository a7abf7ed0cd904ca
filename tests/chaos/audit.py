"""Holds a pool's events to the messages that were sent, with books of its own. It imports nothing from allotd."""

import itertools
import json
import time
from collections import Counter, defaultdict

from confluent_kafka import Consumer, KafkaError, TopicPartition

ANSWERS = {"task.assigned", "task.pending", "task.failed", "job.assigned", "job.pending", "job.failed"}
_REWORDED_FOR_TENANTS = {"tenant", "message", "by", "by_tenant"}


def topic_reader(brokers, topic, **settings):
    """It reads the first partition, and the pool's topics of messages and of events have no other."""
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": "unused",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 50,
            "reconnect.backoff.max.ms": 500,
            "topic.metadata.refresh.interval.ms": 1000,
            "socket.timeout.ms": 5000,
            "socket.connection.setup.timeout.ms": 3000,
            "log_level": 0,
        }
        | settings
    )
    consumer.assign([TopicPartition(topic, 0, 0)])
    return consumer


def read_topic(brokers, topic, timeout=300):
    consumer = topic_reader(brokers, topic, **{"enable.partition.eof": True})
    values, deadline = [], time.monotonic() + timeout
    try:
        while time.monotonic() < deadline:
            for record in consumer.consume(10_000, 0.2):
                if not record.error():
                    values.append(json.loads(record.value()))
                elif record.error().code() == KafkaError._PARTITION_EOF:
                    return values
        raise TimeoutError(f"could not read {topic} to its end")
    finally:
        consumer.close()


def is_command(message):
    return any("meta" in part for part in message.get("tasks", [message]))


class Books:
    def __init__(self, sent):
        self.violations = []
        self.limits = {}  # ("host" or "group", name): amounts
        self.tasks = {}  # id: (group, amounts)
        self.job_of = {}
        self.job_size = Counter()
        self.unanswered = set()
        self.unacknowledged = 0
        self.commands = set()  # the tasks and jobs that real agents run. truth.py judges how they end.
        for message in sent:
            self._enter(message)
        self.used = defaultdict(Counter)
        self.host_of = {}
        self.attempts = Counter()
        self.ended = set()

    def _enter(self, message):
        if is_command(message):
            self.commands.add(message["id"])
        match message:
            case {"type": "host.set", "id": name, "resources": amounts}:
                self.limits["host", name] = amounts
                self.unacknowledged += 1
            case {"type": "host.update" | "tenant.set"}:
                self.unacknowledged += 1
            case {"type": "quota.set", "group": name, "max": amounts}:
                self.limits["group", name] = amounts
                self.unacknowledged += 1
            case {"type": "task.submit", "id": task, "group": group, "resources": amounts}:
                self.tasks[task] = group, amounts
                self.unanswered.add(task)
            case {"type": "job.submit", "id": job, "group": group, "tasks": parts}:
                self.unanswered.add(job)
                for part in parts:
                    for index in range(part["count"]):
                        self.tasks[f"{job}/{part['name']}/{index}"] = group, part["resources"]
                        self.job_of[f"{job}/{part['name']}/{index}"] = job
                        self.job_size[job] += 1

    def check(self, holds, violation, evidence):
        if not holds:
            self.violations.append(f"{violation}: {evidence}")
        return holds

    def read_round(self, events):
        started = Counter()
        for event in events:
            if event["type"] in ANSWERS:
                self.unanswered.discard(event["id"])
            is_about_a_command = event.get("id", "").partition("/")[0] in self.commands
            match event["type"]:
                case "task.assigned":
                    self._assign(event)
                    started[self.job_of.get(event["id"])] += 1
                case "task.failed" | "job.failed":
                    self.check(is_about_a_command, "work failed", event)
                    self.ended.update(self._tasks_of(event["id"]))
                case "task.evicted" | "task.released":
                    self.check(
                        is_about_a_command or event.get("reason") != "HOST_LOST", "a healthy host was lost", event
                    )
                    self._free(event)
                case "message.applied":
                    self.unacknowledged -= 1
                case "message.rejected":
                    self._reject(event, is_about_a_command)
        for job, count in started.items():
            self.check(job is None or count == self.job_size[job], "half a job", f"{count} tasks of {job}")

    def _reject(self, event, is_about_a_command):
        """A finish may cross an eviction, and an agent that restarts sends its finishes again.

        Any other refusal means input read twice, or state lost.
        """
        task = event.get("id")
        may_come_late = task in self.ended and (is_about_a_command or self.attempts[task] > 1)
        is_harmless = event["reason"] == "STALE_ATTEMPT" or (event["reason"] == "UNKNOWN_ID" and may_come_late)
        self.check(is_harmless, "a good message was rejected", event)

    def _tasks_of(self, id):
        return [task for task, job in self.job_of.items() if job == id] if id in self.job_size else [id]

    def _assign(self, event):
        task = event["id"]
        if not self.check(task in self.tasks, "assigned, but never submitted", event):
            return
        self.attempts[task] += 1
        is_waiting = task not in self.host_of and task not in self.ended
        if self.check(is_waiting and event["attempt"] == self.attempts[task], "assigned twice", event):
            self.host_of[task] = event["host"]
            for account in self._accounts(task):
                self.used[account].update(self.tasks[task][1])
                within = all(self.used[account][name] <= most for name, most in self.limits.get(account, {}).items())
                self.check(within, f"{account[0]} over its limit", f"{account[1]} at {event}")

    def _free(self, event):
        task = event["id"]
        self.check(task not in self.ended and self.host_of.get(task) == event.get("host"), "freed in error", event)
        if task in self.host_of:
            for account in self._accounts(task):
                self.used[account].subtract(self.tasks[task][1])
            del self.host_of[task]
        if event["type"] == "task.released":
            self.ended.add(task)

    def _accounts(self, task):
        ancestry = itertools.accumulate(self.tasks[task][0].split("/"), lambda parent, name: f"{parent}/{name}")
        return [("host", self.host_of[task]), *(("group", group) for group in ancestry)]


def audit(sent, events):
    """What is wrong, given a load in which jobs restart whole or never, and only commands can fail."""
    books = Books(sent)
    for previous, event in itertools.pairwise([{"seq": 0}, *events]):
        books.check(event["seq"] == previous["seq"] + 1, "seq is broken", f"{event['seq']} follows {previous['seq']}")
    for _, events_of_round in itertools.groupby(events, key=lambda event: event["round"]):
        books.read_round(events_of_round)
    books.check(not books.unanswered, "never answered", sorted(books.unanswered)[:10])
    books.check(not books.unacknowledged, "hosts and quotas not acknowledged once each", books.unacknowledged)
    books.check(books.ended == set(books.tasks), "never ended", sorted(set(books.tasks) - books.ended)[:10])
    return books.violations


def audit_tenant(tenant, own_events, events):
    """What is wrong with a tenant's `events`, which must be exactly its part of the pool's, once each and in order.

    In this load, a tenant's work is whatever has an id with its prefix.
    """
    prefix = f"{tenant}:"
    part = [event for event in events if event.get("id", "").startswith(prefix) and _is_for_senders(event)]
    for own, whole in itertools.zip_longest(own_events, part, fillvalue={}):
        expected = {name: value for name, value in whole.items() if name not in _REWORDED_FOR_TENANTS}
        expected |= {name: whole[name].removeprefix(prefix) for name in ("id", "job") if name in whole}
        if whole.get("by", "").startswith(prefix):
            expected["by"] = whole["by"].removeprefix(prefix)
        if {name: value for name, value in own.items() if name != "message"} != expected:
            return [f"a tenant's events differ from its part of the pool's: {tenant} has {own} for {whole}"]
    return []


def _is_for_senders(event):
    """An executor's report that is refused is the executor's affair."""
    return not event.get("source", {}).get("topic", "").endswith(".hosts")


def audit_starts(started, events):
    """What is wrong with the starts that executors were ordered, each a host, an id and an attempt."""
    assigned = {(e["host"], e["id"], e["attempt"]) for e in events if e["type"] == "task.assigned"}
    wrong = [start for start, count in Counter(started).items() if count > 1 or start not in assigned]
    return [f"started twice, or never assigned: {wrong[:10]}"] if wrong else []


def audit_times(events, began, ended):
    """What is wrong with the times of a run's events, given the true times at which it began and ended."""
    untrue = [event for event in events if not began - 60 < event["time"] < ended + 60]
    return [f"round time followed a clock that jumped: {untrue[0]}"] if untrue else []

"""A question about one piece of work reads little more than its own records, however many others have come since."""

import asyncio
import json
import time
from functools import partial

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions

from allotd.cli.common import output_start, task_output
from allotd.client import Client, guide, reader
from allotd.kafka.producer import partition_of
from tests.engine.kit import crash, finish, host, job, many, part, quota, task

CROWD = 1_000  # other records, between any two steps of the work's life
ECHO = {"command": ["echo", "hello"]}


class Busy:
    """A pool, or a tenant's part of one, in which the test is the agent, and much else goes on."""

    def __init__(self, topics, allotd):
        self.topics, self.allotd, self.read = topics, allotd, 0
        self._crowds = 0
        self.producer = Producer({"bootstrap.servers": topics.connection.brokers})
        self.partitions = 1 if topics.connection.tenant else 8

    def write(self, kind, values, partition=0, key=None, **fields):
        for value in values:
            self.producer.produce(self.topics.topic(kind), json.dumps(value), key, partition=partition, **fields)
        self.producer.flush()

    def step(self, *messages):
        """One task comes between these and a crowd, since a reader needs the event after those that it wants."""
        self._crowds += 1
        others = many(CROWD + 1, task, f"other{self._crowds}-", cpu=99, group=self.group)
        for some in (messages, others[:1], others[1:]):
            self.write("tasks", some)
            self.topics.settle()
            time.sleep(0.03)

    @property
    def group(self):
        return self.topics.connection.tenant or "default"

    def print(self, id, text, attempt=1, clock=0, **fields):
        key = id.partition("/")[0]
        to = partial(self.write, "output", partition=partition_of(key.encode(), self.partitions))
        piece = {"id": id, "attempt": attempt, "host": "h", **fields}
        pieces = [piece | {"text": text, "grace": 0}, piece | {"at": len(text), "end": True}]
        to(pieces, key=key, timestamp=int((time.time() + clock) * 1000))
        return to

    def __call__(self, *words, status=0):
        self.read = 0
        return self.allotd(*words, *self.topics.flags, status=status).stdout


@pytest.fixture
def busy(allotd, allotd_pool, monkeypatch, request):
    allotd_pool.send(host("h", cpu=8, lease=3_600), quota("*"))
    is_tenant = getattr(request, "param", None) == "tenant"
    found = Busy(allotd_pool.add_tenant("ml") if is_tenant else allotd_pool, allotd)
    poll = reader.TopicReader.poll

    async def counted(self, *wait):
        records = await poll(self, *wait)
        found.read += len(records.offsets)
        return records

    monkeypatch.setattr(reader.TopicReader, "poll", counted)
    monkeypatch.setattr(reader, "_STRIDE", 10)
    for patience in ("_HEAD_START_SECONDS", "_SILENCE_SECONDS", "_PATIENCE_SECONDS"):
        monkeypatch.setattr(guide, patience, 60)
    monkeypatch.setattr(output_start, "_USUAL_SKEW_SECONDS", 0.01)
    return found


def look_up(busy, id):
    async def get():
        async with Client(busy.topics.connection) as client:
            work = await client.get(id)
            return work and (work.latest, await work.placed() if work.state != "waiting" else None)

    busy.read = 0
    return asyncio.run(get())


@pytest.mark.parametrize("busy", ["operator", "tenant"], indirect=True)
def test_old_work_is_found_without_reading_the_rest(busy):
    own = {"group": busy.group, "meta": ECHO}
    crowd = partial(busy.write, "output", [{"id": "other", "text": "x" * 200}] * CROWD, key="other")
    chatter = partial(crowd, partition=partition_of(b"old", busy.partitions))
    chatter()
    busy.step(
        task("old", retries=1, **own),
        task("runs", **own),
        task("waits", cpu=99, **own),
        job("gang", part("p", 2), group=busy.group),
        *(task(f"many/{n}", array={"size": 2}, **own) for n in range(2)),
    )
    busy.print("old", "first\n")
    busy.step(finish("gang/p/0"), finish("many/0"))
    busy.write("tasks", [crash("old")])
    busy.topics.wait_for("task.assigned", id="old", attempt=2)
    busy.step()
    busy.print("old", "second\n", attempt=2)
    chatter()
    busy.step(finish("old", attempt=2, result={"exit": 0}), finish("gang/p/1"), crash("many/1"))

    all_events = busy.topics.events()
    for id in ("old", "runs", "waits", "gang", "gang/p/0", "many/1"):
        told = json.loads(busy("explain", id, "--json"))
        assert busy.read < CROWD, id
        events = [each for each in all_events if each.get("id") == id and each["type"].startswith("task.")]
        own_moments = [each["what"] for each in told["timeline"] if each["id"] == id]
        if events:
            assert {each["type"][5:] for each in events} == set(own_moments), id
    outcome = json.loads(busy("explain", "old", "--json"))["outcome"]
    assert [attempt["reason"] for attempt in outcome["attempts"]] == ["FAILED", "FINISHED"]
    assert json.loads(busy("explain", "gang", "--json"))["outcome"]["started"] is not None

    latest, placed = look_up(busy, "old")
    assert (latest.reason, placed.attempt) == ("FINISHED", 2)
    assert look_up(busy, "waits")[0].reason == busy.topics.wait_for("task.pending", id="waits")["reason"]
    assert busy.read < CROWD
    assert (look_up(busy, "mistyped"), busy.read < CROWD) == (None, True)
    too_many_for_the_leader = asyncio.run(guide.ask_whereabouts(busy.topics.connection, ["old"] * 99))
    assert too_many_for_the_leader.spans == asyncio.run(guide.ask_whereabouts(busy.topics.connection, ["old"])).spans

    assert (busy("logs", "old"), busy.read < 2 * CROWD) == ("first\nsecond\n", True)
    assert (busy("logs", "mistyped", status=1), busy.read) == ("", 0)
    busy("rerun", "old", "--id", "again")
    assert busy.topics.wait_for("task.assigned", id="again")["meta"] == ECHO
    busy("rerun", "many", "--failed", "--id", "more")
    assert busy.topics.wait_for("task.assigned", id="more/1")["meta"] == ECHO


def moved_ids():
    """Those whose output goes elsewhere once there are nine partitions."""
    return (id for id in map("t{}".format, range(99)) if partition_of(id.encode(), 8) != partition_of(id.encode(), 9))


def add_a_partition(busy):
    admin = AdminClient({"bootstrap.servers": busy.topics.brokers})
    topic = busy.topics.topic("output")
    admin.create_partitions([NewPartitions(topic, 9)])[topic].result()
    while len(admin.list_topics(topic).topics[topic].partitions) < 9:
        time.sleep(0.05)


def test_it_is_found_despite_wrong_clocks_and_more_partitions(busy, monkeypatch):
    busy.step()
    moved = next(moved_ids())
    busy.step(task("late"), task(moved))
    busy.print("late", "slow\n", clock=-3_000)
    busy.print(moved, "before\n")
    busy.step(finish("late", result={"exit": 0}), finish(moved, result={"exit": 0}))
    assert busy("logs", "late") == "slow\n"

    add_a_partition(busy)
    assert busy("logs", moved, "--raw") == "before\n"

    # Events, too, have the times of a machine's clock, which may be off the pool's either way.
    offset_at = reader.TopicReader.offset_at
    monkeypatch.setattr(reader, "_LONGEST_ROUND", 10)
    for error in (-1_000, 1_000):
        monkeypatch.setattr(reader.TopicReader, "offset_at", lambda self, time, by=error: offset_at(self, time + by))
        timeline = json.loads(busy("explain", "late", "--json"))["timeline"]
        assert [each["what"] for each in timeline] == ["assigned", "released"]


def test_an_attempt_that_has_just_begun_is_found_despite_a_slow_clock_and_more_partitions(busy):
    moved = next(moved_ids())
    busy.write("tasks", [task("late"), task(moved)])
    busy.topics.settle()
    busy.print("late", "slow\n", clock=-3_000)
    assert busy("logs", "late") == "slow\n"
    add_a_partition(busy)
    busy.print(moved, "as before\n")
    assert busy("logs", moved) == "as before\n"


@pytest.mark.parametrize("agent_knows", [False, True])
def test_a_follower_finds_output_in_another_partition_than_it_expected(busy, monkeypatch, agent_knows):
    """The partition is added before it begins, and the agent does not know yet; or afterwards, and the agent does."""
    monkeypatch.setattr(task_output, "_EXACT_PATIENCE_SECONDS", 0.1)
    moved = next(moved_ids())
    busy.write("tasks", [task(moved)])
    busy.topics.settle()
    if not agent_knows:
        add_a_partition(busy)
    follow = task_output.OutputFollower.show_to_the_end

    async def run_meanwhile(*arguments):
        if agent_knows:
            add_a_partition(busy)
            busy.partitions = 9
        busy.print(moved, "all of it\n")
        busy.write("tasks", [finish(moved, result={"exit": 0})])
        await follow(*arguments)

    monkeypatch.setattr(task_output.OutputFollower, "show_to_the_end", run_meanwhile)
    assert busy("logs", moved, "--follow", "--raw") == "all of it\n"


def test_rerun_does_not_take_a_rejected_submission_that_a_slow_clock_gave_the_time_of_the_accepted_one(busy):
    busy.write("tasks", [task("t", meta=ECHO)], timestamp=int((time.time() - 60) * 1000))
    arrived = busy.topics.wait_for("task.assigned", id="t")["time"]
    busy.write("tasks", [task("t", meta={"command": ["false"]})], timestamp=int((arrived - 0.5) * 1000))
    busy.write("tasks", [finish("t")])
    busy.topics.settle()
    busy("rerun", "t", "--id", "again")
    assert busy.topics.wait_for("task.assigned", id="again")["meta"] == ECHO


def test_the_events_of_an_imported_pool_are_not_taken_for_all_the_attempts_of_older_work(busy):
    busy.write("tasks", [task("many/1", array={})])
    busy.topics.settle()
    connection = busy.topics.connection
    whereabouts = asyncio.run(guide.ask_whereabouts(connection, ["many"]))
    assert list(asyncio.run(output_start.read_attempts(connection, "many", whereabouts)).assigned) == [("many/1", 1)]
    whereabouts.spans.insert(0, (whereabouts.now - 3_600,) * 2)  # when another of its tasks started, which still runs
    assert asyncio.run(output_start.read_attempts(connection, "many", whereabouts)) is None

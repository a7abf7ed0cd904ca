"""Producers that know nothing of allotd work unchanged, and both sides keep to the schemas."""

import json
import subprocess
from pathlib import Path

import jsonschema
import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from allotd.broker import java_command
from allotd.client import JobSubmit, Part, QuotaSet
from allotd.messages.wire import topic_of
from allotd.testing.pool import ScratchPool
from tests.messages.samples import SAMPLES

SCHEMAS = Path(__file__).parents[2] / "schemas"
MESSAGES, EVENTS = (
    jsonschema.Draft202012Validator(json.loads((SCHEMAS / f"{name}.schema.json").read_text()))
    for name in ("messages", "events")
)


@pytest.fixture(scope="module", params=[1, 6], ids=["one partition", "six partitions"])
def pool(request, allotd_brokers, tmp_path_factory):
    with ScratchPool(allotd_brokers, tmp_path_factory.mktemp("logs")) as scratch:
        admin = AdminClient({"bootstrap.servers": allotd_brokers})
        admin.create_topics([NewTopic(scratch.topic("tasks"), request.param, 1)])[scratch.topic("tasks")].result()
        scratch.start_worker()
        scratch.send({"type": "quota.set", "group": "*"})
        yield scratch


def with_librdkafka(pool, messages):
    producer = Producer({"bootstrap.servers": pool.brokers})
    for message in messages:
        producer.produce(pool.topic(topic_of(message["type"])), json.dumps(message), message.get("id"))
    assert producer.flush(60) == 0


def with_java(pool, messages):
    lines = "".join(f"{message['id']}\t{json.dumps(message, ensure_ascii=False)}\n" for message in messages)
    producer = java_command("org.apache.kafka.tools.ConsoleProducer", artifact="kafka-tools")
    options = ["--bootstrap-server", pool.brokers, "--topic", pool.topic("tasks"), "--property", "parse.key=true"]
    subprocess.run([*producer, *options], input=lines.encode(), capture_output=True, check=True, timeout=120)


@pytest.mark.parametrize("produce", [with_librdkafka, with_java])
def test_tasks_are_assigned_and_cancelled_in_order(pool, name, produce):
    with_librdkafka(pool, [{"type": "host.set", "id": name, "resources": {"cpu": 30}}])
    ids = [f"{name}-é{n}" for n in range(30)]
    messages = [{"type": "task.submit", "id": id, "resources": {"cpu": "1"}, "require": {"host": name}} for id in ids]
    messages += [{"type": "task.cancel", "id": id} for id in ids[:10]]
    for message in messages:
        MESSAGES.validate(message)
    produce(pool, messages)
    assert {pool.wait_for("task.released", id=id)["reason"] for id in ids[:10]} == {"CANCELLED"}
    assert {pool.wait_for("task.assigned", id=id)["host"] for id in ids[10:]} == {name}
    for event in pool.events():
        EVENTS.validate(event)


def test_kcat_alone_registers_a_host_submits_a_task_and_reads_its_assignment(pool, name):
    kcat = ["kcat", "-b", pool.brokers, "-t"]
    for topic, message in [
        ("hosts", {"type": "host.set", "id": name, "resources": {"cpu": 4}}),
        ("tasks", {"type": "task.submit", "id": name, "resources": {"cpu": 1}, "require": {"host": name}}),
    ]:
        subprocess.run([*kcat, pool.topic(topic), "-P"], input=json.dumps(message), text=True, check=True, timeout=60)
    pool.wait_for("task.assigned", id=name)
    lines = subprocess.check_output([*kcat, pool.topic("events"), "-C", "-e", "-q"], timeout=60).splitlines()
    assert [(e["type"], e["host"]) for e in map(json.loads, lines) if e.get("id") == name] == [("task.assigned", name)]


async def test_every_type_of_event_keeps_to_the_schema(pool, client, name):
    await client.apply(QuotaSet(name, max={"cpu": 2}))
    await client.send(
        {"type": "host.set", "id": name, "resources": {"cpu": 9, "memory": "64Gi", "gpu": 4, "ips": 9}}
        | {"labels": {"zone": "a", "gen": 3, "rack": name}, "numa": [{"cpu": 9, "memory": "64Gi"}], "ports": [[1, 9]]}
    )
    await (await client.submit(JobSubmit(name, [Part("n", {"cpu": 1}, require={"host": name})], name))).placed()
    await client.submit(JobSubmit(f"{name}-late", [Part("n", {"cpu": 3})], name, timeout=0.1))
    full = SAMPLES["task.submit"] | {"id": f"{name}-full", "require": {"host": name}, "after": None, "after_any": None}
    await client.send(full | {"grace": 600, "array": None})
    pool.wait_for("task.assigned", id=f"{name}-full")
    await client.send({"type": "host.sync", "id": name, "executor": "e", "confirms_limits": True})
    pool.wait_for("host.tasks", id=name, executor="e")
    await client.send({"type": "task.update", "id": f"{name}-full", "time_limit": 0.001})
    pool.wait_for("task.overdue", id=f"{name}-full")
    clean_up = {"id": f"{name}-clean", "resources": {"cpu": 1}, "require": {"host": name}, "after_any": [full["id"]]}
    await client.send({"type": "task.submit"} | clean_up)
    await client.cancel(full["id"])
    pool.wait_for("task.assigned", id=f"{name}-clean")
    await client.send({"type": "task.stopped", "id": f"{name}-full", "used": {"cpu_seconds": 1}})
    pool.wait_for("task.ready", id=f"{name}-clean")
    await client.send({"type": "host.sync", "id": name, "nonce": 1})
    pool.wait_for("host.tasks", id=name, nonce=1)
    await client.send({"type": "host.remove", "id": name})
    await client.send({"type": "task.submit", "id": f"{name}-t", "resources": {"licenses": 1}, "timeout": 0.1})
    pool.wait_for("task.evicted", id=f"{name}/n/0")
    assert not await client.cancel(f"{name}-unknown")
    assert await client.cancel_job(name)
    pool.wait_for("job.failed", id=f"{name}-late")
    pool.wait_for("task.failed", id=f"{name}-t")
    rare = {"resources": {"rare": 1}, "array": {"size": 1}}
    await client.send({"type": "template.set", "id": name, "resources": rare["resources"], "max": 1})
    await client.send({"type": "task.submit", "id": f"{name}-array/0"} | rare)
    rented = pool.wait_for("host.wanted", template=name)["id"]
    await client.cancel(f"{name}-array")
    pool.wait_for("array.ended", id=f"{name}-array")
    await client.send({"type": "host.unavailable", "id": rented})
    pool.wait_for("host.unwanted", id=rented)
    events = pool.events()
    for event in events:
        EVENTS.validate(event)
    assert len({event["type"] for event in events}) == len(EVENTS.schema["oneOf"])

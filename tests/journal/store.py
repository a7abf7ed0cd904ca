"""Writes small pools' journals and snapshots to stored/, for every later release to open.

    python -m tests.journal.store

One pool has every kind of record, another has made promises that a later release must keep, and the rest have had
random traffic. Once a release has been made, leave its files as they are, and run this only for a new format.
"""

import asyncio
import lzma
import random
from pathlib import Path

import msgspec

from allotd.engine.engine import Engine
from allotd.journal import frames
from allotd.journal.snapshot import freeze
from allotd.runtime.recovery.loss import accept_loss
from allotd.runtime.settings import Settings
from allotd.state.pool import Pool
from tests.engine import kit
from tests.engine.traffic import EVERYTHING, Traffic
from tests.runtime import virtual
from tests.runtime.messages import finish, host, quota, task, tasks
from tests.runtime.sites import ALL_TOPICS, MemorySite, until

FOLDER = Path(__file__).with_name("stored")
SEEDS = (*range(24), 68, 141, 171, 173)  # the last few meet cases that the others miss
PROMISES_STORED_BY = 100  # seconds
HOSTS = ("gpu", "a", "b", "leased")


class Shelf(msgspec.Struct):
    end: int
    offsets: list[int]
    values: list[bytes | None]
    timestamps: list[int]


class Stored(msgspec.Struct):
    topics: dict[str, Shelf]
    running: dict[str, list[dict]]  # by host, as `host.sync` gave them
    states: dict[str, str]  # of every id
    seq: int


class RandomPool(msgspec.Struct):
    seed: int
    deltas: list[msgspec.Raw]
    snapshot: list[msgspec.Raw]
    usage: dict[str, dict[str, float]]


def job(id, count, cpu=1, **fields):
    rules = [{"kind": "diversity", "level": "rack", "soft": True}]
    parts = [{"name": "node", "count": count, "resources": {"cpu": cpu}, "rules": rules}]
    return {"type": "job.submit", "id": id, "tasks": parts, **fields}


GPU_HOST = {
    "resources": {"cpu": 8, "memory": "32Gi", "gpu": 2},
    "numa": [{"cpu": 4, "memory": "16Gi"}] * 2,
    "ports": [[31000, 31010]],
    "taints": ["gpu"],
}
TRAINING = {"resources": {"cpu": 2, "memory": "4Gi", "gpu": 0.5}, "numa": 1, "ports": 2, "tolerate": ["gpu"]}
BEFORE_THE_SNAPSHOT = [
    ("quotas", [quota("*"), quota("ml", max={"cpu": 12}, guaranteed={"cpu": 2}), quota("old")]),
    ("quotas", [{"type": "policy.set", "hold_after": 2}, {"type": "quota.delete", "group": "old"}]),
    ("hosts", [host("gpu", 8) | GPU_HOST, host("leased", 2, lease=3), host("removed", 1)]),
    ("hosts", [host("a", 4, labels={"rack": "r1"}), host("b", 4, labels={"rack": "r2"})]),
    ("hosts", [task("adopted") | {"type": "task.adopt", "host": "leased"}, {"type": "host.heartbeat", "id": "leased"}]),
    ("tasks", [task("train", group="ml/vision", meta={"image": "träin:1"}) | TRAINING, job("db", 2, restart="job")]),
    ("tasks", [*tasks(4, preemptible=True), task("huge", 99, timeout=1), task("wide", 4), b"junk"]),
    ("hosts", [{"type": "host.remove", "id": "removed"}]),
]
AFTER_IT = [
    ("tasks", [finish("t0"), {"type": "job.resize", "id": "db", "name": "node", "count": 3}]),
    ("tasks", [task("urgent", 2, priority=5), {"type": "task.cancel", "id": "barred"}, job("large", 2, cpu=50)]),
    ("hosts", [{"type": "host.update", "id": "a", "state": "draining"}]),
]


def on(name, message):
    return message | {"require": {"host": name}}


THIRD = job("third", 2, after=["second"])
PROMISES = [
    ("quotas", [quota("*"), {"type": "policy.set", "hold_after": 2}]),
    ("hosts", [host("held", 8), host("chain", 8), host("shared", 4), host("own", 4)]),
    ("tasks", [on("held", task("in-the-way", 4, time_limit=3600)), on("shared", task("used", 4, group="heavy"))]),
    ("tasks", [on("held", task("wide", 8, group="large", time_limit=30))]),
    ("tasks", [on("chain", task(id, max_attempts=1)) for id in ("first", "done", "fails")]),
    ("tasks", [finish("done"), on("chain", task("second", after=["first", "done"])), THIRD]),
    ("tasks", [task("doomed", after=["fails"]), on("chain", task("flaky", max_attempts=3))]),
    ("tasks", [finish("flaky", failed=True), on("own", task("alone", group="loner", rules=[{"kind": "exclusivity"}]))]),
]
AFTER_THE_USE = [("tasks", [finish("used"), on("shared", task("blocker", 4, group="other"))])]


async def running_tasks(site, nonce, hosts=HOSTS):
    await site.send("hosts", [{"type": "host.sync", "id": name, "nonce": nonce} for name in hosts])
    return {name: (await site.wait_for("host.tasks", id=name, nonce=nonce))["tasks"] for name in hosts}


async def play(site, steps, **settings):
    running = site.start(name="worker:1", chance=random.Random(len(site.workers)), chunk_bytes=400, **settings)
    for topic, messages in steps:
        await site.send(topic, messages)
        await asyncio.sleep(1)
    return running


async def make():
    site = MemorySite()
    await site.log.create(ALL_TOPICS)
    await (await play(site, BEFORE_THE_SNAPSHOT)).stop()
    running = await play(site, [], snapshot_bytes=8_000)
    await until(lambda: running.status.snapshots)
    await running.stop()

    await site.send("quotas", [quota("lost")])
    await site.expire("quotas", (await site.log.ends(["quotas"]))["quotas", 0])
    await accept_loss(site.log, Settings(name="operator:1", clock=lambda: 0, chance=random.Random(9)), bool)

    running = await play(site, AFTER_IT)
    on_hosts = await running_tasks(site, "stored")
    await running.stop()
    return await stored(site, running, on_hosts)


async def make_promises():
    site = MemorySite()
    await site.log.create(ALL_TOPICS)
    running = await play(site, PROMISES)
    await asyncio.sleep(PROMISES_STORED_BY - 30)
    await running.stop()
    running = await play(site, AFTER_THE_USE, snapshot_bytes=1)
    await until(lambda: running.status.snapshots)
    await running.stop()
    return await stored(site, running, {})


async def stored(site, running, on_hosts):
    events, pool = await site.events(), running.status.pool
    named = sorted({event["id"] for event in events if "id" in event and event["type"] != "host.tasks"})
    shelves = {topic: site.broker.partitions(topic)[0] for topic in ALL_TOPICS}
    topics = {topic: Shelf(s.end, s.offsets, s.values, s.timestamps) for topic, s in shelves.items()}
    topics["events"] = Shelf(shelves["events"].end, [], [], [])
    return Stored(topics, on_hosts, {id: pool.state_of(id) for id in named}, len(events))


def make_random(seed):
    traffic, pool = Traffic(seed, EVERYTHING, hosts=3 + seed % 6), Pool()
    traffic.on |= {"holds", "dependencies", "memory"}
    engine, deltas = Engine(pool), []
    for number in range(50):
        messages = traffic.next_round(pool) if number else traffic.opening()
        deltas.append(msgspec.Raw(msgspec.msgpack.encode(engine.run_round([kit.batch(messages)], traffic.now).delta)))
    return RandomPool(seed, deltas, list(map(msgspec.Raw, freeze(pool))), all_usage(pool))


def all_usage(pool):
    return pool.usage(0, int(pool.time // 86_400), pool.time)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, making in {"format": make, "promises": make_promises}.items():
        (FOLDER / f"{name}-{frames.FORMAT}.json").write_bytes(msgspec.json.encode(virtual.run(making())) + b"\n")
    pools = msgspec.msgpack.encode([make_random(seed) for seed in SEEDS])
    (FOLDER / f"random-{frames.FORMAT}.msgpack.xz").write_bytes(lzma.compress(pools))

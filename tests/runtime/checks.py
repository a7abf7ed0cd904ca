"""What must be true after any simulation, worked out from the topics alone."""

import asyncio
import json
import zlib
from collections import Counter, defaultdict

import msgspec

from allotd.engine.engine import Engine
from allotd.engine.rounds import Batch
from allotd.journal import frames
from allotd.journal.entries import Round, events_checksum
from allotd.journal.snapshot import digest
from allotd.messages.decode import Decoder
from allotd.runtime.log import TenantTopic
from allotd.runtime.recovery.history import History
from allotd.state.pool import Pool
from tests.runtime.simulation import CARELESS, CEILING_CPU, HOST_CPU
from tests.runtime.sites import read_all


async def check(world):
    await asyncio.sleep(3)  # the last time-outs fall due, and standbys catch up
    events = await world.events()
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1)), "seq is broken"
    check_answers(world.submitted, events)
    check_books(events)
    await check_orders(world.log, events, 2)
    for tenant in world.tenants:
        own = [
            json.loads(value)["seq"] for value in (await read_all(world.log, TenantTopic(tenant, "events"))).values()
        ]
        assert own == [event["seq"] for event in events if event.get("tenant") == tenant], "a tenant's events differ"

    joiner = frames.Joiner()
    entries = [frames.decode_entry(whole) for value in (await world.journal()).values() if (whole := joiner.add(value))]
    rounds = [entry for entry in entries if isinstance(entry, Round)]
    check_inputs(world.sent, rounds)
    pool, published = decide_again(world.log, rounds)
    assert published == list((await read_all(world.log, "events")).values()), "events differ from the journal's"

    loaded = (await (await History.open(world.log)).state()).pool
    for copy in (loaded, *(running.status.pool for running in world.survivors)):
        assert digest(copy) == digest(pool), "a replica differs"


def check_answers(submitted, events):
    answered = {event.get("id") for event in events if event["type"] != "message.rejected"}
    answered |= {event.get("id") for event in events if event.get("reason") == "FORBIDDEN"}  # as its tenant was deleted
    assert answered >= set(submitted), "a submission has no answer"
    assert not [event for event in events if event.get("reason") in ("DUPLICATE_ID", "INTERNAL_ERROR")]
    attempts = Counter((event["id"], event["attempt"]) for event in events if event["type"] == "task.assigned")
    assert max(attempts.values(), default=1) == 1, "an attempt was assigned twice"


def check_books(events):
    running, used = {}, Counter()
    for event in events:
        if event["type"] == "task.assigned":
            running[event["id"]] = dict.fromkeys((event["host"], event["group"]), event["resources"]["cpu"])
            used.update(running[event["id"]])
            assert used[event["host"]] <= HOST_CPU, "a host is over its capacity"
            assert "capped" not in event["group"] or used[event["group"]] <= CEILING_CPU, "a quota came late"
        elif event["type"] in ("task.released", "task.evicted"):
            used.subtract(running.pop(event["id"], {}))
            has_ended = event["type"] == "task.released" or event["reason"] == "TIME_LIMIT"
            assert has_ended or event["host"] != "leased", "a host that beat lost its lease"


async def check_orders(log, events, partitions):
    """Each partition has the starts and stops of its hosts, once each and in order."""
    for partition in range(partitions):
        orders = [json.loads(value) for value in (await read_all(log, "orders", partition)).values()]
        due = [e for e in events if "host" in e and zlib.crc32(e["host"].encode()) % partitions == partition]
        assert [order for order in orders if "host" in order] == due, "orders differ from the events"


def topic_of(messages):
    return TenantTopic(messages.tenant, messages.topic) if messages.tenant else messages.topic


def check_inputs(sent, rounds):
    read = defaultdict(list)
    for messages in (messages for entry in rounds for messages in entry.messages):
        if topic_of(messages) != CARELESS:
            read[topic_of(messages), messages.partition] += messages.offsets
    assert read == {key: list(range(count)) for key, count in sent.items()}, "input was lost or repeated"


def decide_again(log, rounds):
    """The pool and the events that one engine, never interrupted, makes of the recorded messages."""
    pool, decoder, published = Pool(), Decoder(), []
    engine = Engine(pool)
    for entry in rounds:
        batches = [
            Batch(
                log.name(topic_of(read)),
                read.partition,
                read.offsets,
                decoder.decode_all(read.values, read.topic, read.tenant),
                tenant=read.tenant,
            )
            for read in entry.messages
        ]
        events = [
            msgspec.json.encode(event) for event in engine.run_round(batches, entry.time, entry.conditions).events
        ]
        assert events_checksum(events) == entry.events_checksum, f"round {entry.delta.round} is decided otherwise"
        published += events
    return pool, published

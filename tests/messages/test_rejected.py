import json
import tracemalloc

import pytest

from allotd.messages import limits, wire
from allotd.messages.commands import Rejection
from allotd.messages.decode import Decoder
from tests.messages.samples import SAMPLES, accepted, decode, encoded, host, job, sample, task


def raw_task(fields):
    return b'{"type":"task.submit","id":"t","resources":{"cpu": 1},%s}' % fields


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def names(count):
    return [f"r{n}" for n in range(count)]


def assert_rejected(message, reason, *words):
    verdict = decode(message)
    assert isinstance(verdict, Rejection), verdict
    assert verdict.reason == reason, verdict
    assert all(word in verdict.message for word in words), verdict
    assert verdict.message.isprintable() and len(verdict.message) < 1000


@pytest.mark.parametrize(
    "value",
    [
        None,
        b"",
        b" ",
        b"null",
        b"[1, 2]",
        b'"task"',
        b"\xff\xfe\x00\x01",
        b"\x1b[2J",
        b'{"type":',
        b"{'type': 'task.cancel'}",
        b'{"type":"task.cancel","id":"t"} {}',
        b'{"type":"task.cancel","id":"\xff"}',
        b'{"type":"task.cancel","id":"\\ud800"}',
        raw_task(b'"meta":"\xc3"'),
        raw_task(b'"timeout":NaN'),
        raw_task(b'"meta":Infinity'),
        pytest.param(b"[" * 200_000, id="brackets"),
    ],
)
def test_what_is_not_a_json_object_is_malformed(value):
    assert_rejected(value, "MALFORMED")


def test_nan_is_named():
    assert_rejected(task(timeout=float("nan")), "MALFORMED", "JSON has no NaN")


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ({}, "type is missing"),
        ({"type": 3}, "type is 3"),
        ({"type": "task.submitt"}, 'did you mean "task.submit"'),
        ({"type": "round"}, "expected one of task.submit"),
        (task(priorty=3), 'unknown field "priorty" in task.submit: did you mean "priority"?'),
        (task(priorty=False), "priorty"),
        (task(array={"sise": None}), "sise"),
        (task(at=3), "workload file"),
        (task(duration=3), "workload file"),
        (task(rules=[{"kind": "affinity", "lvl": "rack"}]), '"lvl" in rules[0]'),
        (task(require={"zone": {"in": ["a"]}}), '"in" in require.zone'),
        (host(numa=[{"gpu": 1}]), '"gpu" in numa[0]'),
        (job({"priority": 1}), '"priority" in tasks[0]'),
        ({"type": "task.submit", "id": "t"}, "resources is missing"),
        ({"type": "task.submit", "resources": {"cpu": 1}}, "id is missing"),
        (task(id=""), "must not be empty"),
        (task(id=7), "id is 7: expected text"),
        (task(id="a\nb"), "control characters"),
        ({"type": "task.finish", "id": "a\x9b"}, "control characters"),
        (task(priority="3"), 'priority is "3": expected an integer'),
        (task(priority=1.5), "expected an integer"),
        (task(priority=True), "expected an integer"),
        (task(preemptible=1), "true or false"),
        (task(timeout=-1), "timeout is -1"),
        (task(max_attempts=0), "at least 1"),
        (task(strategy="cheapest"), '"pack" or "spread"'),
        (sample("policy.set", strategy="cheapest"), '"pack" or "spread"'),
        (task(numa=-1), "numa is -1"),
        (task(tolerate="gpu"), "expected a list"),
        (task(tolerate=[None]), "tolerate[0] is null"),
        (task(require={"gen": {"min": 5, "max": 3}}), "above max"),
        (task(require={"": "a"}), "must not be empty"),
        (task(rules=[{"kind": "spread"}]), "diversity"),
        (task(rules=[{"kind": "quorum", "max": 2}]), "only diversity and balance"),
        (task(rules=[{"kind": "balance", "max": 0}]), "rules[0].max is 0"),
        (task(rules=[{"kind": "balance"}, {"kind": "balance", "max": 2}]), "earlier rule"),
        *((task(group=path), "group is") for path in ("", "/a", "a/", "a//b", "a ", "a/ b", "*", "a/*")),
        (sample("quota.set", group="*/a"), "only a quota may have it"),
        (host(reserved_for="*"), "reserved_for"),
        (task(resources={"cpu": -1}), "resources.cpu is -1"),
        (task(resources={"cpu": True}), "resources.cpu is true"),
        (task(resources={"cpu": "lots"}), '"500m"'),
        (task(resources={"memory": "4gi"}), 'did you mean "4Gi"'),
        (task(resources={"memory": "800m"}), '"800M"'),
        (task(resources={"memory": 4096}), '"4096Mi"'),
        (host(resources={"disk": 0.5}), '"0.5Gi"'),
        (host(numa=[{"memory": 64}]), "numa[0].memory"),
        (sample("quota.set", max={"memory": 512}), "below 1 MB"),
        (task(resources={"gpu": 1.5}), "share of one device"),
        (host(resources={"gpu": 0.5}), "whole devices"),
        (task(resources={"tasks": 1}), "for quotas"),
        (host(resources={"tasks": 1}), "for quotas"),
        (sample("quota.set", max={"task": 1}), '"tasks"'),
        (host(overcommit={"cpus": 2}), '"cpu"'),
        (host(overcommit={"cpu": 0}), "above 0"),
        (host(labels={"a": [1]}), "labels.a is [1]"),
        (host(labels={"a": "\x1b[31m"}), "control characters"),
        (host(ports=[31000, 32000]), "ports[0] is 31000: expected a list of two"),
        (host(ports=[[9, 1]]), "[9, 1]"),
        (host(ports=[[1, 65536]]), "65535"),
        (host(lease=0), "above 0"),
        (host(cost=-1), "cost is -1"),
        (host(state="up"), '"ready"'),
        (sample("quota.set", weight=0), "above 0"),
        (sample("policy.set", hold_after=0), "above 0"),
        (sample("policy.set", weights={"fit": -1}), "weights.fit"),
        (sample("task.finish", attempt=0), "attempt is 0"),
        (job(), "number of tasks"),
        (job({"count": 0}), "number of tasks"),
        (job({}, {}), "tasks[0] has that name"),
        (job({"name": "a/b"}), "tasks[0].name"),
        (job({}, {"name": "m", "resources": {"mem": 1}}), "tasks[1].resources"),
        (sample("job.resize", count=-1), "count is -1"),
        (sample("task.adopt", using={"gpus": [1]}), "asks for 2"),
        (sample("task.adopt", using={"gpus": [1, 1]}), "once"),
        (sample("task.adopt", using={"gpus": [0, -1]}), "from 0"),
        (sample("task.adopt", using={"ports": [0, 1]}), "from 1"),
        (sample("task.adopt", using={"numa": []}), "using.numa"),
    ],
)
def test_an_invalid_message_says_what_is_wrong(message, words):
    assert_rejected(message, "INVALID", words)


@pytest.mark.parametrize(
    ("slip", "meant"),
    [("gpus", "gpu"), ("CPU", "cpu"), ("mem", "memory"), ("cores", "cpu"), ("memory_mb", "memory"), ("Disk", "disk")],
)
def test_a_near_miss_is_given_the_right_name(slip, meant):
    for message in (task(resources={slip: 1}), host(resources={slip: 1}), sample("quota.set", guaranteed={slip: 1})):
        assert_rejected(message, "INVALID", f'did you mean "{meant}"')


@pytest.mark.parametrize("name", ["tpu", "npu", "ips", "licenses", "gpu_memory", "iops", "example.com/fpga"])
def test_other_names_are_plain_counts(name):
    assert accepted(task(resources={name: 1})).request.resources == ((name, 1000),)


@pytest.mark.parametrize(
    "value",
    [
        raw_task(b'"id":"u"'),
        raw_task(b'"resources":{"cpu": 1}'),
        raw_task(b'"group":"a","group":null'),
        raw_task(b'"meta":1,"meta":2'),
        raw_task(b'"type":"task.cancel"'),
        raw_task(b'"require":{"a":"x","\\u0061":"y"}'),
        b'{"type":"task.submit","id":"t","resources":{"cpu":1,"cpu":64}}',
        b'{"type":"task.finish","id":"t","id":"u"}',
        b'{"type":"task.cancel","id":"t","id":"\\u003A"}',
        b'{"type":"quota.set","group":"a","max":{"cpu":1},"max":{"gpu":1}}',
    ],
)
def test_a_key_given_twice_is_ambiguous(value):
    assert_rejected(value, "INVALID", "twice")


LIMITED = {
    "id": (limits.ID_BYTES, lambda n: task(id="x" * n)),
    "id in bytes": (limits.ID_BYTES // 2, lambda n: task(id="é" * n)),
    "label": (limits.NAME_BYTES, lambda n: host(labels={"a": "x" * n})),
    "group depth": (limits.GROUP_DEPTH, lambda n: task(group="/".join("g" * n))),
    "meta": (limits.META_BYTES, lambda n: task(meta="x" * (n - 2))),
    "result": (limits.RESULT_BYTES, lambda n: sample("task.finish", result="x" * (n - 2))),
    "nonce": (limits.NONCE_BYTES, lambda n: sample("host.sync", nonce="x" * (n - 2))),
    "nesting": (limits.NESTING, lambda n: task(meta=nested(n))),
    "nesting in a part": (limits.NESTING, lambda n: job({"meta": nested(n), "count": None})),
    "message": (limits.MESSAGE_BYTES, lambda n: encoded(task()).ljust(n)),
    "seconds": (limits.SECONDS, lambda n: task(timeout=n)),
    "priority": (limits.PRIORITY, lambda n: task(priority=-n)),
    "bytes": (limits.AMOUNT, lambda n: task(resources={"disk": n})),
    "count": (limits.AMOUNT // 1000, lambda n: task(resources={"cpu": n})),
    "overcommitted": (limits.AMOUNT // 2, lambda n: host(resources={"disk": n}, overcommit={"disk": 2})),
    "overcommit": (limits.OVERCOMMIT, lambda n: host(overcommit={"cpu": n})),
    "ceiling": (limits.QUOTA_AMOUNT, lambda n: sample("quota.set", max={"disk": n})),
    "quantity": (limits.QUANTITY_CHARACTERS, lambda n: task(resources={"cpu": "0" * n})),
    "cost": (limits.COST, lambda n: host(cost=n)),
    "weight": (limits.WEIGHT, lambda n: sample("policy.set", weights={"fit": n})),
    "quota weight": (limits.QUOTA_WEIGHT, lambda n: sample("quota.set", weight=n)),
    "labels": (limits.LABELS, lambda n: host(labels=dict.fromkeys(names(n), "a"))),
    "taints": (limits.TAINTS, lambda n: host(taints=names(n))),
    "gpus": (limits.GPUS, lambda n: host(resources={"gpu": n})),
    "adopted gpus": (limits.GPUS, lambda n: sample("task.adopt", resources={"gpu": n}, using=None)),
    "cells": (limits.NUMA_CELLS, lambda n: host(numa=[{}] * n)),
    "port ranges": (limits.PORT_RANGES, lambda n: host(ports=[[1, 1]] * n)),
    "resources": (limits.RESOURCES, lambda n: task(resources=dict.fromkeys(names(n), 1))),
    "matches": (limits.MATCHES, lambda n: task(prefer=dict.fromkeys(names(n), 1))),
    "values": (limits.MATCH_VALUES, lambda n: task(require={"a": {"not": names(n)}})),
    "rules": (limits.RULES, lambda n: task(rules=[{"kind": "quorum", "name": name} for name in names(n)])),
    "ports": (limits.PORTS, lambda n: task(ports=n)),
    "parts": (limits.JOB_PARTS, lambda n: job(*({"name": name} for name in names(n)))),
    "job tasks": (limits.JOB_TASKS, lambda n: job({"count": n - 1}, {"name": "m"})),
    "resize": (limits.JOB_TASKS, lambda n: sample("job.resize", count=n)),
}


@pytest.mark.parametrize("name", LIMITED)
def test_each_limit_admits_itself_and_no_more(name):
    limit, message = LIMITED[name]
    accepted(message(limit))
    assert_rejected(message(limit + 1), "TOO_LARGE", "limit")


EXTREMES = {
    "exponent": task(resources={"cpu": "1e999999999"}),
    "long exponent": task(resources={"cpu": "1e" + "9" * 60}),
    "digits in text": task(resources={"cpu": "9" * 900_000}),
    "digits": raw_task(b'"priority":' + b"9" * 900_000),
    "readable digits": raw_task(b'"timeout":' + b"9" * 4200),
    "bound": task(require={"a": {"min": 10**400}}),
    "float": raw_task(b'"timeout":1e999999999'),
    "float in meta": raw_task(b'"meta":[1e999]'),
    "digits in meta": raw_task(b'"meta":' + b"9" * 10_000),
    "deep meta": raw_task(b'"meta":' + b"[" * 400_000 + b"]" * 400_000),
    "deep field": raw_task(b'"require":' + b'{"a":' * 150_000),
    "wide": task(tolerate=["a"] * 150_000),
    "id": task(id="x" * 900_000),
    "job bytes": job({"count": limits.JOB_TASKS, "meta": "x" * 16_000}),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_extremes_are_refused_in_little_memory(name):
    value = encoded(EXTREMES[name])
    tracemalloc.start()
    try:
        verdict = Decoder().decode(value, "tasks")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert verdict.reason == "TOO_LARGE" and len(verdict.message) < 300
    assert peak < 64 << 20


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        (task(resources={f"r{n}": 1 for n in range(2000)}), "32"),
        (task(rules=[{"kind": "affinity"}] * 2000), "16"),
        (task(after=[f"t{n}" for n in range(10_000)]), "1,000"),
        (task(grace=3601), "3,600"),
    ],
)
def test_a_refusal_names_the_limit_that_applies(message, limit):
    assert_rejected(message, "TOO_LARGE", f"the limit is {limit}")


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (task(time_limit=-1), "time_limit is -1"),
        (task(time_limit=0), "above 0"),
        (task(require={"cuda": {"min": "new"}}), "a version such as"),
        (task(require={"cuda": {"min": "12.10", "max": "12.4"}}), "above max"),
        ({"type": "host.update", "id": "h", "down_at": 5}, "draining"),
        ({"type": "host.sync", "id": "h", "leaving": True}, "executor is missing"),
        ({"type": "quota.set", "group": "a/*/b"}, "last level"),
        ({"type": "quota.set", "group": "a", "max": {"gpu[model]": 1}}, "gpu[model=h100]"),
        ({"type": "quota.set", "group": "a", "max": {"gpus[model=a]": 1}}, 'did you mean "gpu"'),
    ],
)
def test_a_slip_in_limits_versions_or_plans_is_named(message, words):
    assert_rejected(message, "INVALID", words)


@pytest.mark.parametrize("kind", wire.FORMS)
def test_a_message_belongs_on_one_topic_only(kind):
    for topic in set(wire.CARRIED) - ({"tasks", "hosts"} if kind == "task.finish" else {wire.topic_of(kind)}):
        verdict = decode(sample(kind, typo=1), topic)
        assert (verdict.reason, verdict.id) == ("WRONG_TOPIC", SAMPLES[kind].get("id"))
        assert decode(sample(kind), topic) == verdict


def test_only_a_host_can_take_the_blame_and_only_for_a_failure():
    blame = {"type": "task.finish", "id": "t", "failed": True, "host_fault": True}
    assert decode(blame, "hosts").host_fault
    assert decode(blame).host_fault
    assert decode(blame, "tasks").reason == decode(blame | {"attempt": 2.0}, "tasks").reason == "WRONG_TOPIC"
    assert decode(blame | {"failed": False}, "hosts").reason == "INVALID"
    assert decode(blame | {"unsuited": True}, "hosts").unsuited
    assert decode(blame | {"unsuited": True, "host_fault": False}, "tasks").reason == "INVALID"


def test_the_id_is_given_only_if_it_is_fit_to_repeat():
    ids = [decode(task(id=id, typo=1)).id for id in ("t", "", 7, "a\x00", "x" * 1000)]
    assert ids == ["t", None, None, None, None]
    assert decode(task(meta="x" * limits.MESSAGE_BYTES)).id == "t"

"""One message of each type, with every field, and short ways to decode."""

import json

from allotd.messages.commands import Rejection
from allotd.messages.decode import Decoder

REQUEST = {
    "resources": {"cpu": "500m", "memory": "4Gi", "gpu": 2, "ips": 1},
    "require": {"zone": ["b", "a"], "gen": {"min": 3, "max": 5.5, "not": 4, "exists": True}},
    "prefer": {"ssd": True},
    "tolerate": ["spot", "gpu"],
    "rules": [{"kind": "diversity", "name": "db", "level": "rack", "soft": True, "max": 2}, {"kind": "affinity"}],
    "numa": 1,
    "ports": 2,
    "meta": {"image": "x"},
}
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
TERMS = {"group": "ml/a", "priority": -3, "preemptible": True, "timeout": 1.5, "max_attempts": 2, "strategy": "spread"}
TERMS |= {"ack": True, "time_limit": 60, "grace": 5, "retries": 1, "retry_delay": 30, "traceparent": TRACE}
OPERATORS = {"state": "cordoned", "taints": ["b", "a"], "reserved_for": "ml", "bad_gpus": [3, 1]}
BLAME = {"host_fault": False, "unsuited": False}
USED = {"used": {"cpu_seconds": 1.5, "peak_memory": 4096, "directory": "/srv/t"}}
FIELDS = {
    "task.submit": {
        "id": "t/0",
        **REQUEST,
        **TERMS,
        "after": ["b", "a"],
        "after_any": ["c", "a"],
        "array": {"size": 9, "at_once": 2},
    },
    "task.adopt": {
        "id": "t",
        **REQUEST,
        **TERMS,
        "after": [],
        "after_any": [],
        "array": None,
        "host": "h",
        "using": {"gpus": [3, 1], "numa": [0], "ports": [80, 443]},
    },
    "task.finish": {"id": "t", "attempt": 2, "result": {"exit": 0}, "failed": True} | BLAME | USED,
    "task.stopped": {"id": "t", "attempt": 2, "succeeded": True, "result": 1} | USED,
    "task.preparing": {"id": "t", "attempt": 2},
    "task.running": {"id": "t", "attempt": 2},
    "task.update": {"id": "t", "priority": 4, "time_limit": 9},
    "job.update": {"id": "j", "priority": -4, "time_limit": 9},
    "task.cancel": {"id": "t"},
    "job.submit": {
        "id": "j",
        **TERMS,
        "after": ["a"],
        "after_any": [],
        "restart": "job",
        "tasks": [{"name": "n", "count": 3, **REQUEST}],
    },
    "job.resize": {"id": "j", "name": "n", "count": 0, "ack": True},
    "job.cancel": {"id": "j"},
    "host.set": {
        "id": "h",
        "resources": {"cpu": 8, "memory": "16 GB", "gpu": 4},
        "labels": {"zone": "a", "gen": 3},
        "overcommit": {"cpu": 1.5},
        "numa": [{"cpu": 4, "memory": "8G"}, {"cpu": 4}],
        "ports": [[31000, 32000], [80, 80]],
        "cost": 0.25,
        "lease": 30,
        "fault": "no disk",
        **OPERATORS,
    },
    "host.update": {"id": "h", **OPERATORS, "state": "draining", "down_at": 1000},
    "host.remove": {"id": "h"},
    "host.heartbeat": {"id": "h", "fault": "no disk"},
    "host.sync": {
        "id": "h",
        "nonce": [1, "a"],
        "executor": "e",
        "address": "h.local",
        "keeps": {"t": 2},
        "leaving": True,
        "confirms_limits": True,
        "keeps_tenants_apart": True,
    },
    "quota.set": {
        "group": "ml",
        "max": {"cpu": 40, "tasks": 10, "gpu": 0},
        "guaranteed": {"gpu": 1.5},
        "tier": 1,
        "weight": 2.5,
        "max_waiting": 0,
        "time_limit": 600,
        "grace": 30,
    },
    "quota.delete": {"group": "*"},
    "policy.set": {"strategy": "pack", "weights": {"fit": 0.5}, "spares": 1, "hold_after": 60, "max_waiting": 5}
    | {"half_life": 0, "move_gap": 9},
    "tenant.set": {"id": "ml", "group": "research/ml", "user": "mlsvc"},
    "tenant.delete": {"id": "ml"},
    "template.set": {
        "id": "m",
        "resources": {"cpu": 4, "memory": "8G"},
        "max": 5,
        "min": 1,
        "labels": {"zone": "a"},
        "overcommit": {"cpu": 1.5},
        "numa": [{"cpu": 4, "memory": "8G"}],
        "ports": [[80, 81]],
        "cost": 0.25,
        "lease": 30,
        "taints": ["spot"],
        "reserved_for": "ml",
        "idle": 0,
        "boot_timeout": 120,
        "meta": {"size": "m4"},
    },
    "template.delete": {"id": "m"},
    "host.unavailable": {"id": "m-1"},
    "host.stopped": {"id": "m-1", "unwanted_at": 7.5},
    "config.change": {"messages": [{"type": "quota.set", "group": "ml"}, {"type": "tenant.delete", "id": "ml"}]},
}
SAMPLES = {kind: {"type": kind, **fields} for kind, fields in FIELDS.items()}


def sample(kind, **fields):
    return SAMPLES[kind] | fields


def task(**fields):
    return {"type": "task.submit", "id": "t", "resources": {"cpu": 1}} | fields


def host(**fields):
    return {"type": "host.set", "id": "h", "resources": {"cpu": 1}} | fields


def job(*parts, **fields):
    return {
        "type": "job.submit",
        "id": "j",
        "tasks": [{"name": "n", "resources": {}} | part for part in parts],
    } | fields


def encoded(message):
    return message if message is None or isinstance(message, bytes) else json.dumps(message).encode()


def decode(message, topic=None):
    """Also holds the cached path to the verdict of the first."""
    decoder = Decoder()
    decoder.decode(encoded(task()), None)
    first, again = decoder.decode_all([encoded(message)] * 2, topic)
    assert first == again == Decoder().decode(encoded(message), topic)
    return first


def accepted(message):
    command = decode(message)
    assert not isinstance(command, Rejection), command
    return command

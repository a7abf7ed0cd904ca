"""The demo's pool, and the work that its teams ask for."""

import random
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

STEPS_PER_SECOND = 10
FAILING_HOST = "gpu-03"
QUOTAS = {
    "web": {"cpu": 240},
    "analytics": {"cpu": 320},
    "ml": {"cpu": 480, "gpu": 48},
    "ml/language": {"gpu": 32},
    "ml/vision": {"gpu": 24},
}
HOSTS: dict[str, Json] = {
    **{f"cpu-{index:02}": {"cpu": 32, "memory": "128Gi"} for index in range(16)},
    **{f"gpu-{index:02}": {"cpu": 64, "memory": "512Gi", "gpu": 8} for index in range(6)},
}


def set_up() -> Iterator[Json]:
    for group, ceilings in QUOTAS.items():
        yield {"type": "quota.set", "group": group, "max": ceilings}
    for index, (host, resources) in enumerate(HOSTS.items()):
        description = {"labels": {"rack": f"r{index % 4}"}, "taints": ["gpu"] if "gpu" in resources else []}
        yield {"type": "host.set", "id": host, "resources": resources, **description}


def steps(count: int) -> Iterator[list[Json]]:
    """What is sent at each step. A host is down for the third quarter of them."""
    chance = random.Random(0)
    host_states = {count // 2: "down", count * 3 // 4: "ready"}
    for step in range(count):
        messages = list(_submissions(chance, step))
        if step in host_states:
            messages.append({"type": "host.update", "id": FAILING_HOST, "state": host_states[step]})
        yield messages


def _submissions(chance: random.Random, step: int) -> Iterator[Json]:
    """`meta` says how long each task runs, as it would say what to run for a real executor."""

    def needs(seconds: float, **resources: object) -> Json:
        tolerate = ["gpu"] if "gpu" in resources else []
        return {"resources": resources, "tolerate": tolerate, "meta": {"seconds": seconds * chance.uniform(0.5, 1.5)}}

    def task(name: str, group: str, **fields: object) -> Json:
        return {"type": "task.submit", "id": f"{name}-{step}", "group": group, **fields}

    def job(name: str, group: str, **part: object) -> Json:
        return {"type": "job.submit", "id": f"{name}-{step}", "group": group, "tasks": [{"name": "node", **part}]}

    if step % 8 == 0:
        yield job("shop", "web", count=3, rules=[{"kind": "diversity", "level": "rack"}], **needs(6, cpu=8))
    if step % 20 == 0:
        yield job("train", "ml/language", count=2, **needs(4, cpu=32, memory="200Gi", gpu=8))
    if step % 2 == 0:
        yield task("detect", "ml/vision", **needs(4, cpu=4, memory="16Gi", gpu=chance.choice([0.25, 0.5, 1, 2])))
    for index in range(2):
        yield task(f"query{index}", "analytics", timeout=5, **needs(3, cpu=chance.choice([2, 4, 12]), memory="8Gi"))
    if step == 5:
        yield task("notebook", "interns", **needs(3, cpu=2))
        yield task("big-join", "analytics", **needs(3, cpu=16, memory="1Ti"))

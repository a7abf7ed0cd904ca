"""The standard workload: four kinds of host, 100 groups with ceilings, and requests for four resources."""

import random
from typing import Any, NamedTuple

Message = dict[str, Any]
GIB = 1 << 30
GROUPS = 100
FILL = 0.85  # of the pool's cpu
_HOSTS_PER_RACK = 40
_TASKS_PER_SERVICE = 400  # of all kinds; a twentieth of them are its replicas
_KINDS = (
    {"cpu": 32, "memory": 128 * GIB, "disk": 1_000 * GIB, "network": 10_000},
    {"cpu": 64, "memory": 256 * GIB, "disk": 2_000 * GIB, "network": 25_000},
    {"cpu": 96, "memory": 768 * GIB, "disk": 4_000 * GIB, "network": 25_000},
    {"cpu": 128, "memory": 512 * GIB, "disk": 4_000 * GIB, "network": 50_000},
)
_CORES = (0.5, 1, 1, 2, 2, 4, 4, 8, 16)


class Workload(NamedTuple):
    hosts: list[Message]
    quotas: list[Message]
    fill: list[Message]  # takes the empty pool to FILL
    replacements: list[Message]  # as many again


def fleet(count: int, draw: random.Random) -> list[Message]:
    racks = (number // _HOSTS_PER_RACK for number in range(count))
    return [
        {
            "type": "host.set",
            "id": f"h{number}",
            "resources": draw.choice(_KINDS),
            "labels": {"zone": f"z{rack % 3}", "rack": f"r{rack}"},
        }
        for number, rack in enumerate(racks)
    ]


def request(draw: random.Random) -> Message:
    cpu = draw.choice(_CORES)
    memory = int(cpu * draw.randint(1_024, 7_168)) << 20
    return {"cpu": cpu, "memory": memory, "disk": draw.randint(1, 100) * GIB, "network": draw.randint(1, 100) * 10}


def submission(id: str, group: str, resources: Message) -> Message:
    return {"type": "task.submit", "id": id, "group": group, "resources": resources}


def finish(id: str) -> Message:
    return {"type": "task.finish", "id": id}


def generate(hosts: int, shapes: int = 500) -> Workload:
    draw = random.Random(0)
    machines = fleet(hosts, draw)
    totals = {name: sum(host["resources"][name] for host in machines) for name in ("cpu", "memory")}
    ceiling = {name: 2 * total // GROUPS for name, total in totals.items()}
    quotas = [{"type": "quota.set", "group": f"g{group}", "max": ceiling} for group in range(GROUPS)]
    requests = [request(draw) for _ in range(shapes)]
    count = int(FILL * totals["cpu"] * shapes / sum(each["cpu"] for each in requests))

    def submissions(prefix: str) -> list[Message]:
        return [submission(f"{prefix}{n}", f"g{draw.randrange(GROUPS)}", draw.choice(requests)) for n in range(count)]

    return Workload(machines, quotas, submissions("a"), submissions("b"))


def with_guarantees(workload: Workload) -> Workload:
    """Half of the pool is promised to the groups."""
    quotas = [
        each | {"guaranteed": {name: top // 4 for name, top in each["max"].items()}} if "max" in each else each
        for each in workload.quotas
    ]
    return workload._replace(quotas=quotas)


def everyday(workload: Workload) -> Workload:
    """A quarter of the hosts have GPUs, and 20 are spare. A quarter of the tasks ask for more than amounts."""
    draw = random.Random(1)

    def equipped(host: Message) -> Message:
        gpus = {"gpu": 8} if host["resources"] == _KINDS[2] else {}
        return host | {"resources": host["resources"] | gpus, "ports": [[31_000, 32_000]]}

    def varied(number: int, task: Message) -> Message:
        service = number // _TASKS_PER_SERVICE
        extras = (
            {"resources": task["resources"] | {"gpu": draw.choice((0.25, 0.5, 0.5, 1, 1))}},
            {"ports": 1},
            {"require": {"zone": f"z{number % 3}"}},
            {"group": f"g{service % GROUPS}", "rules": [{"kind": "diversity", "name": f"s{service}"}]},
            {},
        )
        return task | draw.choices(extras, (10, 5, 5, 5, 75))[0]

    fill, replacements = ([varied(*each) for each in enumerate(tasks)] for tasks in workload[2:])
    policy = {"type": "policy.set", "spares": 20}
    return Workload(list(map(equipped, workload.hosts)), [*workload.quotas, policy], fill, replacements)


def churn(workload: Workload, running: list[str]) -> list[Message]:
    """Each running task finishes, in a random order, and another is submitted."""
    leaving = random.Random(0).sample(running, len(running))
    return [message for id, new in zip(leaving, workload.replacements, strict=False) for message in (finish(id), new)]

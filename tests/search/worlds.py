"""Small random pools, each with tasks that wait to be placed together."""

import random
from dataclasses import dataclass

from allotd.engine.fit.finder import Finder
from allotd.engine.plugins import Plugins
from allotd.state.apply import apply
from tests.engine.kit import Bench, adopt, batch, host, job, part, policy, rule

KINDS = ("affinity", "diversity", "quorum", "exclusivity", "balance")


@dataclass
class Item:
    """A task as its message describes it."""

    id: str
    owner: str
    group: str
    asks: dict
    place: tuple | None = None  # of one that runs: host id, GPUs, cells, ports

    def rules(self):
        for written in self.asks.get("rules", ()):
            scope = self.group.split("/")[0] if "name" in written else self.owner
            yield (scope, written["kind"], written.get("name"), written["level"]), written


@dataclass
class World:
    hosts: dict
    running: list
    waiting: list
    finder: Finder

    @property
    def pool(self):
        return self.finder.pool

    @property
    def tasks(self):
        return [self.pool.tasks[item.id] for item in self.waiting]

    def named(self, places):
        """A search's places, by host id."""
        return places and [
            (self.pool.hosts.by_slot[slot].id, *((seat.gpus, seat.cells, seat.ports) if seat else ((), (), ())))
            for slot, seat in places
        ]


def world_of(opening, jobs, plugins=None):
    """The jobs are put in the pool behind the engine's back, so that they still wait."""
    bench = Bench(*opening, plugins=plugins)
    running = []
    for message in opening:
        if message["type"] == "task.adopt":
            event = bench.last("task.assigned", message["id"])
            place = event["host"], *(tuple(event.get(field, ())) for field in ("gpus", "numa", "ports"))
            running.append(Item(message["id"], message["id"], message.get("group", "default"), message, place))
    waiting = [
        Item(f"{message['id']}/{asks['name']}/{index}", message["id"], message.get("group", "default"), asks)
        for message in jobs
        for asks in message["tasks"]
        for index in range(asks["count"])
    ]
    for command in batch(*jobs).commands:
        apply(bench.pool, command)
    finder = Finder(bench.pool, plugins or Plugins())
    finder.refresh()
    hosts = {message["id"]: message for message in opening if message["type"] == "host.set"}
    return World({id: hosts[id] for id in hosts if id in bench.pool.hosts.by_id}, running, waiting, finder)


def random_messages(seed, most_hosts=8, most_tasks=8):
    """The opening of a pool, and its waiting jobs. Each world dwells on a few features, so that they come to matter."""
    draw = random.Random(seed)
    features = {name for name in ("gpu", "numa", "ports", "filters", "wordings") if draw.random() < 0.3}
    levels = draw.sample(["host", "rack", "zone"], draw.randint(1, 3))
    rules = [_rule(draw, levels) for _ in range(draw.choice([0, 1, 1, 2, 2, 3, 4]))]
    roomy, alike = draw.choice([4, 6, 9, 14]), draw.random() < 0.3
    models = [_machine(draw, features, roomy) for _ in range(2 if alike else 2 * most_hosts)]
    hosts = [
        _host(draw, f"h{n}", draw.choice(models), features) for n in range(draw.randint(most_hosts // 4, most_hosts))
    ]
    adopted = [
        adopt(f"old{n}", draw.choice(hosts)["id"], group=draw.choice(["a", "a/x", "b"]), **_asks(draw, set(), rules))
        for n in range(draw.choice([0, 0, 1, 2, len(hosts) // 2]))
    ]
    jobs, left = [], draw.randint(most_tasks // 3, most_tasks)
    while left:
        parts = []
        while left and (not parts or draw.random() < 0.8):
            count = min(left, draw.choice([1, 1, 1, 2, 3, 5]) * draw.randint(1, 1 + most_tasks // 16))
            parts.append(part(f"p{len(parts)}", count, **_asks(draw, features, rules)))
            left -= count
        strategy = {"strategy": "spread"} if draw.random() < 0.3 else {}
        jobs.append(job(f"j{len(jobs)}", *parts, group=draw.choice(["a", "a", "a/x", "b"]), **strategy))
    return [policy(strategy="pack"), *hosts, *adopted], jobs


def random_world(seed, **sizes):
    return world_of(*random_messages(seed, **sizes))


def _rule(draw, levels):
    kind = draw.choice([*KINDS, "diversity", "balance"])
    fields = {"name": draw.choice("mn")} if draw.random() < 0.6 else {}
    if kind in ("diversity", "balance"):
        fields["max"] = draw.choice([1, 1, 2, 3])
    return rule(kind, draw.choice(levels), soft=draw.random() < 0.15, **fields)


def _machine(draw, features, roomy):
    fields = {
        "cpu": draw.randint(roomy // 2, roomy),
        "seats": draw.randint(3, 12),
        "cost": draw.choice([1, 1, 2, 3, 7]),
    }
    if "gpu" in features:
        fields["gpu"] = draw.randint(0, 3)
    if "numa" in features:
        cells = [{"cpu": draw.randint(1, 5), "memory": f"{draw.randint(2, 8)}Gi"} for _ in range(draw.randint(1, 4))]
        fields |= {"numa": cells, "memory": "24Gi", "cpu": sum(cell["cpu"] for cell in cells)}
    if "ports" in features:
        fields["ports"] = [[80, 80 + draw.randint(0, 2)], [443, 443]]
    return fields


def _host(draw, id, machine, features):
    rack = draw.randrange(4)
    labels = {"rack": f"r{rack}", "zone": f"z{rack // 2 if draw.random() < 0.9 else draw.randrange(3)}"}
    fields = {name: value for name, value in labels.items() if draw.random() < 0.95}
    if "filters" in features:
        fields |= draw.choice(
            [{}, {}, {}, {"taints": ["slow"]}, {"reserved_for": "a"}, {"state": "provisioning"}, {"state": "cordoned"}]
        )
    return host(id, **machine, **fields)


def _asks(draw, features, rules):
    fields = {"cpu": draw.choice([1, 1, 2, 2, 3, 4])}
    if draw.random() < 0.4:
        fields["seats"] = draw.randint(1, 5)
    if "gpu" in features and draw.random() < 0.7:
        fields["gpu"] = draw.choice([0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 1, 2])
    if "numa" in features and draw.random() < 0.8:
        cells = draw.choice([1, 1, 2, 2, 3])
        fields |= {"numa": cells, "cpu": cells * draw.randint(1, 2), "memory": f"{cells * draw.randint(1, 3)}Gi"}
    if "ports" in features and draw.random() < 0.6:
        fields["ports"] = draw.randint(1, 2)
    if "filters" in features:
        fields |= draw.choice([{}, {}, {"tolerate": ["slow"]}, {"require": {"zone": "z0"}}, {"prefer": {"rack": "r1"}}])
    chosen = {}
    for written in rules:
        if draw.random() < 0.7:
            if "wordings" in features and draw.random() < 0.4:
                written = (
                    written | {"soft": draw.random() < 0.5} | ({"max": draw.randint(1, 3)} if "max" in written else {})
                )
            chosen[written["kind"], written.get("name"), written["level"]] = written
    return fields | {"rules": list(chosen.values())}

"""Says whether a placement is valid, from the messages alone."""

from collections import Counter
from functools import cache


def amounts(resources):
    """Memory in GiB, and all in thousandths."""
    return {name: round(1000 * float(str(amount).removesuffix("Gi"))) for name, amount in resources.items()}


def domain(host, level):
    return host["id"] if level == "host" else host["labels"].get(level)


def may_use(item, host):
    return (
        host.get("state") != "cordoned"
        and set(host.get("taints", ())) <= set(item.asks.get("tolerate", ()))
        and all(domain(host, label) == value for label, value in item.asks.get("require", {}).items())
        and host.get("reserved_for") in (None, item.group, item.group.split("/")[0])
    )


def supply(host):
    """Every resource, device and cell of a host, and its count of ports."""
    have = Counter(amounts(host["resources"]))
    have.update({("gpu", device): 1000 for device in range(have["gpu"] // 1000)})
    for index, cell in enumerate(host.get("numa", ())):
        have.update({(index, name): amount for name, amount in amounts(cell).items()})
    have["ports"] = len(ports_of(host))
    return have


def ports_of(host):
    return {port for low, high in host.get("ports", ()) for port in range(low, high + 1)}


def footprint(item, gpus=(), cells=()):
    asks = amounts(item.asks["resources"])
    use = Counter(asks) + Counter(ports=item.asks.get("ports", 0))
    use.update({("gpu", device): min(asks["gpu"], 1000) for device in gpus})
    use.update({(cell, name): asks[name] // item.asks["numa"] for cell in cells for name in ("cpu", "memory")})
    return use


def room(world, id):
    free = supply(world.hosts[id])
    for item in world.running:
        if item.place[0] == id:
            free.subtract(footprint(item, *item.place[1:3]))
    return free


def cap(world, key, written):
    if written["kind"] != "quorum":
        return written.get("max", 1)
    members = sum(key in dict(item.rules()) for item in world.running + world.waiting)
    return max(1, (members - 1) // 2)


def usable_domains(world, item, level):
    return {domain(host, level) for host in world.hosts.values() if may_use(item, host)} - {None}


def bill(world, places):
    idle = {place[0] for place in places} - {item.place[0] for item in world.running}
    return sum(world.hosts[id].get("cost", 1) for id in idle)


def check(world, places, rules=True):
    assert len(places) == len(world.waiting)
    free, ports = {id: room(world, id) for id in world.hosts}, Counter()
    for item, (id, gpus, cells, taken) in zip(world.waiting, places, strict=True):
        assert may_use(item, world.hosts[id])
        assert len(set(gpus)) == -(-amounts(item.asks["resources"]).get("gpu", 0) // 1000)
        assert len(set(cells)) == item.asks.get("numa", 0)
        assert len(taken) == item.asks.get("ports", 0) and set(taken) <= ports_of(world.hosts[id])
        ports.update((id, port) for port in taken)
        use = footprint(item, gpus, cells)
        free[id].subtract(use)
        assert all(free[id][name] >= 0 for name in use), (item.id, free[id])
    assert set(ports.values()) <= {1}
    assert not rules or _has_order(world, [place[0] for place in places]), "no order of the tasks obeys their rules"


def _has_order(world, hosts):
    # Tasks of one part on one host are interchangeable, so a state is how many of each such lot are placed.
    lots = {}
    for item, id in zip(world.waiting, hosts, strict=True):
        lots.setdefault((item.id.rpartition("/")[0], id), []).append(item)
    lots = [(id, items) for (_, id), items in lots.items()]

    @cache
    def can_finish(done):
        placed = [(item, item.place[0]) for item in world.running]
        placed += [(item, id) for (id, items), count in zip(lots, done, strict=True) for item in items[:count]]
        return len(placed) == len(world.running) + len(hosts) or any(
            done[lot] < len(items)
            and obeys(world, items[0], id, placed)
            and can_finish((*done[:lot], done[lot] + 1, *done[lot + 1 :]))
            for lot, (id, items) in enumerate(lots)
        )

    return can_finish((0,) * len(lots))


def obeys(world, item, id, placed):
    """Whether the rules let a task join those that are placed."""
    host, own = world.hosts[id], dict(item.rules())
    for other, where in placed:
        for key, written in other.rules():
            if key[1] == "exclusivity" and not written.get("soft") and key not in own:
                claimed = domain(world.hosts[where], key[3])
                if claimed is not None and claimed == domain(host, key[3]):
                    return False
    return all(
        _holds(world, item, key, written, host, placed) for key, written in own.items() if not written.get("soft")
    )


def _holds(world, item, key, written, host, placed):
    _, kind, _, level = key
    if (here := domain(host, level)) is None:
        return False
    members = Counter(domain(world.hosts[id], level) for other, id in placed if key in dict(other.rules()))
    match kind:
        case "affinity":
            return members.keys() <= {here, None}
        case "exclusivity":
            return members[here] == sum(domain(world.hosts[id], level) == here for _, id in placed)
        case "balance":
            emptiest = min(members[other] for other in usable_domains(world, item, level))
            return members[here] + 1 - emptiest <= cap(world, key, written)
    return members[here] < cap(world, key, written)

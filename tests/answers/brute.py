"""Which losses a pool survives, by trying every placement in every order. It knows only messages and events."""

from collections import Counter
from itertools import combinations
from typing import NamedTuple


class Place(NamedTuple):
    host: str
    gpus: tuple = ()
    cells: tuple = ()


class Brute:
    def __init__(self, messages, bench):
        self.hosts, self.asks = {}, {}
        for message in messages:
            if message["type"] in ("host.set", "host.update"):
                self.hosts[message["id"]] = self.hosts.get(message["id"], {}) | message
            elif message["type"] in ("task.submit", "task.adopt"):
                self.asks[message["id"]] = message | {"owner": message["id"]}
            elif message["type"] == "job.submit":
                for part in message["tasks"]:
                    for index in range(part["count"]):
                        self.asks[f"{message['id']}/{part['name']}/{index}"] = message | part | {"owner": message["id"]}
        self.rules = {id: [(_key(ask, rule), rule) for rule in ask.get("rules", ())] for id, ask in self.asks.items()}
        self.live = Counter(key for rules in self.rules.values() for key, _ in rules)
        latest = {event["id"]: event for event in bench.of("task.assigned")}
        self.running = {
            id: Place(host, tuple(latest[id].get("gpus", ())), tuple(latest[id].get("numa", ())))
            for id, host in bench.running.items()
        }

    def most_survived(self):
        for size in range(1, len(self.hosts) + 1):
            if not all(self.survives(loss) for loss in combinations(self.hosts, size)):
                return size - 1
        return len(self.hosts)

    def displaced(self, loss):
        hit = {id for id, place in self.running.items() if place.host in loss}
        jobs = {self.asks[id]["owner"] for id in hit if self.asks[id].get("restart") == "job"}
        return hit | {id for id in self.running if self.asks[id]["owner"] in jobs}

    def survives(self, loss, targets=None):
        """`targets`, if given, is the one host that each displaced task may have."""
        displaced = self.displaced(loss)
        left = [id for id, host in self.hosts.items() if id not in loss and host.get("state", "ready") == "ready"]
        order_matters = any(self.rules[id] for id in displaced)
        dead_ends = set()

        def kind(id):
            return repr([self.asks[id].get(f) for f in _FIELDS]), repr(self.rules[id]), targets and targets[id]

        kinds = {id: kind(id) for id in self.running if not targets or id in displaced}

        def extend(placed, waiting):
            state = frozenset(Counter((kinds[id], placed[id]) for id in displaced - waiting).items())
            if not waiting or state in dead_ends:
                return not waiting
            different = list({kinds[id]: id for id in sorted(waiting)}.values())
            for id in different if order_matters else different[:1]:
                for host in left:
                    if (not targets or targets[id] == host) and self._allowed(id, host, placed, left):
                        for place in self._seats(id, host, placed):
                            if extend(placed | {id: place}, waiting - {id}):
                                return True
            dead_ends.add(state)
            return False

        return extend({id: place for id, place in self.running.items() if id not in displaced}, displaced)

    def _label(self, host, name):
        return host if name == "host" else self.hosts[host]["labels"].get(name)

    def _matches(self, id, host):
        ask, machine = self.asks[id], self.hosts[host]
        return (
            all(self._label(host, name) == value for name, value in ask.get("require", {}).items())
            and set(machine.get("taints", ())) <= set(ask.get("tolerate", ()))
            and machine.get("reserved_for") in (None, ask.get("group"))
        )

    def _allowed(self, id, host, placed, left):
        if not self._matches(id, host):
            return False
        own = {key for key, _ in self.rules[id]}
        for other, place in placed.items():
            for key, rule in self.rules[other]:
                if rule["kind"] == "exclusivity" and not rule.get("soft") and key not in own:
                    domain = self._label(place.host, rule["level"])
                    if domain and domain == self._label(host, rule["level"]):
                        return False
        return all(rule.get("soft") or self._obeys(id, host, key, rule, placed, left) for key, rule in self.rules[id])

    def _obeys(self, id, host, key, rule, placed, left):
        level, most = rule["level"], rule.get("max", 1)
        if (domain := self._label(host, level)) is None:
            return False
        where = {other: self._label(place.host, level) for other, place in placed.items()}
        members = Counter(where[other] for other in placed if where[other] and key in dict(self.rules[other]))
        match rule["kind"]:
            case "affinity":
                return set(members) <= {domain}
            case "diversity":
                return members[domain] < most
            case "quorum":
                return members[domain] < max(1, (self.live[key] - 1) // 2)
            case "exclusivity":
                return members[domain] == list(where.values()).count(domain)
        usable = {self._label(other, level) for other in left if self._matches(id, other)} - {None}
        return members[domain] + 1 <= min(members[other] for other in usable) + most

    def _seats(self, id, host, placed):
        ask, machine = self.asks[id], self.hosts[host]
        here = [(self.asks[other], place) for other, place in placed.items() if place.host == host]
        for name, amount in ask["resources"].items():
            if amount + sum(other["resources"].get(name, 0) for other, _ in here) > machine["resources"].get(name, 0):
                return
        ports = sum(high - low + 1 for low, high in machine.get("ports", ()))
        if ask.get("ports") and ask["ports"] + sum(o.get("ports", 0) for o, _ in here) > ports:
            return
        gpu, split = ask["resources"].get("gpu", 0), ask.get("numa", 0)
        devices = [
            device
            for device in range(machine["resources"].get("gpu", 0))
            if min(gpu, 1) + sum(min(o["resources"]["gpu"], 1) for o, place in here if device in place.gpus) <= 1
        ]
        cells = [
            index
            for index, cell in enumerate(machine.get("numa", ()) if split else ())
            if ask["resources"]["cpu"] / split
            + sum(o["resources"]["cpu"] / o["numa"] for o, p in here if index in p.cells)
            <= cell["cpu"]
        ]
        for gpus in combinations(devices, int(-(-gpu // 1))):
            for chosen in combinations(cells, split):
                yield Place(host, gpus, chosen)


_FIELDS = ("resources", "group", "require", "tolerate", "numa", "ports")


def _key(ask, rule):
    return ask.get("group") if rule.get("name") else ask["owner"], rule["kind"], rule.get("name"), rule["level"]

"""Small pools drawn from a seed. Each uses a few features, so that their effects are not drowned by the rest."""

import random

from tests.engine.kit import Bench, adopt, host, job, part, policy, rule, task, update

FEATURES = ("gpu", "numa", "ports", "labels", "rules", "rules", "jobs", "jobs", "cordons", "adoption", "spares")
KINDS = ("affinity", "diversity", "quorum", "exclusivity", "balance")


def drawn(seed, hosts=(3, 7), tasks=7, alike=False):
    """The messages, and the pool that they make."""
    draw = random.Random(seed)
    features = set(draw.sample(FEATURES, draw.randint(1, 5)))
    fleet = [_host(draw, f"h{n}", features) for n in range(draw.randint(*hosts))]
    rules = [_rule(draw) for _ in range(2)]
    same, work, left = _request(draw, features, rules), [], draw.randint(1, tasks)
    while left:
        id, count = f"w{left}", 1
        terms = {"group": "a" if alike else draw.choice("aab"), "strategy": draw.choice(("pack", "spread"))}
        request = same if alike or draw.random() < 0.3 else _request(draw, features, rules)
        if "jobs" in features and draw.random() < 0.7:
            count = draw.randint(1, min(left, 4))
            parts = [part("x", count, **request)]
            if count < left and not alike and draw.random() < 0.3:
                parts, count = [*parts, part("y", **_request(draw, features, rules))], count + 1
            work.append(job(id, *parts, restart=draw.choice(("task", "job")), **terms))
        elif "adoption" in features and "ports" not in request and draw.random() < 0.5:
            work.append(adopt(id, draw.choice(fleet)["id"], **request, **terms))
        else:
            work.append(task(id, **request, **terms))
        left -= count
    later = [update(draw.choice(fleet)["id"], state="cordoned")] if "cordons" in features else []
    later += [policy(spares=draw.randint(1, 2))] if "spares" in features else []
    bench = Bench(fleet, work)
    bench.send(later)
    return [*fleet, *work, *later], bench


def _host(draw, id, features):
    fields = {"cpu": draw.choice((2, 4, 6, 8)), "seats": draw.choice((3, 8))}
    if draw.random() < 0.95:
        fields["rack"] = rack = draw.choice("pqrs")
        fields["zone"] = "yyzz"["pqrs".index(rack)] if draw.random() < 0.8 else draw.choice("yz")
    if "gpu" in features:
        fields["gpu"] = draw.choice((0, 1, 2, 2, 3))
    if "numa" in features:
        fields["numa"] = [{"cpu": draw.choice((1, 2, 4))} for _ in range(draw.randint(1, 3))]
    if "ports" in features:
        fields["ports"] = [[100, 100 + draw.randint(0, 3)]]
    if "labels" in features and draw.random() < 0.3:
        fields |= draw.choice(({"taints": ["t"]}, {"reserved_for": draw.choice("ab")}))
    return host(id, **fields)


def _rule(draw):
    kind = draw.choice(KINDS)
    fields = {"name": "r"} if draw.random() < 0.6 else {}
    return rule(kind, draw.choice(("host", "host", "rack", "zone")), **fields)


def _request(draw, features, rules):
    fields = {"cpu": draw.choice((1, 1, 2, 3)), **({"seats": draw.randint(1, 3)} if draw.random() < 0.4 else {})}
    if "gpu" in features and draw.random() < 0.7:
        fields["gpu"] = draw.choice((0.25, 0.5, 0.75, 1, 2))
    if "numa" in features and draw.random() < 0.7:
        fields["numa"] = draw.randint(1, 2)
    if "ports" in features and draw.random() < 0.7:
        fields["ports"] = draw.randint(1, 2)
    if "labels" in features and draw.random() < 0.5:
        fields |= draw.choice(({"tolerate": ["t"]}, {"require": {"zone": "y"}}))
    if "rules" in features:
        chosen = {(r["kind"], r["level"], r.get("name")): r for r in rules if draw.random() < 0.6}
        fields["rules"] = [_varied(draw, chosen_rule) for chosen_rule in chosen.values()]
    return fields


def _varied(draw, rule):
    if draw.random() < 0.15:
        return rule | {"soft": True}
    return rule | {"max": 2} if rule["kind"] in ("diversity", "balance") and draw.random() < 0.3 else rule

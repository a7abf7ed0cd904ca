"""What the manual says of a pool as it stands, in plain Python that counts everything again each time.

It shares only the decoded messages with the product.
"""

import math
from collections import Counter

from tests.engine.naive_hosts import demand, lineage

# How much is obeyed.
ROOM, RULES, ALL = range(3)


class World:
    """A piece of work is a list of tasks; `id` is its own, for a hold that may be its."""

    def __init__(self):
        self.hosts, self.tasks, self.quotas = {}, {}, {}
        self.now, self.had_quota = 0.0, False
        self.spares = set()
        self.claims = []

    def running(self):
        return [task for host in self.hosts.values() for task in host.tasks]

    def totals(self):
        hosts = [host for host in self.hosts.values() if host.in_service]
        return sum((Counter({n: host.capacity(n) for n, _ in host.machine.resources}) for host in hosts), Counter())

    # Quotas

    def quota(self, group):
        return self.quotas.get(group) or self.quotas.get("/".join([*group.split("/")[:-1], "*"]))

    def longest_limit(self, group):
        return min(filter(None, (getattr(self.quota(g), "time_limit", None) for g in lineage(group))), default=math.inf)

    def is_too_long(self, task):
        return (task.terms.time_limit or 0) > self.longest_limit(task.group)

    def would_end(self, task):
        return max(self.now, task.start_after or 0) + (task.terms.time_limit or self.longest_limit(task.group))

    def used(self, group, resource):
        inside = (task for task in self.running() if f"{task.group}/".startswith(f"{group}/"))
        return sum(task.asks.get(resource, 0) for task in inside)

    def guarantee(self, group):
        return {name: amount for name, amount in getattr(self.quota(group), "guaranteed", ()) if amount}

    def ceilings(self, tasks):
        """The group, resource, asked, used and limit of each that bears on this work."""
        asks = demand(tasks)
        return [
            (group, name, asks[name], self.used(group, name), limit)
            for group in lineage(tasks[0].group)
            for name, limit in getattr(self.quota(group), "max", ())
            if asks[name]
        ]

    def limits_in_the_way(self, tasks, alone=False):
        return [limit for limit in self.ceilings(tasks) if limit[2] + (0 if alone else limit[3]) > limit[4]]

    def is_covered(self, group):
        return not self.had_quota or any(map(self.quota, lineage(group)))

    def groups(self):
        known = {*(path for path in self.quotas if path[-1] != "*"), *(task.group for task in self.tasks.values())}
        return {path for leaf in known for path in lineage(leaf)}

    def subgroups(self, group):
        return {path for path in self.groups() if path.rpartition("/")[0] == group}

    def unused_guarantee(self, group, resource):
        below = sum(self.unused_guarantee(child, resource) for child in self.subgroups(group))
        own = self.guarantee(group).get(resource)
        return max(own - self.used(group, resource), min(below, own)) if own else below

    def eats_guarantees(self, id, tasks):
        if tasks[0].terms.preemptible or not any(quota.guaranteed for quota in self.quotas.values()):
            return False
        for resource, amount in demand(tasks).items():
            others, path = 0, lineage(tasks[0].group)
            for group in reversed(["", *path]):
                others += sum(self.unused_guarantee(child, resource) for child in self.subgroups(group) - {*path})
                if own := group and self.guarantee(group).get(resource):
                    others = min(others, own)
                    if self.used(group, resource) + amount + others <= own:
                        break
            else:
                free = sum(host.free(resource) for host in self.hosts.values() if host.usable)
                if others and free - amount < others + self.held(id, tasks, "/unguaranteed", resource):
                    return True
        return False

    def held(self, id, tasks, group, resource):
        """A holder gives way only to older holds, and nobody to a lower priority of its own group."""
        own = min((claim.seniority for claim in self.claims if claim.id == id), default=math.inf)
        binding = [claim for claim in self.claims if claim.seniority < own and not _outranks(tasks[0], claim)]
        return sum(claim.amounts.get(resource, 0) for claim in binding if group in claim.groups)

    def quota_is_held(self, id, tasks):
        ceilings = self.ceilings(tasks) if self.claims else ()
        return any(used + asked + self.held(id, tasks, *what) > limit for *what, asked, used, limit in ceilings)

    def quotas_allow(self, id, tasks):
        if not self.is_covered(tasks[0].group) or self.is_too_long(tasks[0]) or self.limits_in_the_way(tasks):
            return False
        return not (self.quota_is_held(id, tasks) or self.eats_guarantees(id, tasks))

    # Hosts

    def mismatches(self, task, host):
        return host.mismatches(task, math.inf if host.down_at is None else self.would_end(task))

    def broken_rules(self, task, host):
        causes = {_cause(rule) for rule in task.request.rules if not rule.soft and not self.holds(task, rule, host)}
        for other in self.running():
            for rule in other.request.rules:
                binds = rule.kind == "exclusivity" and not rule.soft and not task.is_member(other.key(rule))
                if binds and host.label(rule.level) is not None:
                    causes |= {_cause(rule)} if other.host.label(rule.level) == host.label(rule.level) else set()
        return causes

    def holds(self, task, rule, host):
        """Whether the rule would hold with the task on the host."""
        key, domain = task.key(rule), host.label(rule.level)
        if domain is None:
            return False
        members = [other for other in self.tasks.values() if other.is_member(key)]
        counts = Counter(member.host.label(rule.level) for member in members if member.host)
        counts[domain] += 1
        match rule.kind:
            case "affinity":
                return counts.keys() <= {domain, None}
            case "diversity":
                return counts[domain] <= rule.max
            case "quorum":
                return counts[domain] <= max(1, (len(members) - 1) // 2)
            case "exclusivity":
                return all(other in members for other in self.running() if other.host.label(rule.level) == domain)
        domains = {each.label(rule.level) for each in self.hosts.values() if not self.mismatches(task, each)} - {None}
        return counts[domain] - min((counts[other] for other in domains), default=0) <= rule.max

    def fences(self, id, task, host):
        causes = {"spare"} if host.id in self.spares and not task.displaced else set()
        held = any(host.id in claim.hosts and claim.id != id and not _outranks(task, claim) for claim in self.claims)
        return causes | {"held"} if held else causes

    def takes(self, id, task, host, obeying=ALL):
        return not (
            self.mismatches(task, host)
            or host.shortages(task)
            or (obeying >= ALL and self.fences(id, task, host))
            or (obeying >= RULES and self.broken_rules(task, host))
        )

    def can_place(self, id, tasks, obeying=ALL, seen=None):
        """Tries every host and seat for every task, and under `balance` every order."""
        seen = set() if seen is None else seen
        order_counts = obeying >= RULES and any(rule.kind == "balance" for t in tasks for rule in t.request.rules)
        for task in {t.request: t for t in tasks}.values() if order_counts else tasks[:1]:
            rest = [other for other in tasks if other is not task]
            for host in (host for host in self.hosts.values() if self.takes(id, task, host, obeying)):
                if not rest:
                    return True
                for seat in host.seats(task):
                    task.put(host, *seat)
                    state = frozenset(Counter((t.request, t.host, t.gpus, t.cells) for t in self.running()).items())
                    found = state not in seen and self.can_place(id, rest, obeying, seen)
                    seen.add(state)
                    task.lift()
                    if found:
                        return True
        return False

    def reason(self, id, tasks):
        """None if the work could be placed."""
        matching = [[host for host in self.hosts.values() if not self.mismatches(task, host)] for task in tasks]
        if not self.is_covered(tasks[0].group):
            return "NO_QUOTA"
        if self.is_too_long(tasks[0]) or self.limits_in_the_way(tasks, alone=True):
            return "QUOTA_TOO_SMALL"
        if not all(matching):
            return "NO_MATCHING_HOST"
        for task, hosts in zip(tasks, matching, strict=True):
            if all(host.emptied().shortages(task) for host in hosts):
                return "NO_HOST_LARGE_ENOUGH"
        if self.limits_in_the_way(tasks):
            return "QUOTA_EXCEEDED"
        if not self.can_place(id, tasks, ROOM):
            return "INSUFFICIENT_RESOURCES"
        if not self.can_place(id, tasks, RULES):
            return "RULES_UNSATISFIED"
        return None if self.quotas_allow(id, tasks) and self.can_place(id, tasks) else "HELD_FOR_OTHERS"

    def tally(self, task):
        stops = [
            self.mismatches(task, host)
            | host.shortages(task)
            | self.broken_rules(task, host)
            | self.fences(task.id, task, host)
            for host in self.hosts.values()
        ]
        blocked = Counter(cause for causes in stops for cause in causes)
        only = Counter(cause for causes in stops for cause in causes if len(causes) == 1)
        return {"total": len(stops), "blocked": dict(blocked), "only": dict(only)}


def _cause(rule):
    return f"rule:{rule.name or rule.kind}"


def _outranks(task, claim):
    return claim.group == task.group and claim.priority < task.terms.priority

"""What the manual says of a pool as it stands, in plain Python that counts everything again each time.

It shares only the decoded messages with the product. How much room a hold or a guarantee keeps is partly the engine's
choice, so there are two bounds: a place must be ALLOWED to be given, and work that is OWED one must not wait.
"""

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import reduce
from operator import or_

from tests.engine.naive_hosts import demand, lineage

# How much is obeyed. Each takes in those before it.
ROOM, RULES, CEILINGS, ALLOWED, OWED = range(5)
MOST_TASKS = 5  # of one piece of work; more would take the brute force too long


@dataclass
class Hold:
    id: str
    group: str
    priority: int
    amounts: dict
    hosts: dict  # with what it needs on each
    groups: tuple  # whose ceilings it holds
    starts_by: float | None
    is_guaranteed: bool = False
    short_run: float = 0.0  # what it lets in, if it has no start time
    quick_groups: tuple = ()

    @classmethod
    def of(cls, plan, work, group, needs):
        """`plan` is the engine's decision or its record."""
        about = plan.id, group, work.terms.priority, dict(plan.amounts)
        lets_in = plan.short_run, plan.quick_groups
        return cls(*about, needs, tuple(plan.groups), plan.starts_by, plan.is_guaranteed, *lets_in)


def split(key):
    """The resource of a quota's key, and the label and value that it names, if any."""
    return re.fullmatch(r"([^[]+)(?:\[(.+)=(.+)\])?", key).groups()


def charge(task, host, key):
    resource, label, value = split(key)
    return task.asks.get(resource, 0) if label is None or host.label(label) == value else 0


class World:
    """A piece of work is a list of tasks; `id` is its own, for a hold that may be its."""

    def __init__(self):
        self.hosts, self.tasks, self.quotas = {}, {}, {}
        self.now, self.had_quota = 0.0, False
        self.spares = set()
        self.holds = []
        self.priority_holds = []
        self.hold_after = 600
        self.stops = []
        self._together = []  # the tasks that `can_place` is trying

    def running(self, group=None):
        tasks = [task for host in self.hosts.values() for task in host.tasks]
        return tasks if group is None else [task for task in tasks if f"{task.group}/".startswith(f"{group}/")]

    def totals(self):
        hosts = [host for host in self.hosts.values() if host.in_service]
        return sum((Counter({n: host.capacity(n) for n, _ in host.machine.resources}) for host in hosts), Counter())

    # Quotas

    def groups(self):
        known = {*(path for path in self.quotas if path[-1] != "*"), *(task.group for task in self.tasks.values())}
        return {path for leaf in known for path in lineage(leaf)}

    def quota(self, group):
        return self.quotas.get(group) or self.quotas.get("/".join([*group.split("/")[:-1], "*"]))

    def is_covered(self, group):
        return not self.had_quota or any(map(self.quota, lineage(group)))

    def used(self, group, key):
        by_tasks = sum(charge(task, task.host, key) for task in self.running(group))
        resource, label, value = split(key)
        for host, payer in self.payers().items():
            if group in lineage(payer.group) and (label is None or host.label(label) == value):
                by_tasks += self.shut_out(host)[resource]
        return by_tasks

    def domains_of(self, task, host):
        """The hosts that it would have to itself there."""
        levels = [rule.level for rule in task.exclusivities if host.label(rule.level) is not None]
        return [each for each in self.hosts.values() if any(each.label(at) == host.label(at) for at in levels)]

    def payers(self):
        """For each host in an exclusive domain, a task of the group whose use its free room is."""
        members = [task for task in self.running() if task.exclusivities]
        members.sort(key=lambda task: (task.terms.preemptible, task.group), reverse=True)
        return {host: task for task in members for host in self.domains_of(task, task.host)}

    def shut_out(self, host):
        return +Counter({name: host.free(name) for name, _ in host.machine.resources if host.in_service})

    def use(self, tasks):
        """What some running tasks are charged, with the room that they pay for."""
        tasks = list(tasks)
        groups = {task.group for task in tasks}
        return sum(
            (self.shut_out(host) for host, payer in self.payers().items() if payer.group in groups), demand(tasks)
        )

    def added(self, task, host, group, key):
        """What the task would add to a group's use."""
        resource, label, value = split(key)
        if not task.exclusivities or resource == "tasks":
            return charge(task, host, key)
        paid = {each for each, payer in self.payers().items() if group in lineage(payer.group)}
        hosts = [each for each in self.domains_of(task, host) if label is None or each.label(label) == value]
        return sum(self.shut_out(each)[resource] for each in hosts if each not in paid)

    def longest_limit(self, group):
        return min(filter(None, (getattr(self.quota(g), "time_limit", None) for g in lineage(group))), default=math.inf)

    def is_too_long(self, task):
        return (task.terms.time_limit or 0) > self.longest_limit(task.group)

    def longest_grace(self, group):
        graces = (getattr(self.quota(g), "grace", None) for g in lineage(group))
        return min((grace for grace in graces if grace is not None), default=math.inf)

    def next_grace(self, task):
        return min(10 if task.terms.grace is None else task.terms.grace, self.longest_grace(task.group))

    def would_end(self, task, waits_until=0):
        return max(self.now, task.start_after or 0, waits_until) + (
            task.terms.time_limit or self.longest_limit(task.group)
        )

    def ceilings(self, group):
        return [(node, key, limit) for node in lineage(group) for key, limit in getattr(self.quota(node), "max", ())]

    def limits_in_the_way(self, tasks, alone=False):
        """The group, resource, asked, used and limit of each. Those with a label are a matter of hosts."""
        asks = demand(tasks)
        found = [
            (g, key, asks[key], self.used(g, key), most) for g, key, most in self.ceilings(tasks[0].group) if asks[key]
        ]
        joins = any(each.is_member(t.key(rule)) for t in tasks for rule in t.exclusivities for each in self.running())
        if joins and not alone:  # the room that they would take may be counted already
            found = [limit for limit in found if limit[1] == "tasks"]
        return [limit for limit in found if limit[2] + (0 if alone else limit[3]) > limit[4]]

    def quotas_allow(self, id, tasks, obeying):
        group = tasks[0].group
        if not self.is_covered(group) or self.is_too_long(tasks[0]) or self.limits_in_the_way(tasks):
            return False
        return not any(self._holds_its_quota(hold, tasks, obeying) for hold in self.binding(id, tasks, obeying))

    # Guarantees

    def guarantee(self, group):
        return {key: amount for key, amount in getattr(self.quota(group), "guaranteed", ()) if amount}

    def may_be_within(self, tasks):
        """The groups whose guarantee the work is within for some key."""
        asks = demand(tasks)
        return [
            group
            for group in lineage(tasks[0].group)
            if any(
                asks[split(key)[0]] > 0
                and (self.used(group, key) < most if "[" in key else self.used(group, key) + asks[key] <= most)
                for key, most in self.guarantee(group).items()
            )
        ]

    def surely_passes(self, tasks):
        """As `surely_within`, for passing kept and held room. Exclusive work counts as in the largest domains."""
        asks = Counter()
        for task in tasks:
            asks += demand([task]) | sum((self._largest_domain(rule.level) for rule in task.exclusivities), Counter())
        return self.surely_within(tasks, asks)

    def _largest_domain(self, level):
        """For each resource by itself."""
        sizes = defaultdict(Counter)
        for host in (host for host in self.hosts.values() if host.label(level) is not None):
            sizes[host.label(level)].update({name: host.capacity(name) for name, _ in host.machine.resources})
        return reduce(or_, sizes.values(), Counter())

    def surely_within(self, tasks, asks=None):
        """The group, if there is just one guarantee in its tree, and the work is within all of that."""
        top, asks = lineage(tasks[0].group)[0], asks or demand(tasks)
        owners = [group for group in self.groups() if lineage(group)[0] == top and self.guarantee(group)]
        if len(owners) == 1 and owners == self.may_be_within(tasks):
            floors = self.guarantee(owners[0]).items()
            return (
                owners[0] if all("[" not in k and self.used(owners[0], k) + asks[k] <= n for k, n in floors) else None
            )
        return None

    def _others_may_be_owed_room(self, tasks):
        if tasks[0].terms.preemptible or not any(quota.guaranteed for quota in self.quotas.values()):
            return False
        others = self.groups() - {*lineage(tasks[0].group)}
        unused = {
            key for group in others for key, most in self.guarantee(group).items() if self.used(group, key) < most
        }
        return not unused <= self.guarantee(owner).keys() if (owner := self.surely_passes(tasks)) else bool(unused)

    def eaten_guarantee(self, tasks):
        """Call once the tasks are in place. A group, if they have plainly taken room that it could have used."""
        open_hosts = [h for h in self.hosts.values() if h.usable and not (h.taints or h.id in self.spares)]
        for group in self.groups() - {*lineage(tasks[0].group)}:
            hosts = [host for host in open_hosts if (host.reserved_for or group) == group]
            for name, floor in self.guarantee(group).items() if "/" not in group and not self.ceilings(group) else ():
                if any(task.asks.get(name) and task.host in hosts for task in tasks):
                    lent = (demand(task for task in host.tasks if task.terms.preemptible)[name] for host in hosts)
                    room = sum(max(host.free(name) + each, 0) for host, each in zip(hosts, lent, strict=True))
                    if room < floor - self.used(group, name) - self._kept_elsewhere(group, name, hosts):
                        return group
        return None

    def _kept_elsewhere(self, group, name, hosts):
        """What is guaranteed on a label that none of these hosts has. That room counts towards the whole guarantee."""
        unused = 0
        for key, floor in self.guarantee(group).items():
            resource, label, value = split(key)
            if resource == name and label and all(host.label(label) != value for host in hosts):
                unused += max(floor - self.used(group, key), 0)
        return unused

    # Holds

    def binding(self, id, tasks, obeying):
        """The holds that leave the work only what they will have over."""
        if obeying < ALLOWED or not (self.holds or self.priority_holds):
            return []
        task = tasks[0]
        may_borrow = task.terms.preemptible and self.next_grace(task) <= self.hold_after
        may_borrow = may_borrow and all(each.attempts_left > 1 for each in tasks)
        if obeying == OWED:
            may_borrow = may_borrow and not any(self._bars_from_afar(id, each) for each in tasks)
        is_displaced = task.displaced and not task.terms.preemptible
        passes = is_displaced or (self.may_be_within if obeying == ALLOWED else self.surely_passes)(tasks)

        def outranks(hold):
            return hold.id != id and hold.group == task.group and hold.priority > task.terms.priority

        def is_outranked(hold):
            return hold.group == task.group and hold.priority < task.terms.priority

        def is_soon(hold):
            return hold.starts_by is not None and hold.starts_by <= self.now + self.hold_after

        holds = [hold for hold in self.holds if outranks(hold) or not (passes or hold.id == id or is_outranked(hold))]
        holds += filter(outranks, self.priority_holds)
        if may_borrow:  # it is not worth starting just to be evicted for its own group
            holds = [hold for hold in holds if obeying == OWED and outranks(hold) and is_soon(hold)]
            return holds
        waits_until = max((stop.until for stop in self.stops), default=0) if obeying == OWED else 0
        gone_by = max(self.would_end(each, waits_until) for each in tasks) + self.next_grace(task)
        unattended = {host.id for host in self.hosts.values() if host.awaits_executor and obeying == OWED}
        return [hold for hold in holds if gone_by > (hold.starts_by or -math.inf) or unattended & hold.hosts.keys()]

    def _bars_from_afar(self, id, task):
        held = {hold.id for hold in (*self.holds, *self.priority_holds) if hold.hosts} - {id}
        holders = [each for each in self.tasks.values() if held & {each.id, each.job}]
        return any(
            rule.kind == "exclusivity" or any(holder.is_member(task.key(rule)) for holder in holders)
            for rule in task.request.rules
            if not rule.soft and (rule.level != "host" or rule.kind == "affinity")
        )

    def _is_gone_by_the_start(self, task, hold, obeying):
        """A task that was there before the hold may use its grace after the start."""
        gone_by = task.ends + (task.grace if obeying == OWED else 0)
        return gone_by <= (hold.starts_by or -math.inf) or (obeying == ALLOWED and task.terms.preemptible)

    def _is_short(self, task, hold):
        limit = task.terms.time_limit or self.longest_limit(task.group)
        return task.group in hold.quick_groups or limit + self.next_grace(task) <= hold.short_run

    def _holds_its_quota(self, hold, tasks, obeying):
        asks = demand(tasks)
        for group, key, limit in self.ceilings(tasks[0].group):
            if group in hold.groups and obeying == OWED:
                return True
            if group in hold.groups and asks[key] and hold.amounts.get(key):
                staying = demand(t for t in self.running(group) if not self._is_gone_by_the_start(t, hold, obeying))
                is_holder = any(other.id in (tasks[0].id, tasks[0].job) for other in self.holds)
                if staying[key] + asks[key] + hold.amounts[key] > limit and not is_holder:
                    return True
        return False

    def _could_bar(self, rule, host, hold):
        """Whether a member of the rule on this host could keep the holder off its own."""
        is_near = any(
            host.label(rule.level) == self.hosts[id].label(rule.level) for id in hold.hosts if id in self.hosts
        )
        binds_others = not rule.soft and (rule.name or rule.kind == "exclusivity")
        return binds_others and (is_near or (rule.kind == "affinity" and hold.hosts))

    def _holds_its_room(self, hold, task, host, obeying):
        if obeying == OWED and any(self._could_bar(rule, host, hold) for rule in task.request.rules):
            return True
        if host.id not in hold.hosts or (obeying == ALLOWED and self._is_short(task, hold)):
            return False
        if obeying == OWED and (task.request.rules or task.devices or task.request.numa or task.request.ports):
            return True
        leaving = demand(each for each in host.tasks if self._is_gone_by_the_start(each, hold, obeying))
        needs = hold.hosts[host.id]
        return any(host.free(n) + leaving[n] - amount < needs.get(n, 0) for n, amount in task.request.resources)

    # Hosts

    def mismatches(self, task, host):
        return host.mismatches(task, math.inf if host.down_at is None else self.would_end(task))

    def broken_rules(self, task, host):
        causes = {_cause(rule) for rule in task.request.rules if not rule.soft and not self.obeys(task, rule, host)}
        for other in self.running():
            for rule in other.request.rules:
                binds = rule.kind == "exclusivity" and not rule.soft and not task.is_member(other.key(rule))
                if binds and host.label(rule.level) is not None:
                    causes |= {_cause(rule)} if other.host.label(rule.level) == host.label(rule.level) else set()
        return causes

    def obeys(self, task, rule, host):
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

    def ceilings_there(self, task, host):
        by_host = [each for each in self.ceilings(task.group) if self._turns_on_hosts(each[1], task)]
        return {f"quota:{k}" for g, k, most in by_host if 0 < self.added(task, host, g, k) > most - self.used(g, k)}

    def _turns_on_hosts(self, key, task):
        """The domains of tasks that are placed with it may take up the quota that it needs."""
        return "[" in key or (key != "tasks" and any(each.exclusivities for each in (task, *self._together)))

    def is_spare_to(self, task, host):
        return host.id in self.spares and not task.displaced

    def takes(self, task, host, obeying, holds):
        return not (
            self.mismatches(task, host)
            or host.shortages(task)
            or (obeying >= ALLOWED and self.is_spare_to(task, host))
            or any(self._holds_its_room(hold, task, host, obeying) for hold in holds)
            or (obeying >= CEILINGS and self.ceilings_there(task, host))
            or (obeying >= RULES and self.broken_rules(task, host))
        )

    def can_place(self, id, tasks, obeying):
        """Tries every host and seat for every task, and under `balance` every order."""
        if obeying == OWED and self._others_may_be_owed_room(tasks):
            return False
        self._together = tasks
        found = self._can_place(tasks, obeying, self.binding(id, tasks, obeying), set())
        self._together = []
        return found

    def is_owed_a_place(self, id, tasks):
        return len(tasks) <= MOST_TASKS and self.quotas_allow(id, tasks, OWED) and self.can_place(id, tasks, OWED)

    def _can_place(self, tasks, obeying, holds, seen):
        order_counts = obeying >= RULES and any(rule.kind == "balance" for t in tasks for rule in t.request.rules)
        for task in {t.request: t for t in tasks}.values() if order_counts else tasks[:1]:
            rest = [other for other in tasks if other is not task]
            for host in (host for host in self.hosts.values() if self.takes(task, host, obeying, holds)):
                if not rest:
                    return True
                for seat in host.seats(task):
                    task.put(host, *seat)
                    state = frozenset(Counter((t.request, t.host, t.gpus, t.cells) for t in self.running()).items())
                    found = state not in seen and self._can_place(rest, obeying, holds, seen)
                    seen.add(state)
                    task.lift()
                    if found:
                        return True
        return False

    # Reasons

    def reasons(self, id, tasks):
        """Those that the work may be given; none if it must be placed."""
        reason = self._reason(id, tasks)
        if reason not in (None, "NO_QUOTA", "QUOTA_TOO_SMALL", "NO_MATCHING_HOST", "NO_HOST_LARGE_ENOUGH"):
            # Which comes first is not laid down, where a ceiling on a label shuts only some hosts.
            ceilings = [(g, key, most) for g, key, most in self.ceilings(tasks[0].group) if "[" in key]
            asks = demand(tasks)
            also = {"QUOTA_TOO_SMALL" for _, key, most in ceilings if asks[split(key)[0]] > most}
            also |= {"QUOTA_EXCEEDED" for g, key, most in ceilings if asks[split(key)[0]] + self.used(g, key) > most}
            if self.ceilings(tasks[0].group) and any(task.exclusivities for task in tasks):
                also |= {"QUOTA_TOO_SMALL", "QUOTA_EXCEEDED"}
            return {reason, *also}
        return {reason} - {None}

    def _reason(self, id, tasks):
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
        for obeying, reason in (
            (ROOM, "INSUFFICIENT_RESOURCES"),
            (RULES, "RULES_UNSATISFIED"),
            (CEILINGS, "QUOTA_EXCEEDED"),
        ):
            if not self.can_place(id, tasks, obeying):
                return reason
        return None if self.is_owed_a_place(id, tasks) else "HELD_FOR_OTHERS"

    def check_tally(self, task, told):
        stops = [
            self.mismatches(task, host)
            | host.shortages(task)
            | self.broken_rules(task, host)
            | self.ceilings_there(task, host)
            | ({"spare"} if self.is_spare_to(task, host) else set())
            for host in self.hosts.values()
        ]
        blocked, only = Counter(), Counter()
        for causes in stops:
            blocked.update(causes)
            only.update(causes if len(causes) == 1 else ())
        has_guarantees = any(quota.guaranteed for quota in self.quotas.values())
        if self.holds or self.priority_holds or has_guarantees:  # what those shut is the engine's choice
            chosen = {cause: n for cause, n in told["blocked"].items() if cause == "held" or cause.startswith("quota:")}
            blocked, only = {**blocked, **chosen}, told["only"] if chosen else only
        truth = {"total": len(stops), "blocked": dict(blocked), "only": dict(only)}
        assert told == truth, f"{task.id} was told {told}, not {truth}"


def _cause(rule):
    return f"rule:{rule.name or rule.kind}"

"""A naive engine for single tasks, as the manual describes it. Each round looks at every task and every host.

Where the manual allows several decisions, it takes the fast engine's if that is one of them. It does not
rearrange, preempt, drain or hold.
"""

from fractions import Fraction

from allotd.messages import commands
from tests.engine.naive import World
from tests.engine.naive_hosts import Host, Task, lineage, matches

_ABOUT_QUOTAS = ("NO_QUOTA", "QUOTA_TOO_SMALL", "QUOTA_EXCEEDED")


def _plain(resource, amount):
    return amount if resource in ("memory", "disk") else amount / 1000


class Reference(World):
    def __init__(self):
        super().__init__()
        self.policy = {"strategy": "pack", "weights": (), "max_waiting": 1_000_000}
        self.ended, self.told, self.last_host, self.deadlines = set(), {}, {}, {}

    def run_round(self, messages, now, proposed):
        """`proposed` is the fast engine's task.assigned events. Returns events without stamps or wording."""
        self.now, self.events, self.proposed = now, [], list(proposed)
        for line, message in enumerate(messages, 1):
            self.line = line
            if verdict := self._apply(message):
                self._emit("message.rejected", reason=verdict, source=line)
        for host in self.hosts.values():
            if host.expires is not None and host.expires <= now:
                host.lapsed, host.expires = True, None
                self._evacuate(host)
        while self._place_all():
            pass
        for task in self._waiting():
            if not task.attempt and self.deadlines.get(task.id, now + 1) <= now:
                self._explain("task.failed", task)
                self._end(task)
            elif self.told.get(task.id) != self.reason(task.id, [task]):
                self.told[task.id] = self._explain("task.pending", task)
        return self.events

    def _emit(self, type, **fields):
        self.events.append({"type": type} | {name: value for name, value in fields.items() if value is not None})

    def _waiting(self):
        """By priority, then by arrival."""
        return sorted((task for task in self.tasks.values() if not task.host), key=lambda task: -task.terms.priority)

    def _explain(self, type, task):
        reason, quota, hosts = self.reason(task.id, [task]), None, None
        if reason in _ABOUT_QUOTAS:
            quota = [
                {"group": group, "resource": name}
                | {field: _plain(name, n) for field, n in zip(("asked", "used", "limit"), amounts, strict=True)}
                for group, name, *amounts in sorted(self.limits_in_the_way([task], reason != "QUOTA_EXCEEDED"))
            ]
        else:
            hosts = self.tally(task)
        self._emit(type, id=task.id, group=task.group, reason=reason, quota=quota, hosts=hosts)
        return reason

    # Messages

    def _apply(self, message):
        """Returns the reason, if it is rejected."""
        match message:
            case commands.Rejection():
                return message.reason
            case commands.SubmitTask():
                return self._submit(message)
            case commands.AdoptTask():
                return self._adopt(message)
            case commands.FinishTask() | commands.CancelTask():
                return self._release(message)
            case commands.SetQuota():
                self.quotas[message.group], self.had_quota = message, True
            case commands.DeleteQuota():
                if not self.quotas.pop(message.group, None):
                    return "UNKNOWN_ID"
            case commands.SetPolicy():
                self.policy |= {name: value for name in self.policy if (value := getattr(message, name)) is not None}
            case _:
                return self._apply_to_host(message)
        return self._emit("message.applied", source=self.line)

    def _apply_to_host(self, message):
        if isinstance(message, commands.SetHost):
            self.hosts.setdefault(message.id, Host(message.id, message.machine)).machine = message.machine
        if not (host := self.hosts.get(message.id)):
            return "UNKNOWN_ID"
        if isinstance(message, commands.SyncHost):
            return self._emit("host.tasks", id=host.id, tasks=[self._assignment(task) for task in host.tasks])
        if isinstance(message, commands.SetHost | commands.Heartbeat):
            host.lapsed, host.expires = False, host.machine.lease and self.now + host.machine.lease
        if isinstance(message, commands.Heartbeat):
            return None
        if isinstance(message, commands.RemoveHost):
            self.hosts.pop(host.id).state = "down"
        for name in ("state", "taints", "reserved_for"):
            if (value := getattr(getattr(message, "update", message), name, None)) is not None:
                setattr(host, name, value)
        if host.state == "down":
            self._evacuate(host)
        return self._emit("message.applied", source=self.line)

    def _submit(self, message):
        if message.id in self.tasks or message.id in self.ended:
            return "DUPLICATE_ID"
        waiting = self._waiting()
        if len(waiting) >= self.policy["max_waiting"]:
            return "QUEUE_FULL"
        for group in lineage(message.group):
            limit = getattr(self.quota(group), "max_waiting", None)
            if limit is not None and sum(group in lineage(task.group) for task in waiting) >= limit:
                return "QUEUE_FULL"
        self.tasks[message.id] = Task(message.id, message.group, message.request, message.terms)
        if message.terms.timeout is not None:
            self.deadlines[message.id] = self.now + message.terms.timeout
        return None

    def _adopt(self, message):
        id, host = message.task.id, self.hosts.get(message.host)
        if id in self.tasks or id in self.ended:
            return "DUPLICATE_ID"
        if not host:
            return "UNKNOWN_ID"
        if host.lapsed or host.state == "down":
            return "INVALID"
        task = self.tasks[id] = Task(id, message.task.group, message.task.request, message.task.terms)
        return self._start(task, host, host.seats(task) if not host.shortages(task) else [self._proposed_seat()])

    def _release(self, message):
        task, finished = self.tasks.get(message.id), isinstance(message, commands.FinishTask)
        if not task:
            self.ended |= set() if finished else {message.id}
            return "UNKNOWN_ID"
        if finished and not (task.host and task.attempt == message.attempt):
            return "STALE_ATTEMPT"
        host = task.lift()[0].id if task.host else None
        self._end(task)
        return self._emit("task.released", id=task.id, host=host, reason="FINISHED" if finished else "CANCELLED")

    def _end(self, task):
        self.ended.add(self.tasks.pop(task.id).id)

    def _evacuate(self, host):
        for task in list(host.tasks):
            task.lift()
            self.last_host[task.id] = host.id
            self._emit("task.evicted", id=task.id, host=host.id, attempt=task.attempt, reason="HOST_LOST")
            if task.attempt == task.terms.max_attempts:
                self._emit("task.failed", id=task.id, group=task.group, reason="HOST_LOST")
                self._end(task)

    # Who goes next

    def _place_all(self):
        """Gives each waiting task a turn. Returns whether any was placed."""
        lines, placed = {}, False
        for task in self._waiting():
            lines.setdefault(task.group, []).append(task)
        while True:
            for line in lines.values():
                while line and not (self.quotas_allow(line[0].id, line[:1]) and self.can_place(line[0].id, line[:1])):
                    del line[0]
            if not (firsts := [line[0] for line in lines.values() if line]):
                return placed
            task, placed = self._as_proposed(self._next_among(firsts, "")[1], "id"), True
            lines[task.group].remove(task)
            host = self._as_proposed(self._best_hosts(task), "host")
            self._start(task, host, host.seats(task))

    def _next_among(self, firsts, group):
        """Whether a group under its guarantee is served, and the tasks that tie for the turn inside this group."""
        ranked = []
        if own := [task for task in firsts if task.group == group]:
            ranked.append(((True, 0, self._share([t for t in self.running() if t.group == group], 1000)), own))
        for child in self.subgroups(group):
            if inside := [task for task in firsts if child in lineage(task.group)]:
                quota, floors = self.quota(child) or commands.SetQuota(child), self.guarantee(child)
                under, tasks = self._next_among(inside, child)
                under |= bool(floors) and all(self.used(child, name) < amount for name, amount in floors.items())
                share = self._share([t for t in self.running() if child in lineage(t.group)], quota.weight)
                ranked.append(((not under, quota.tier, share), tasks))
        first = min(rank for rank, _ in ranked)
        return not first[0], [task for rank, tasks in ranked if rank == first for task in tasks]

    def _share(self, tasks, weight):
        usable, shares = [host for host in self.hosts.values() if host.usable], [0]
        for name in {name for task in tasks for name in task.asks}:
            if total := sum(host.capacity(name) for host in usable):
                shares.append(Fraction(sum(task.asks.get(name, 0) for task in tasks), total * weight))
        return max(shares)

    # And where

    def _best_hosts(self, task):
        def standing(host):
            misses = sum(not matches(host, match) for match in task.request.prefer)
            return host.id != self.last_host.get(task.id), misses, host.state != "ready", not host.reserved_for

        def emptiness(host):
            return sum(max(host.free(n), 0) / size for n, size in host.machine.resources) / len(host.machine.resources)

        def room(host):
            return [max(host.free(name), 0) for name, _ in host.machine.resources]

        def is_fuller(host, other):
            alike = host.machine.resources == other.machine.resources and room(host) != room(other)
            return alike and all(less <= more for less, more in zip(room(host), room(other), strict=True))

        fitting = [host for host in self.hosts.values() if self.takes(task.id, task, host)]
        best = min(map(standing, fitting))
        hosts = sorted((host for host in fitting if standing(host) == best), key=lambda h: (h.machine.cost, h.id))
        if self.policy["strategy"] == "spread":
            emptiest = max(map(emptiness, hosts))
            hosts = [host for host in hosts if emptiness(host) > emptiest - 1e-4]
        elif not self.policy["weights"]:  # the score is the product's own, so any of these will do
            return hosts
        elif ("leftover", 0) in self.policy["weights"]:
            return hosts[:1]
        else:
            hosts = [host for host in hosts if not any(is_fuller(other, host) for other in hosts)]
        return list({(host.machine.resources, *room(host)): host for host in reversed(hosts)}.values())

    def _as_proposed(self, options, field):
        return next(
            (option for option in options if self.proposed and option.id == self.proposed[0][field]), options[0]
        )

    def _proposed_seat(self):
        return tuple(
            tuple(self.proposed[0].get(name, ()) if self.proposed else ()) for name in ("gpus", "numa", "ports")
        )

    def _start(self, task, host, seats):
        task.put(host, *(self._proposed_seat() if self._proposed_seat() in seats else seats[0]))
        task.attempt += 1
        del self.proposed[:1]
        self.told.pop(task.id, None)
        self.events.append(self._assignment(task))

    def _assignment(self, task):
        event = {"type": "task.assigned", "id": task.id, "group": task.group, "host": task.host.id}
        event |= {"attempt": task.attempt, "resources": {n: _plain(n, amount) for n, amount in task.request.resources}}
        seat = {"gpus": task.gpus, "numa": task.cells, "ports": task.ports}
        return event | {name: list(numbers) for name, numbers in seat.items() if numbers}

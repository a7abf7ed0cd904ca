"""A naive engine that follows the fast one's events, and refuses each that the manual does not allow.

What messages and timers do leaves no choice, so those events must be just its own. Where there is a choice (ties,
a job's hosts, victims, what is held), it takes the fast engine's once it has found that to be allowed. When the fast
engine comes to rest, nothing may be left that could be done. Rearranging and spares are judged by `promises`.
"""

import itertools
import json

from tests.engine.naive import ALL
from tests.engine.naive_hosts import Task, matches
from tests.engine.naive_messages import MessageModel
from tests.engine.naive_shares import Shares
from tests.engine.naive_work import plain

_ABOUT_QUOTAS = ("NO_QUOTA", "QUOTA_TOO_SMALL", "QUOTA_EXCEEDED")
MOST_TASKS = 5  # of one piece of work; more would take the brute force too long


def _in_any_order(events):
    return sorted(events, key=lambda event: (event["type"], event.get("id", "")))


def _seat(event):
    return tuple(tuple(event.get(name, ())) for name in ("gpus", "numa", "ports"))


def _is_placement(event):
    return event["type"] == "task.assigned"


class Reference(MessageModel):
    def __init__(self):
        super().__init__()
        self.shares = Shares(self)

    def follow(self, messages, now, events, at_rest):
        """One round. The events are without stamps or wording."""
        self.shares.pass_time(now - self.now)
        self.now, self._left = now, list(events)
        for line, message in enumerate(messages, 1):
            self.read(line, message, _seat(self._left[0] if self._left else {}))
            self._collect()
        self.run_due()
        self._collect()
        while self._left and self._left[0].get("reason") == "DEPENDENCY_FAILED":
            id = self._left[0]["id"]
            assert id in self.doomed, f"nothing that {id} waits for has failed"
            self.fail(self.work(id), "DEPENDENCY_FAILED")
            self._collect()
        self._follow_placements()
        self._follow_answers(at_rest)
        if at_rest:
            self._check_at_rest()

    def _collect(self, anywhere=False):
        """The events that are owed must be the next, or else `anywhere` among those that are left."""
        owed, self.owed = self.owed, []
        if anywhere:
            self._left.sort(key=lambda event: event not in owed)
        given, self._left = self._left[: len(owed)], self._left[len(owed) :]
        assert _in_any_order(given) == _in_any_order(owed), f"owed {json.dumps(owed)}, given {json.dumps(given)}"

    # Placements

    def _follow_placements(self):
        self._passed_over, jobs = set(), {}
        while first := next(filter(_is_placement, self._left), None):
            task = self.tasks[first["id"]]
            job = self.jobs.get(task.job)
            jobs[task.job] = job
            if task.host:
                self._follow_move(task, job)
            else:
                self._follow_start(job if job and task in job.gang else task)
        for job in filter(None, jobs.values()):
            self.emit("job.assigned", id=job.id, group=job.group, hosts=self._hosts_of(job))
        self._collect()

    def _follow_start(self, work):
        assert work in self.in_line(), f"{work.id} is not free to start"
        tasks = self.tasks_of(work)
        self._check_turn(work)
        assert self.quotas_allow(work.id, tasks), f"quotas do not allow {work.id}"
        self._start_as_told(work.id, tasks)

    def _follow_move(self, task, job):
        tasks = [each for each in self.members(job) if each.host] if job and job.restart == "job" else [task]
        assert any(each.host.state == "draining" for each in tasks), f"{task.id} has no cause to move"
        assert not any(each.on_last_attempt for each in tasks), f"{task.id} is moved from its last attempt"
        for each in tasks:
            self.evict(each, "HOST_DRAINING" if each.host.state == "draining" else "JOB_RESTART")
        self._collect(anywhere=True)
        self._passed_over.clear()
        self._start_as_told(task.id, tasks)

    def _start_as_told(self, id, tasks):
        told = {event["id"]: event for event in list(filter(_is_placement, self._left))[: len(tasks)]}
        assert told.keys() == {task.id for task in tasks}, f"{id} does not start whole"
        places = {task: (self.hosts[told[task.id]["host"]], _seat(told[task.id])) for task in tasks}
        if len(tasks) == 1 and id not in self.jobs:
            best = [host.id for host in self._best_hosts(id, tasks[0])]
            assert told[tasks[0].id]["host"] in best, f"{id} belongs on one of {best}"
        assert self._fits_in_some_order(id, places), f"{id} may not go to {[each['host'] for each in told.values()]}"
        for task, (host, seat) in places.items():
            self.start(task, host, seat)
            self.owed.append(self.assignment(task))
        self._collect(anywhere=True)

    def _fits_in_some_order(self, id, places):
        for task, (host, seat) in places.items():
            has_seat = seat[:2] in [each[:2] for each in host.seats(task)]
            if has_seat and len({*seat[2]} & {*host.free_ports()}) == task.request.ports and self.takes(id, task, host):
                task.put(host, *seat)
                fits = self._fits_in_some_order(id, {each: places[each] for each in places if each is not task})
                task.lift()
                if fits:
                    return True
        return not places

    def _check_turn(self, work):
        self.shares.look()
        firsts = {}
        for rival in self.in_line():
            if rival.group not in firsts and (rival is work or self._could_start(rival)):
                firsts[rival.group] = rival
        assert firsts[work.group] is work, f"{firsts[work.group].id} is ahead of {work.id} in its group"
        assert self.shares.is_next(work.group, firsts), f"it is not the turn of {work.group} among {list(firsts)}"

    def _could_start(self, work):
        """Work that has been passed over need not be tried again before the others have had their turns."""
        tasks = self.tasks_of(work)
        if work not in self._passed_over and len(tasks) <= MOST_TASKS:
            if self.quotas_allow(work.id, tasks) and self.can_place(work.id, tasks):
                return True
            self._passed_over.add(work)
        return False

    def _best_hosts(self, id, task):
        def standing(host):
            return sum(not matches(host, match) for match in task.request.prefer), host.state == "provisioning"

        def emptiness(host):
            sizes = {name: size for name, _ in host.machine.resources if (size := host.capacity(name))}
            return sum(max(host.free(name), 0) / size for name, size in sizes.items()) / len(sizes)

        def room(host):
            return [max(host.free(name), 0) for name, _ in host.machine.resources]

        def make(host):
            return *host.machine.resources, host.capacity("gpu")

        def is_fuller(host, other):
            alike = make(host) == make(other) and room(host) != room(other)
            return alike and all(less <= more for less, more in zip(room(host), room(other), strict=True))

        fitting = [host for host in self.hosts.values() if self.takes(id, task, host, ALL)]
        fitting = [host for host in fitting if (host.id == task.last_host) != task.failed_there] or fitting
        if not fitting or any(rule.soft or rule.kind == "quorum" for rule in task.request.rules):
            return fitting  # how far each host is from a preference is the product's own measure
        best = min((*standing(host), not host.reserved_for) for host in fitting)
        hosts = [host for host in fitting if (*standing(host), not host.reserved_for) == best]
        hosts.sort(key=lambda host: (host.machine.cost, host.id))
        if self.policy["strategy"] == "spread":
            emptiest = max(map(emptiness, hosts))
            hosts = [host for host in hosts if emptiness(host) > emptiest - 1e-4]
        elif not self.policy["weights"]:  # the score is the product's own, so any of these will do
            return hosts
        elif ("leftover", 0) in self.policy["weights"]:
            return hosts[:1]
        else:
            hosts = [host for host in hosts if not any(is_fuller(other, host) for other in hosts)]
        return list({(make(host), *room(host)): host for host in reversed(hosts)}.values())

    def _hosts_of(self, job):
        def host_of(name, index):
            task = self.tasks.get(f"{job.id}/{name}/{index}")
            return task.host.id if task and task.host else None

        return {name: list(map(host_of, itertools.repeat(name), range(part.count))) for name, part in job.parts.items()}

    # Answers

    def _follow_answers(self, at_rest):
        while self._left:
            event = self._left[0]
            work = self.work(event.get("id"))
            assert work in self.in_line(), f"nothing calls for {event}"
            details = {name: event.pop(name) for name in ("quota", "hosts") if name in event}
            if at_rest and isinstance(work, Task):
                assert details == self._details(work, event["reason"]), f"{details} is not so for {work.id}"
            if event["type"].endswith(".failed"):
                assert self.is_overdue(work), f"{work.id} still has time"
                self._check_reason(work, event["reason"]) if at_rest else None
                self.fail(work, event["reason"])
            else:
                assert self.told.get(work.id) != event["reason"], f"{work.id} has been told so already"
                self.tell(work, event["reason"])
            self._collect()
        assert all(work.id in self.told for work in self.in_line()), "work waits with no answer"

    def _details(self, task, reason):
        if reason not in _ABOUT_QUOTAS:
            return {"hosts": self.tally(task)}
        if reason == "QUOTA_TOO_SMALL" and self.is_too_long(task):
            most = self.longest_limit(task.group)
            group = max(path for path in self.groups() if self._sets_limit(path, task.group, most))
            limit = {"group": group, "resource": "time_limit", "asked": task.terms.time_limit, "used": 0}
            return {"quota": [limit | {"limit": most}]}
        return {
            "quota": [
                {"group": group, "resource": name}
                | {field: plain(name, n) for field, n in zip(("asked", "used", "limit"), amounts, strict=True)}
                for group, name, *amounts in sorted(self.limits_in_the_way([task], reason != "QUOTA_EXCEEDED"))
            ]
        }

    def _sets_limit(self, path, group, limit):
        return f"{group}/".startswith(f"{path}/") and getattr(self.quota(path), "time_limit", None) == limit

    def _check_reason(self, work, told):
        if len(tasks := self.tasks_of(work)) <= MOST_TASKS:
            assert told == (reason := self.reason(work.id, tasks)), f"{work.id} was told {told}, not {reason}"

    def _check_at_rest(self):
        assert not self.doomed, f"{self.doomed} should have failed"
        for work in self.in_line():
            assert not self.is_overdue(work), f"{work.id} has waited too long"
            self._check_reason(work, self.told[work.id])

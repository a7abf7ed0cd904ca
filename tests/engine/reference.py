"""A naive engine that follows the fast one's events, and refuses each that the manual does not allow.

What messages and timers do leaves no choice, so those events must be just its own. Where there is a choice (ties,
a job's hosts, victims, what is held), it takes the fast engine's once it has found that to be allowed. When the fast
engine comes to rest, nothing may be left that could be done. Rearranging and spares are judged by `promises`.
"""

import itertools
import json
import math

from allotd.state import changes
from tests.engine.naive import ALLOWED, MOST_TASKS, Hold
from tests.engine.naive_hosts import Task, matches
from tests.engine.naive_messages import MessageModel
from tests.engine.naive_shares import TOLERANCE, Shares
from tests.engine.naive_victims import (
    is_above_its_guarantees,
    is_outranked,
    may_be_reclaimed,
    missed_victims,
    must_move,
    needless_victim,
)
from tests.engine.naive_work import plain

_ABOUT_QUOTAS = ("NO_QUOTA", "QUOTA_TOO_SMALL", "QUOTA_EXCEEDED")


def _in_any_order(events):
    return sorted(events, key=lambda event: (event["type"], event.get("id", "")))


def _seat(event):
    return tuple(tuple(event.get(name, ())) for name in ("gpus", "numa", "ports"))


def _is_placement(event):
    return event["type"] == "task.assigned"


def _may_need_mending(task):
    return any(rule.kind in ("quorum", "balance") and not rule.soft for rule in task.request.rules)


def _paced_with(task):
    return {task.job, *(task.key(rule) for rule in task.request.rules if rule.name)} - {None}


class Reference(MessageModel):
    def __init__(self):
        super().__init__()
        self.shares = Shares(self)
        self._moved_to = {}  # the attempt that each task's last move began
        self._held_since, self._had_hold, self._first_hold = {}, set(), math.inf

    def follow(self, messages, now, events, decisions, at_rest):
        """One round. The events are without stamps or wording. It reads only the decisions on holds and blame."""
        self.shares.pass_time(now - self.now)
        self.now, self._left = now, [event for event in events if event["type"] != "task.ready"]
        self.stops, self.ready = [stop for stop in self.stops if stop.until > now], []
        rejected = {event["source"] for event in events if event["type"] == "message.rejected"}
        for line, message in enumerate(messages, 1):
            self.read(line, message, _seat(self._left[0] if self._left else {}), line in rejected)
            self._collect()
        self.hold_after = self.policy["hold_after"]
        self.settle_beginnings()
        self._follow_blame(decisions)
        self.run_due()
        self._collect()
        while self._left and self._left[0].get("reason") == "DEPENDENCY_FAILED":
            id = self._left[0]["id"]
            assert id in self.doomed, f"nothing that {id} waits for has failed"
            self.fail(self.work(id), "DEPENDENCY_FAILED")
            self._collect()
        started, self._was_held = (
            {e.get(name) for e in events if _is_placement(e) for name in ("id", "job")},
            self.holds,
        )
        on_holds = [each for each in decisions if isinstance(each, changes.Hold | changes.Unhold)]
        still_held = self._held_since.keys() - {each.id for each in on_holds if isinstance(each, changes.Unhold)}
        renewed = [each for each in on_holds if isinstance(each, changes.Hold) and each.id in still_held]
        ended = [
            each for each in on_holds if isinstance(each, changes.Unhold) and (each.lapsed or each.id not in started)
        ]
        self._follow_holds(each for each in on_holds if each in ended or each in renewed)
        self._follow_priority_holds(decisions, {each.id for each in ended})
        self._was_held = [*self._was_held, *self.holds]
        self._to_grow = [job for job in self.jobs.values() if job.deferred and job.id in started]
        assert not (self._to_grow and at_rest), "growth is left untried"
        self._follow_placements()
        self.settle_beginnings()
        ready = [event for event in events if event["type"] == "task.ready"]
        assert _in_any_order(ready) == _in_any_order(self.ready), f"owed {self.ready}, given {ready}"
        self._follow_holds(on_holds)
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

    def _follow_blame(self, decisions):
        """When failures count against a host is the engine's choice, but one failure never does."""
        for decision in decisions:
            if isinstance(decision, changes.Probation):
                host = self.hosts[decision.host]
                assert host.failures > 1, f"{host.id} has done nothing to go on probation"
                host.benched_until, host.doubted = self.now + decision.seconds, True
            elif isinstance(decision, changes.Doubt):
                host = self.hosts[decision.host]
                assert host.failures > 1, f"{host.id} has done nothing to be doubted"
                host.doubted = decision.seconds > 0
            elif isinstance(decision, changes.EndProbation):
                host = self.hosts[decision.host]
                assert decision.is_acquitted or (host.benched_until or 0) <= self.now, f"{host.id} is let off early"
                host.benched_until, host.doubted = None, host.doubted and not decision.is_acquitted

    # Holds

    def _follow_holds(self, decisions):
        holds = {hold.id: hold for hold in self.holds if self.work(hold.id)}
        for decision in decisions:
            earlier = holds.pop(decision.id, None)
            if isinstance(decision, changes.Unhold):
                starts_by = earlier.starts_by if earlier and decision.lapsed else None
                assert (starts_by or 0) <= self.now, f"the hold of {decision.id} is given up before its start time"
            elif work := self.work(decision.id):
                is_moving = isinstance(work, Task) and work.host
                assert (
                    earlier
                    or is_moving
                    or work.id in self._held_since
                    or work.since + self.policy["hold_after"] <= self.now
                ), f"{work.id} is held too soon"
                holds[work.id] = self._hold_of(decision)
                self._first_hold = min(self._first_hold, self.now)
        self.holds = list(holds.values())
        self._held_since = {id: self._held_since.get(id, self.now) for id in holds}

    def _hold_of(self, decision):
        work = self.work(decision.id)
        needs = dict(zip(decision.hosts, map(dict, decision.needs), strict=True))
        return Hold.of(decision, work, work.group, needs)

    def _follow_priority_holds(self, decisions, ended):
        """They are all drawn up before the round places anything."""
        holds = [hold for hold in self.priority_holds if self.work(hold.id) and hold.id not in ended]
        for decision in (each for each in decisions if isinstance(each, changes.PriorityHold)):
            holds = [hold for hold in holds if hold.group != decision.group]
            for planned in decision.holds or ():
                work = self.work(planned.id)
                has_run = self.tasks_of(work)[0].attempt > 0
                assert has_run or work.since + self.hold_after <= self.now + 1e-6, f"{work.id} is held too soon"
                holds.append(self._hold_of(planned))
                self._first_hold = min(self._first_hold, self.now)
        self.priority_holds = holds
        self._had_priority_holds = bool(holds)

    # Placements

    def _follow_placements(self):
        self._passed_over, self._outranked, jobs = set(), set(), {}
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
        assert work in self.queued(), f"{work.id} is not free to start"
        tasks = self.tasks_of(work)
        self._check_turn(work)
        self._follow_placement(work, tasks)

    def _follow_move(self, task, job):
        is_whole = job and job.restart == "job"
        tasks = [each for each in self.members(job) if each.host] if is_whole else [task]
        is_mending = job and job.has_shrunk and any(_may_need_mending(each) for each in tasks)
        assert is_mending or any(map(must_move, tasks)), f"{task.id} has no cause to move"
        assert not any(each.on_last_attempt for each in tasks), f"{task.id} is moved from its last attempt"
        assert is_whole or self._pace_allows(task), f"{task.id} is moved too soon after another"
        homes, mover = {each.host for each in tasks if each.host.state == "draining"}, self._mover(tasks)
        gains_a_limit = not task.limit and self.longest_limit(task.group) < math.inf  # and so may end before `down_at`
        for each in tasks:
            self.evict(each, "HOST_DRAINING" if each.host.state == "draining" else "JOB_RESTART")
        self._collect(anywhere=True)
        self._passed_over.clear()
        self._follow_placement(mover, tasks, is_move=True)
        assert is_whole or gains_a_limit or task.host not in homes, f"{task.id} is moved to where it was"

    def _mover(self, tasks):
        """One task stands for a job that moves whole."""
        named = {event.get("by") for event in self._left} | {hold.id for hold in self.holds}
        return next(
            (task for task in tasks if task.id in named),
            self.jobs[tasks[0].job] if tasks[0].job in named - {None} else tasks[0],
        )

    def _pace_allows(self, task):
        for key in _paced_with(task):
            members = [each for each in self.tasks.values() if key in _paced_with(each)]
            lately = [each for each in members if each.host and each.attempt == self._moved_to.get(each)]
            if sum(each.began + self.policy["move_gap"] > self.now for each in lately) >= max(len(members) // 10, 1):
                return False
        return True

    def _follow_placement(self, work, tasks, is_move=False):
        victims = self._victims_of(work)
        gathered = self._gathered(tasks, victims)
        for_a_share = [] if gathered else self._check_victims(work, tasks, victims, is_move)
        leads = [self.shares.leads(work.group, victim[0].group) for victim in for_a_share]
        for victim in victims:
            reason = "PREEMPTED" if is_outranked(victim, tasks) and not gathered else "RECLAIMED"
            for task in victim:
                self.evict(task, reason, work.id)
            self.requeue(victim, reason)
            self._passed_over.clear()
        self._collect(anywhere=True)
        assert is_move or self.quotas_allow(work.id, tasks, ALLOWED), f"quotas do not allow {work.id}"
        is_bound = not (is_move or work.terms.preemptible or self.may_be_within(tasks))
        self._start_as_told(work.id, tasks, has_a_choice=not victims)
        assert not (is_bound and self.eaten_guarantee(tasks)), f"{work.id} took room that is guaranteed to another"
        self._moved_to |= {task: task.attempt for task in tasks if is_move}
        if self._held_since.pop(work.id, None) is not None:
            self._had_hold |= {(task, task.attempt) for task in tasks}
        self.holds = [hold for hold in self.holds if hold.id != work.id]
        self.priority_holds = [hold for hold in self.priority_holds if hold.id != work.id]
        for victim, before in zip(for_a_share, leads, strict=True):
            after = self.shares.leads(work.group, victim[0].group)
            assert any(b > -TOLERANCE < a for b, a in zip(before, after, strict=True)), (
                f"{work.id} goes past its share: {before}, {after}"
            )
        for _ in victims if gathered else ():
            task = self.tasks[next(filter(_is_placement, self._left))["id"]]
            self._start_as_told(task.id, [task], has_a_choice=False)

    def _victims_of(self, work):
        by_id = {}
        for event in self._left:
            if event["type"] == "task.evicted" and event.get("by") == work.id:
                task = self.tasks[event["id"]]
                by_id.setdefault(task.job or task.id, []).append(task)
        for id, victim in by_id.items():
            assert victim[0].terms.preemptible, f"{id} is not preemptible"
            assert {*victim} == {task for task in self.running() if id in (task.job, task.id)}, (
                f"{id} is not evicted whole"
            )
        return list(by_id.values())

    def _gathered(self, tasks, victims):
        """Whether the victims are only moved, to gather room for work within its guarantee."""
        following = list(filter(_is_placement, self._left))[len(tasks) :][: len(victims)]
        moved = {event["id"] for event in following if "job" not in event}
        reasons = {event["reason"] for event in self._left if event["type"] == "task.evicted" and event["id"] in moved}
        return moved == {victim[0].id for victim in victims} and reasons == {"RECLAIMED"} and self.may_be_within(tasks)

    def _check_victims(self, work, tasks, victims, is_move):
        """Returns those that can only have been evicted for a fair share."""
        for_a_share, held_since = [], self._held_since.get(work.id, math.inf)
        for victim in victims:
            was_let_in = (
                min(task.since for task in victim) >= min(held_since, self._first_hold) and held_since < math.inf
            )
            if not (is_outranked(victim, tasks) or was_let_in or may_be_reclaimed(self, victim, tasks, victims)):
                for_a_share.append(victim)
                ripe, id = self.now - self.policy["hold_after"], victim[0].id
                assert not is_move and victim[0].group != work.group, f"{work.id} has no grounds to evict {id}"
                assert max(work.since, min(task.since for task in victim)) <= ripe, f"it is too soon to evict {id}"
                assert not any(t.on_last_attempt or (t, t.attempt) in self._had_hold for t in victim), f"{id} is immune"
                assert min(t.ends for t in victim) > self.now + self.policy["hold_after"], f"{id} is about to end"
                assert is_above_its_guarantees(self, victim, tasks), f"{id} is within its guarantee"
        needless = needless_victim(self, work.id, tasks, victims)
        assert not needless, f"{work.id} could have done without {needless}"
        return for_a_share

    def _start_as_told(self, id, tasks, has_a_choice):
        told = {event["id"]: event for event in list(filter(_is_placement, self._left))[: len(tasks)]}
        assert told.keys() == {task.id for task in tasks}, f"{id} does not start whole"
        places = {task: (self.hosts[told[task.id]["host"]], _seat(told[task.id])) for task in tasks}
        holds = self.binding(id, tasks, ALLOWED)
        assert self._fits_in_some_order(places, holds), f"{id} may not go to {[each['host'] for each in told.values()]}"
        is_plain = not (
            self._was_held or self._had_priority_holds or any(quota.guaranteed for quota in self.quotas.values())
        )
        if has_a_choice and is_plain and len(tasks) == 1 and id not in self.jobs:
            best = [host.id for host in self._best_hosts(tasks[0])]
            assert told[tasks[0].id]["host"] in best, f"{id} belongs on one of {best}"
        for task, (host, seat) in places.items():
            self.start(task, host, seat)
            self.owed.append(self.assignment(task))
        self._collect(anywhere=True)

    def _fits_in_some_order(self, places, holds):
        for task, (host, seat) in places.items():
            has_seat = seat[:2] in [each[:2] for each in host.seats(task)]
            has_ports = len({*seat[2]} & {*host.free_ports()}) == task.request.ports
            if has_seat and has_ports and self.takes(task, host, ALLOWED, holds):
                task.put(host, *seat)
                fits = self._fits_in_some_order({each: places[each] for each in places if each is not task}, holds)
                task.lift()
                if fits:
                    return True
        return not places

    def _check_turn(self, work):
        """Work that a loss displaced goes first, and a holder takes what was held for it, whatever their rank.

        Both give way to higher priority in their own group, and then take an ordinary turn.
        """
        self.shares.look()
        waiting = self._in_this_round()
        self._outranked |= {each for each in waiting if self._is_urgent(each) and self._above(each, waiting)}
        ahead = [rival.id for rival in self._above(work, waiting) if self._could_start(rival)]
        assert not ahead, f"{ahead} outrank {work.id}"
        if self._is_urgent(work) or work.id in self._held_since:
            return
        firsts = {}
        for rival in waiting:
            goes_first = self._is_urgent(rival) and rival not in self._outranked
            assert not (goes_first and self._could_start(rival)), f"{rival.id} was displaced, and goes before {work.id}"
            if rival.group not in firsts and (rival is work or self._could_start(rival)):
                firsts[rival.group] = rival
        assert firsts[work.group] is work, f"{firsts[work.group].id} is ahead of {work.id} in its group"
        assert self.shares.is_next(work.group, firsts), (
            f"{work.id} is out of turn among {[w.id for w in firsts.values()]}"
        )

    def _in_this_round(self):
        """A job returns at the size that it had, and only then grows: in the next round, which follows at once."""
        return [work for work in self.queued() if work not in self._to_grow or work.deferred]

    def _above(self, work, waiting):
        return [each for each in waiting if each.group == work.group and each.terms.priority > work.terms.priority]

    def _is_urgent(self, work):
        return self.tasks_of(work)[0].displaced and not work.terms.preemptible

    def _could_start(self, work):
        """Work that has been passed over need not be tried again before the others have had their turns."""
        holds, self.holds = self.holds, [*self.holds, *self._was_held]
        if work not in self._passed_over and not self.is_owed_a_place(work.id, self.tasks_of(work)):
            self._passed_over.add(work)
        self.holds = holds
        return work not in self._passed_over

    def _best_hosts(self, task):
        def standing(host):
            misses = sum(not matches(host, match) for match in task.request.prefer)
            return misses, host.state == "provisioning" or host.doubted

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

        fitting = [host for host in self.hosts.values() if self.takes(task, host, ALLOWED, ())]
        untried = [host for host in fitting if host.id not in task.failed_on]
        not_the_last = [host for host in fitting if task.failed_on[-1:] != (host.id,) or host.id != task.last_host]
        fitting = [host for host in untried if host.id == task.last_host] or untried or not_the_last or fitting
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
            assert work in self.queued(), f"nothing calls for {event}"
            details = {name: event.pop(name) for name in ("quota", "hosts") if name in event}
            if at_rest and isinstance(work, Task) and event["reason"] not in _ABOUT_QUOTAS:
                self.check_tally(work, details["hosts"])
            elif at_rest and isinstance(work, Task):
                limits = [limit for limit in details["quota"] if "[" not in limit["resource"]]
                if work.exclusivities and not self.is_too_long(work):  # which domain it is counted for is not laid down
                    assert all(limit["asked"] + limit["used"] > limit["limit"] for limit in limits)
                else:
                    assert limits == self._limits(work, event["reason"]), f"{limits} is not so for {work.id}"
                assert details["quota"] or event["reason"] == "NO_QUOTA", f"{work.id} is not told which limit"
            if event["type"].endswith(".failed"):
                assert self.is_overdue(work), f"{work.id} still has time"
                self._check_reason(work, event["reason"]) if at_rest else None
                self.fail(work, event["reason"])
            else:
                assert self.told.get(work.id) != event["reason"], f"{work.id} has been told so already"
                self.tell(work, event["reason"])
            self._collect()
        assert all(work.id in self.told for work in self._in_this_round()), "work waits with no answer"

    def _limits(self, task, reason):
        if reason == "QUOTA_TOO_SMALL" and self.is_too_long(task):
            most = self.longest_limit(task.group)
            group = max(path for path in self.groups() if self._sets_limit(path, task.group, most))
            limit = {"group": group, "resource": "time_limit", "asked": task.terms.time_limit, "used": 0}
            return [limit | {"limit": most}]
        return [
            {"group": group, "resource": name}
            | {field: plain(name, n) for field, n in zip(("asked", "used", "limit"), amounts, strict=True)}
            for group, name, *amounts in sorted(self.limits_in_the_way([task], reason != "QUOTA_EXCEEDED"))
        ]

    def _sets_limit(self, path, group, limit):
        return f"{group}/".startswith(f"{path}/") and getattr(self.quota(path), "time_limit", None) == limit

    def _check_reason(self, work, told):
        if len(tasks := self.tasks_of(work)) <= MOST_TASKS:
            reasons = self.reasons(work.id, tasks)
            assert told in reasons, f"{work.id} was told {told}, not {reasons or 'placed'}"

    def _check_at_rest(self):
        assert not self.doomed, f"{self.doomed} should have failed"
        assert all((host.benched_until or math.inf) > self.now for host in self.hosts.values()), "a probation goes on"
        for work in self.queued():
            assert not self.is_overdue(work), f"{work.id} has waited too long"
            self._check_reason(work, self.told[work.id])
            missed = missed_victims(self, work.id, self.tasks_of(work))
            assert not missed, f"{work.id} could evict {missed}"

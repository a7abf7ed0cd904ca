"""Seeded workloads in which features meet two or three at a time, and the two promises that must survive that."""

import itertools
import random

import pytest

from tests.engine.kit import Bench, crash, host, job, part, policy, quota, resize, rule, task, update
from tests.seeds import seeds

FEATURES = "priority", "guarantees", "labels", "maintenance", "retries", "resizing", "rules", "no limits"
PAIRS = list(itertools.combinations(FEATURES, 2))
HOSTS, CPU, HOLD_AFTER = 6, 8, 20
ARRIVALS, LONGEST = 45, 300


class Meeting:
    """All of its work fits the empty pool within its quota, and ends by itself."""

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.features = {*PAIRS[seed % len(PAIRS)], *self.chance.sample(FEATURES, seed // len(PAIRS) % 2)}
        self.pool = Bench(policy(hold_after=HOLD_AFTER), self._hosts(), self._quotas())
        self.pool.at_rest, self.pool.echoes = self._check_promises, True
        self.promised = {}  # work id: the earliest start that it was told, and since when it waits
        self.held = {}  # work id: its hosts when last seen
        self.upset_at = {}  # work id: when its start could last have been put off
        self.read = 0  # events
        self.submitted = []

    def run(self):
        print(self.features)
        now = 0
        for n in range(ARRIVALS):
            now += self.chance.choice((0, 2, 5, 20, 40))
            self.pool.wait(now)
            messages = [self._work(f"w{n}"), *self._upsets(now)]
            print(*messages, sep="\n")
            self.pool.send(messages, at=now)
        self.pool.send([update(f"h{n}", state="ready") for n in range(HOSTS)], at=now + 1)
        self.pool.wait(now + 4 * ARRIVALS * LONGEST)
        return self

    def _hosts(self):
        return [host(f"h{n}", cpu=CPU, rack=f"r{n % 3}", zone="ab"[n // 3]) for n in range(HOSTS)]

    def _quotas(self):
        on_label = "labels" in self.features
        ceiling = {"cpu[zone=a]" if on_label else "cpu": 3 * CPU}
        floor = {"cpu[zone=b]" if on_label else "cpu": CPU} if "guarantees" in self.features else {}
        return quota("*"), quota("capped", max=ceiling), quota("owner", guaranteed=floor)

    def _work(self, id):
        chance, features = self.chance, self.features
        limit = chance.choice((10, 30, 100, LONGEST))
        terms = {"group": chance.choice(("capped", "owner", "plain")), "duration": limit * chance.choice((0.3, 1))}
        terms["grace"] = chance.choice((0, 10, 60))
        if "no limits" not in features or chance.random() < 0.3:
            terms["time_limit"] = limit
        if "priority" in features:
            terms |= {"priority": chance.choice((0, 0, 5)), "preemptible": chance.random() < 0.2}
        if "retries" in features:
            terms |= {"retries": 50, "retry_delay": chance.choice((1, 30))}
        terms["max_attempts"] = 100
        request = {"cpu": chance.choice((1, 2, 3, 4, 6, 8))}
        if "labels" in features and chance.random() < 0.4:
            request["require"] = {"zone": chance.choice("ab")}
        elif "rules" in features and chance.random() < 0.4:
            kind, level = chance.choice((("affinity", "rack"), ("diversity", "host"), ("exclusivity", "host")))
            request["rules"] = [rule(kind, level)]
        self.submitted.append(id)
        if chance.random() < 0.35:
            restart = "task" if "resizing" in features else chance.choice(("task", "job"))
            return job(id, part("p", 2, **request), restart=restart, **terms)
        return task(id, **request, **terms)

    def _upsets(self, now):
        chance, features, state = self.chance, self.features, self.pool.pool
        if "maintenance" in features and chance.random() < 0.15:
            id = f"h{chance.randrange(HOSTS)}"
            planned = update(id, state="draining", down_at=now + chance.choice((50, 400, 2_000)))
            yield planned if state.hosts.by_id[id].state == "ready" else update(id, state="ready")
        if "retries" in features and self.pool.running and chance.random() < 0.3:
            yield crash(chance.choice(sorted(self.pool.running)))
        growable = sorted(
            id for id, each in state.jobs.items() if not state.tasks[next(iter(each.members))].shape.rules
        )
        if "resizing" in features and growable and chance.random() < 0.3:
            yield resize(chance.choice(growable), name="p", count=chance.choice((1, 2)))

    def _check_promises(self):
        """A start may be put off only by what the manual names: maintenance, and work that passes holds."""
        state = self.pool.pool
        events, self.read = self.pool.events[self.read :], len(self.pool.events)
        for id, (time, since) in list(self.promised.items()):
            work = state.tasks.get(id) or state.jobs.get(id)
            if id not in self.pool.waiting or work.since > since or self._may_be_put_off(work, events):
                del self.promised[id]
            else:
                assert state.time < time, f"{id} was to start by {time}, but waits: {self.pool.waiting[id]}"
        for id, claim in state.holds.claims.items():
            if self._may_be_put_off(state.work(id), events):
                self.upset_at[id] = state.time
            is_up_to_date = state.time > self.upset_at.get(id, -1) + 0.001  # the new plan comes at the next tick
            if claim.hosts and claim.starts_by and id in self.pool.waiting and is_up_to_date:
                earlier = self.promised.get(id, (claim.starts_by,))[0]
                self.promised[id] = min(claim.starts_by, earlier), state.work(id).since
        self.held = {id: set(claim.hosts) for id, claim in state.holds.claims.items()}

    def _may_be_put_off(self, work, events):
        state = self.pool.pool
        held = set(state.holds.claims[work.id].hosts) if work.id in state.holds.claims else None
        if held is None:  # only a guarantee or higher priority may take a hold away, or maintenance make it vain
            return bool(self.features & {"guarantees", "priority", "maintenance"})
        if state.hosts.planned and "guarantees" in self.features:  # kept room moves to the hosts that stay up
            return True
        if any(state.hosts.by_id[id].slot in state.hosts.planned for id in held | self.held.get(work.id, set())):
            return True
        if any(each.get("reason") in ("HOST_DRAINING", "HOST_LOST") for each in events):
            return True
        placed = [state.tasks[each["id"]] for each in events if each["type"] == "task.assigned"]
        return any(self._may_pass(each, work) for each in placed)

    def _may_pass(self, other, work):
        outranks = other.group is work.group and other.terms.priority > work.terms.priority
        lost_its_host = any(each["reason"] == "HOST_LOST" for each in self.pool.of("task.evicted", other.id))
        return outranks or lost_its_host or other.group.guarded


@pytest.mark.parametrize("seed", seeds(2 * len(PAIRS)))
def test_a_promised_start_is_kept_and_all_work_starts_in_the_end(seed):
    meeting = Meeting(seed).run()
    assert not meeting.pool.waiting
    assert not meeting.pool.pool.tasks
    assert not meeting.pool.pool.holds.in_force


@pytest.mark.parametrize("seed", seeds(len(PAIRS)))
def test_wide_work_starts_while_small_work_keeps_coming(seed):
    meeting = Meeting(seed)
    chance, pool = meeting.chance, meeting.pool
    pool.at_rest = None
    group = chance.choice(("capped", "owner", "plain"))
    limit = {} if "no limits" in meeting.features else {"time_limit": 100}
    for n, now in enumerate(range(0, 12 * LONGEST, 15)):
        pool.wait(now)
        if n == 20:
            pool.send(job("wide", part("p", 3, cpu=CPU), group=group, duration=100, **limit), at=now)
        pool.send(meeting._work(f"w{n}") | {"priority": 0}, at=now)
        if pool.of("job.assigned", "wide"):
            return
    raise AssertionError(f"with {meeting.features}, the wide job of {group} still waits: {pool.waiting['wide']}")

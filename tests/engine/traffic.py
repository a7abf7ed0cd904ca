"""Seeded random messages. Each seed turns on its own few features, so that they meet often and the pool is tight."""

import random

from tests.engine import kit

SINGLE_TASKS = (
    *("labels", "taints", "reservations", "states", "leases", "gpus", "numa", "ports", "seats", "overcommit", "prices"),
    *("ceilings", "shares", "guarantees", "queue_limits", "priorities", "timeouts", "attempts", "adoption", "mistakes"),
    *("failures", "limits", "grace", "dependencies", "updates", "retries", "executors", "memory", "stars", "bad gpus"),
    *(
        "versions",
        "lulls",
        "models",
        "stops",
        "preparing",
        "answers",
        "provisioning",
        "faults",
        "sickness",
        "clean-ups",
    ),
)
EVERYTHING = (*SINGLE_TASKS, "jobs", "rules", "drains", "maintenance", "spares", "holds", "preemption", "strategies")
_USUALLY_ON = ("jobs", "priorities", "preemption", "stops")
_GROUPS = ("art", "art/ink", "art/oil", "art/oil/blue", "bio", "bio/lab", "chem")
_KINDS = ("affinity", "diversity", "quorum", "exclusivity", "balance")


class Traffic:
    def __init__(self, seed, features, hosts, shapes=6, messages=7):
        self.random = chance = random.Random(seed)
        self.on = {feature for feature in features if chance.random() < (0.7 if feature in _USUALLY_ON else 0.4)}
        self.now = 0.0
        self._host_ids = [f"h{number}" for number in chance.sample(range(1000), hosts)]
        self._groups = chance.sample(_GROUPS, chance.randint(1, 4))
        self._rules = [self._rule(number) for number in range(3)]
        self._requests = [self._request() for _ in range(shapes)]
        self._sick_host = chance.choice(self._host_ids)
        self._messages, self._submitted, self._sent = messages, 0, []

    def opening(self):
        messages = [self._host(id) for id in self._host_ids if self.random.random() < 0.85]
        if "answers" in self.on:
            messages += [kit.sync(id, executor="x", confirms_limits=True) for id in self._host_ids[::2]]
        if self.on & {"ceilings", "shares", "guarantees", "queue_limits", "stars", "models"}:
            messages += [kit.quota("*")] * (self.random.random() < 0.8) + [self._quota() for _ in range(3)]
        return [*messages, self._policy()]

    def next_round(self, pool):
        """Moves `now` on. The pool is read only for ids and attempts that are worth naming."""
        chance = self.random
        is_lull = "lulls" in self.on and chance.random() < 0.1
        self.now += chance.choice((30, 61, 700, 90_000) if is_lull else (1, 1, 1, 2, 5))
        kinds = {self._submit: 9, self._finish: 5, self._cancel: 1, self._change_host: 2.5}
        kinds[self._submit_job] = 2.5 * ("jobs" in self.on)
        kinds[self._change_job] = 1.5 * bool(pool.jobs)
        kinds[self._change_quota] = 1 * pool.groups.had_quota
        kinds[self._adopt] = 0.7 * ("adoption" in self.on)
        kinds[self._update] = 1 * ("updates" in self.on)
        kinds[self._retry] = 0.7 * ("retries" in self.on and bool(self._sent))
        kinds[self._hand_over] = 0.8 * ("executors" in self.on)
        kinds[self._heartbeat] = 2 * bool(self.on & {"leases", "faults", "provisioning"})
        kinds[self._stopped] = 4 * ("stops" in self.on and bool(pool.stops.by_attempt))
        kinds[self._report] = 3 * bool(self.on & {"preparing", "answers"})
        kinds[self._policy] = 0.3
        count = chance.choice((0, 1, 1, self._messages // 2, self._messages))
        messages = [kind(pool) for kind in chance.choices(list(kinds), list(kinds.values()), k=count)]
        return messages + self._fail_on_the_sick_host(pool)

    def _some(self, *options):
        """Each option is a feature, a likelihood, a field and the values that it may have."""
        return {
            field: self.random.choice(values)
            for feature, likelihood, field, values in options
            if (feature is None or feature in self.on) and self.random.random() < likelihood
        }

    # Hosts

    def _host(self, id):
        cpu, memory = self.random.choice((2, 4, 4, 6)), self.random.choice((4, 8))
        cell = {"cpu": cpu / 2, "memory": f"{memory // 2}G"}
        labels = self._some(
            (None, 0.9, "rack", ("r1", "r2", "r3")),
            (None, 0.9, "zone", "ab"),
            ("labels", 0.7, "gen", (2, 3, 10, "x")),
            ("versions", 0.9, "cuda", ("12.4", "12.10", "12.4.0", "11.8.1-beta", "13", "none")),
        )
        fields = self._some(
            ("gpus", 0.7, "gpu", (1, 2, 3)),
            ("seats", 0.6, "seats", (1, 3)),
            ("seats", 0.3, "dongles", (2,)),
            ("numa", 0.8, "numa", ([cell, cell], [cell, {"cpu": 1, "memory": "1G"}], [cell])),
            ("ports", 0.8, "ports", ([[80, 81]], [[81, 82], [90, 91]])),
            ("overcommit", 0.4, "overcommit", ({"cpu": 1.5}, {"memory": 2})),
            ("prices", 0.6, "cost", (0.5, 2, 3)),
            ("leases", 0.3, "lease", (4, 15)),
            ("faults", 0.1, "fault", ("no disk",)),
        )
        return kit.host(id, cpu=cpu, memory=f"{memory}G", labels=labels, **fields, **self._operators_fields(0.2))

    def _operators_fields(self, likelihood):
        return self._some(
            ("states", likelihood, "state", ("ready", "ready", "provisioning", "cordoned", "down")),
            ("provisioning", likelihood, "state", ("ready", "provisioning", "provisioning")),
            ("drains", likelihood, "state", ("ready", "draining")),
            ("taints", likelihood, "taints", ([], ["loud"], ["loud", "hot"])),
            ("reservations", likelihood, "reserved_for", ("", "art", *self._groups)),
            ("bad gpus", likelihood, "bad_gpus", ([], [0], [1, 7], [0, 2])),
        )

    def _change_host(self, pool):
        id = self.random.choice(self._host_ids)
        if id not in pool.hosts.by_id and self.random.random() < 0.9:
            return self._host(id)
        changed = kit.update(id, **(self._operators_fields(0.7) or {"state": "ready"}))
        if "maintenance" in self.on and self.random.random() < 0.4:
            changed |= {"state": "draining", "down_at": self.now + self.random.choice((0, 4, 12, 40))}
        options = self._host(id), changed, changed, kit.remove(id), kit.heartbeat(id), kit.sync(id, nonce=self.now)
        return self.random.choice(options)

    def _heartbeat(self, pool):
        leased = [id for id, host in pool.hosts.by_id.items() if host.machine.lease]
        faulty = [id for id, host in pool.hosts.by_id.items() if host.fault or host.awaits_executor]
        id = self.random.choice(leased + faulty or self._host_ids)
        return kit.heartbeat(id, **self._some(("faults", 0.2, "fault", ("no disk", "no engine"))))

    def _hand_over(self, pool):
        id = self.random.choice(self._host_ids)
        tasks = pool.tasks_on(pool.hosts.by_id[id].slot) if id in pool.hosts.by_id else []
        keeps = {task.id: task.attempt + (self.random.random() < 0.2) for task in tasks if self.random.random() < 0.5}
        fields = self._some((None, 0.3, "leaving", (True,)), ("answers", 0.7, "confirms_limits", (True,)))
        return kit.sync(id, executor=self.random.choice("xy"), keeps=keeps, **fields)

    # Quotas and policy

    def _quota(self):
        group = self.random.choice(self._groups)
        group = self.random.choice((group, group, group, group.partition("/")[0], "*"))
        if "stars" in self.on and self.random.random() < 0.4:
            group = self.random.choice(("art/*", "art/*", "art/oil/*", "bio/*"))
        scale = 1 + len(self._host_ids) // 6
        ceilings = self._some(
            ("ceilings", 0.6, "cpu", (2 * scale, 4 * scale, 7 * scale)),
            ("ceilings", 0.2, "memory", (f"{6 * scale}G",)),
            ("ceilings", 0.2, "tasks", (0, 2 * scale, 4 * scale)),
            ("ceilings", 0.15, "gpu", (0, 1.5 * scale)),
            ("ceilings", 0.15, "seats", (2 * scale,)),
            ("models", 0.4, "cpu[zone=a]", (0, 2 * scale, 4 * scale)),
        )
        floors = self._some(
            ("guarantees", 0.7, "cpu", (2 * scale, 3 * scale, 6 * scale)),
            ("guarantees", 0.3, "memory", ("4G", "9G")),
            ("guarantees", 0.3 * ("gpus" in self.on), "gpu", (1, 2)),
            ("guarantees", 0.3 * ("models" in self.on), "cpu[zone=b]", (2 * scale,)),
        )
        fields = self._some(
            ("shares", 0.3, "tier", (-1, 1)),
            ("shares", 0.6, "weight", (0.5, 2, 3)),
            ("queue_limits", 0.4, "max_waiting", (0, 3, 8)),
            ("limits", 0.3, "time_limit", (6, 20)),
            ("grace", 0.3, "grace", (0, 2, 15)),
        )
        return kit.quota(group, max=ceilings, guaranteed=floors, **fields)

    def _change_quota(self, pool):
        return kit.unquota(self._quota()["group"]) if self.random.random() < 0.25 else self._quota()

    def _policy(self, pool=None):
        fields = self._some(
            ("spares", 0.9, "spares", (0, 1, 1, 2)),
            ("holds", 1, "hold_after", (2, 3, 7)),
            ("memory", 0.8, "half_life", (0, 5, 40)),
            ("drains", 0.8, "move_gap", (0, 2, 6)),
            ("queue_limits", 0.3, "max_waiting", (10, 1000)),
            ("strategies", 0.7, "strategy", ("pack", "spread")),
            ("strategies", 0.3, "weights", ({}, {"price": 1}, {"load": 2})),
        )
        return kit.policy(**{"hold_after": 10**9} | fields)

    # Work

    def _rule(self, number):
        kind = self.random.choice(_KINDS)
        fields = self._some((None, 0.7, "name", (f"n{number}",)), (None, 0.2, "soft", (True,)))
        if kind in ("diversity", "balance"):
            fields["max"] = self.random.choice((1, 1, 2))
        return kit.rule(kind, ("host", "rack", self.random.choice(("host", "zone")))[number], **fields)

    def _request(self):
        resources = self._some(
            (None, 0.95, "cpu", (0.5, 1, 1, 2, 2, 3, 4, 5)),
            (None, 0.5, "memory", ("1G", "2G", "3G", "6G")),
            ("gpus", 0.5, "gpu", (0.3, 0.5, 0.7, 1, 2)),
            ("seats", 0.4, "seats", (1, 2)),
            ("seats", 0.2, "dongles", (1,)),
        )
        wants = {"zone": "a"}, {"rack": ["r1", "r2"]}, {"gen": {"min": 3}}, {"gen": {"exists": False}}
        wants += {"gen": {"not": [2, "x"], "max": 5}, "zone": {"not": "a"}}, {"host": self._host_ids[0]}
        versions = {"min": "12.5"}, {"min": 12.2}, {"max": "12.4"}, {"min": 11, "max": 12.4}
        one, other = self.random.sample(self._rules, 2)
        rules = [[one]] * 2 + [[one, other]] * ((one["kind"], one["level"]) != (other["kind"], other["level"]))
        return {"resources": resources or {"cpu": 1}} | self._some(
            ("labels", 0.4, "require", wants),
            ("versions", 0.3, "require", [{"cuda": bounds} for bounds in versions]),
            ("labels", 0.3, "prefer", wants),
            ("taints", 0.5, "tolerate", (["loud"], ["hot", "loud"])),
            ("numa", 0.5, "numa", (1, 1, 2)),
            ("ports", 0.5, "ports", (1, 2, 3)),
            ("rules", 0.6, "rules", rules),
        )

    def _terms(self, pool):
        known = [*pool.tasks, *pool.jobs, *(sent["id"] for sent in self._sent[-6:]), "t0"]
        lists = [self.random.sample(known, min(n, len(known))) for n in (1, 1, 2, 3)]
        return self._some(
            ("dependencies", 0.3, "after", lists),
            ("clean-ups", 0.3, "after_any", lists + [[stop.id] for stop in pool.stops.by_attempt.values()][-3:]),
            ("limits", 0.7, "time_limit", (2, 5, 9, 30)),
            ("grace", 0.6, "grace", (0, 3, 20)),
            ("failures", 0.6, "max_attempts", (2, 3, 9)),
            ("failures", 0.4, "retries", (0, 1, 4)),
            ("failures", 0.3, "retry_delay", (0, 3, 70)),
            ("sickness", 0.5, "retries", (2, 9)),
            ("retries", 0.2, "ack", (True,)),
            (None, 1, "group", self._groups),
            ("priorities", 0.6, "priority", (-1, 1, 2)),
            ("preemption", 0.6, "preemptible", (True,)),
            ("timeouts", 0.3, "timeout", (0, 2, 6)),
            ("attempts", 0.3, "max_attempts", (1, 2)),
            ("strategies", 0.2, "strategy", ("pack", "spread")),
        )

    def _new_id(self, prefix):
        self._submitted += 1
        again = "mistakes" in self.on and self.random.random() < 0.05
        return f"{prefix}{self.random.randrange(self._submitted) if again else self._submitted}"

    def _submit(self, pool):
        self._sent.append(kit.task(self._new_id("t"), **self.random.choice(self._requests), **self._terms(pool)))
        return self._sent[-1]

    def _retry(self, pool):
        return self.random.choice(self._sent[-20:]) | self._some((None, 0.3, "priority", (7,)))

    def _update(self, pool):
        id = self.random.choice([*pool.tasks, *pool.jobs, *pool.jobs, "t0"])
        build = kit.update_job if id in pool.jobs else kit.update_task
        fields = self._some((None, 0.6, "time_limit", (1, 6, 12, 40)), (None, 0.4, "priority", (-1, 0, 1, 3)))
        return build(id, **fields or {"priority": 2})

    def _adopt(self, pool):
        adoption = {"type": "task.adopt", "host": self.random.choice(self._host_ids), "after": None, "after_any": None}
        return self._submit(pool) | adoption

    def _submit_job(self, pool):
        counts = self.random.choice(((1,), (2,), (3,), (1, 1), (1, 2), (2, 2)))
        parts = [kit.part("pq"[n], count, **self.random.choice(self._requests)) for n, count in enumerate(counts)]
        terms = self._some((None, 0.4, "restart", ("job",)), ("prices", 0.3, "strategy", ("cheapest",)))
        self._sent.append(kit.job(self._new_id("j"), *parts, **self._terms(pool) | terms))
        return self._sent[-1]

    def _change_job(self, pool):
        job = self.random.choice(list(pool.jobs.values()))
        if self.random.random() < 0.25:
            return kit.cancel_job(job.id)
        return kit.resize(job.id, name=self.random.choice(list(job.parts)), count=self.random.randint(0, 3))

    def _finish(self, pool):
        slip = "mistakes" in self.on and self.random.random() < 0.1
        tasks = [task for task in pool.tasks.values() if task.running or slip]
        if not tasks:
            return self._submit(pool)
        task = self.random.choice(tasks)
        ending = self._some(("failures", 0.4, "failed", (True,)), ("failures", 0.5, "result", ({"exit": 1}, 7)))
        ending |= self._some(("faults", 0.4 * ("failed" in ending), "host_fault", (True,)))
        if "unsuited" in self.on and self.random.random() < 0.5:  # only the tests that ask for it have it
            ending |= {"failed": True, "host_fault": True, "unsuited": True}
        return kit.finish(task.id, attempt=1 if slip else task.attempt, **ending)

    def _fail_on_the_sick_host(self, pool):
        host = pool.hosts.by_id.get(self._sick_host)
        tasks = pool.tasks_on(host.slot) if host and "sickness" in self.on else []
        blame = self._some(("faults", 0.5, "host_fault", (True,)))
        return [kit.crash(task.id, attempt=task.attempt, **blame) for task in tasks if self.random.random() < 0.8]

    def _stopped(self, pool):
        id, attempt = self.random.choice(sorted(pool.stops.by_attempt))
        ending = {"succeeded": True, "result": 7} if self.random.random() < 0.2 else {}
        return kit.stopped(id, attempt=attempt + (self.random.random() < 0.1), **ending)

    def _report(self, pool):
        """Mostly of an attempt that is new, has not begun, or is overdue."""
        running = [task for task in pool.tasks.values() if task.running]
        likely = [task for task in running if task.since == pool.time or task.postponement or task.answer_by]
        if not running:
            return kit.running("t0")
        task = self.random.choice(likely * 4 + running)
        build = kit.preparing if "preparing" in self.on and self.random.random() < 0.4 else kit.running
        return build(task.id, attempt=task.attempt + (self.random.random() < 0.1))

    def _cancel(self, pool):
        return kit.cancel(self.random.choice([*pool.tasks, f"t{self._submitted + 2}"]))

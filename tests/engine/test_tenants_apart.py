"""Seeded traffic from several tenants and the pool's own topic, all at once in a pool that is too small."""

import json
import re
from itertools import zip_longest

import msgspec
import pytest

from allotd.analysis.replay.rounds import in_comparable_order
from allotd.engine.engine import Engine
from allotd.engine.rounds import Conditions
from allotd.journal.snapshot import digest, freeze, thaw
from allotd.messages import limits, wire
from allotd.messages.tenancy import as_tenant_sees, own_id, work_id
from allotd.state.apply import apply_round
from allotd.state.pool import Pool
from tests.engine import kit
from tests.engine.traffic import EVERYTHING, Traffic
from tests.seeds import seeds

# Each name that a sender makes up has its mark, such as ANN, and no tenant may be sent another's.
GROUPS = {"ann": "lab/ANN", "bob": "lab/BOB", "cyd": "CYD", None: "OPS"}
MARKS = {tenant: group[-3:] for tenant, group in GROUPS.items()}
TASKS_TYPES = set(map(wire.type_of, wire.CARRIED["tasks"]))


class Tenants(Traffic):
    def __init__(self, seed):
        super().__init__(seed, EVERYTHING, hosts=(2, 3, 5, 8)[seed % 4], messages=20)
        self.on |= {"preemption", "priorities", "guarantees", "holds", "jobs", "rules", "dependencies", "mistakes"}
        self.on -= {"adoption", "stars", "retries"}
        self._groups = [*GROUPS.values(), "lab/ANN/sub"]

    def opening(self):
        tenants = [kit.tenant(tenant, group=GROUPS[tenant], user=MARKS[tenant]) for tenant in GROUPS if tenant]
        squatter = kit.task("ann:OPS", group="OPS", priority=2, after=["ann:OPS-first"])
        first = kit.task("ann:OPS-first", group="OPS")
        return [*super().opening(), kit.quota("*"), kit.quota("lab", guaranteed={"cpu": 6}), first, squatter, *tenants]

    def next_round(self, pool):
        messages = [self._sent_by_somebody(pool, message) for message in super().next_round(pool)]
        if self.random.random() < 0.05:
            messages.insert(0, kit.untenant("cyd") if "cyd" in pool.tenants else kit.tenant("cyd", group="CYD"))
        return messages

    def _sent_by_somebody(self, pool, message):
        if message["type"] in ("task.submit", "job.submit"):
            return self._marked(pool, message, self.random.choice(list(GROUPS)))
        is_for_a_tenant = message["type"] in TASKS_TYPES and not message.get("host_fault")
        tenant = pool.tenant_of(message["id"]) if is_for_a_tenant and self.random.random() < 0.7 else None
        return message | {"id": own_id(tenant, message["id"]), "tenant": tenant} if tenant else message

    def _marked(self, pool, message, tenant):
        mark = MARKS[tenant]
        message = json.loads(re.sub(r'"name": "n(\d)"', rf'"name": "{mark}\1"', json.dumps(message)))
        message |= {"id": mark + message["id"], "tenant": tenant}
        message["group"] = self.random.choice([GROUPS[tenant], GROUPS[tenant] + "/sub", None if tenant else "OPS"])
        for field in ("after", "after_any"):
            own = [own_id(tenant, id) for id in message.get(field, ()) if mark in id and pool.tenant_of(id) == tenant]
            message[field] = own or ([mark + "-unknown"] if self.random.random() < 0.03 else None)
        for request in message.get("tasks", [message]):
            request["meta"] = mark
        return message


def rounds(seed, pool):
    traffic = Tenants(seed)
    messages = traffic.opening()
    for _ in range(40):
        print(f"--- at {traffic.now}", *map(json.dumps, messages), sep="\n")
        yield messages, traffic.now
        messages = traffic.next_round(pool)


def test_nothing_that_a_tenant_is_sent_names_anybody_elses_work_group_rule_or_meta():
    met = set()
    for seed in seeds(12):
        engine = Engine(Pool())
        for messages, now in rounds(seed, engine.pool):
            events = engine.run_round(kit.batches(messages), now).events
            for event in events:
                if "Message" not in type(event).__name__ and work_id(event):
                    assert MARKS[event.tenant] in work_id(event), f"seed {seed}: {event}"
            theirs = [event for event in events if event.tenant]
            for event, seen in zip(theirs, as_tenant_sees(theirs), strict=True):
                text = msgspec.json.encode(seen).decode()
                others = [name for tenant, mark in MARKS.items() if tenant != event.tenant for name in (mark, tenant)]
                assert not any(name and name in text for name in (*others, f"{event.tenant}:")), f"seed {seed}: {text}"
                met.add(getattr(event, "reason", None))
                if any(mark in msgspec.json.encode(event).decode() for mark in others if mark):
                    met.add(f"hidden in {type(event).__name__}")
    assert met >= {"PREEMPTED", "RECLAIMED", "HELD_FOR_OTHERS", "RULES_UNSATISFIED", "DEPENDENCY_FAILED", "UNKNOWN_ID"}
    assert met >= {"FORBIDDEN", "hidden in TaskEvicted"}


@pytest.mark.parametrize("seed", seeds(4))
def test_neither_the_fast_paths_nor_reloading_nor_recovery_change_what_tenants_get(seed, monkeypatch):
    monkeypatch.setattr(limits, "ENDED_IDS", 30)
    usual, plain, recovered = Engine(Pool()), Engine(Pool()), Pool()
    for messages, now in rounds(seed, usual.pool):
        plain = Engine(thaw(freeze(plain.pool)))
        plain._placer._loop.run = lambda draft: None
        plain._admission._run_from = lambda *_: None
        both = [engine.run_round(kit.batches(messages), now, Conditions(fresh=True)) for engine in (usual, plain)]
        results = [[*kit.as_dicts(each.events), *in_comparable_order(each.delta.changes)] for each in both]
        for ours, theirs in zip_longest(*results):
            assert ours == theirs
        apply_round(recovered, both[0].delta)
    assert digest(recovered) == digest(usual.pool)

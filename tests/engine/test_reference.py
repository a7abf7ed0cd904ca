"""The fast engine against the naive one, on random single tasks."""

import json

import pytest

from allotd.engine.engine import Engine
from allotd.engine.place.rearranging import Rearranger
from allotd.state.pool import Pool
from tests.engine import kit
from tests.engine.reference import Reference
from tests.engine.traffic import SINGLE_TASKS, Traffic, seeds

BEST_FIT = {"free_gpus": 0, "stranded": 0, "scarcity": 0}
POLICIES = (
    kit.policy(),
    kit.policy(strategy="spread"),
    kit.policy(weights=BEST_FIT),
    kit.policy(weights=BEST_FIT | {"leftover": 0}),
)


@pytest.fixture(autouse=True)
def no_rearranging(monkeypatch):
    """How far it gets is the engine's own choice. The stateful test judges what it does."""
    monkeypatch.setattr(Rearranger, "admit", lambda *_: None)


def bare(event):
    event = {name: value for name, value in event.items() if name not in ("seq", "round", "time", "message", "nonce")}
    if "source" in event:
        return {name: event[name] for name in ("type", "reason") if name in event} | {"source": event["source"]["line"]}
    if "quota" in event:
        event["quota"].sort(key=lambda limit: (limit["group"], limit["resource"]))
    if "tasks" in event:
        event["tasks"] = [bare(task) for task in event["tasks"]]
    return event


def assignments(events):
    return [event for event in events if event["type"] == "task.assigned"]


def in_any_order(events):
    return sorted(events, key=lambda event: (event["type"], event.get("id", ""), event.get("source", 0)))


def compare(seed, traffic, rounds):
    engine, reference = Engine(Pool()), Reference()
    messages = [*traffic.opening(), POLICIES[seed % len(POLICIES)]]
    for _ in range(rounds):
        print(f"--- at {traffic.now}", *map(json.dumps, messages), sep="\n")
        batch = kit.batch(messages)
        fast = [bare(event) for event in kit.as_dicts(engine.run_round([batch], traffic.now).events)]
        naive = reference.run_round(batch.commands, traffic.now, assignments(fast))
        assert assignments(fast) == assignments(naive)
        assert in_any_order(fast) == in_any_order(naive)
        messages = traffic.next_round(engine.pool)


@pytest.mark.parametrize("seed", seeds(48))
def test_on_a_few_hosts(seed):
    compare(seed, Traffic(seed, SINGLE_TASKS, hosts=1 + seed % 7), rounds=50)


@pytest.mark.parametrize("seed", seeds(16))
def test_with_many_shapes_waiting(seed):
    compare(seed, Traffic(seed, SINGLE_TASKS, hosts=5, shapes=40, messages=25), rounds=25)


@pytest.mark.parametrize("seed", seeds(8))
def test_on_several_blocks_of_hosts(seed):
    compare(seed, Traffic(seed, SINGLE_TASKS, hosts=(45, 90)[seed // 4 % 2], shapes=12, messages=70), rounds=16)

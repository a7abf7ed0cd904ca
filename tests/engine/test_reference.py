"""The fast engine against the naive one, on random traffic."""

import json

import pytest

from allotd.engine.engine import Engine
from allotd.engine.reclaim.rearranging import Rearranger
from allotd.state.pool import Pool
from tests.engine import kit
from tests.engine.reference import Reference
from tests.engine.traffic import EVERYTHING, SINGLE_TASKS, Traffic
from tests.seeds import seeds

BEST_FIT = {"free_gpus": 0, "stranded": 0, "scarcity": 0}
POLICIES = (
    kit.policy(),
    kit.policy(strategy="spread"),
    kit.policy(weights=BEST_FIT),
    kit.policy(weights=BEST_FIT | {"leftover": 0}),
)
JUDGED = [feature for feature in EVERYTHING if feature not in ("spares", "strategies")]
_MOST_ROUNDS_TO_SETTLE = 50


@pytest.fixture(autouse=True)
def no_rearranging(monkeypatch):
    """How far it gets is the engine's own choice. The stateful test judges what it does."""
    monkeypatch.setattr(Rearranger, "admit", lambda *_: None)


def bare(event):
    unmodelled = ("seq", "round", "time", "waited", "message", "nonce")
    event = {name: value for name, value in event.items() if name not in unmodelled}
    if event["type"] in ("task.released", "task.failed") and "resources" in event:
        event["never_ran"] = event.pop("resources") is not None
    if "source" in event:
        kept = ("type", "reason", "state", "same") if event.get("reason") == "DUPLICATE_ID" else ("type", "reason")
        return {name: event[name] for name in kept if name in event} | {"source": event["source"]["line"]}
    if "quota" in event:
        event["quota"].sort(key=lambda limit: (limit["group"], limit["resource"]))
    if "tasks" in event:
        event["tasks"] = [bare(task) for task in event["tasks"]]
    return event


def compare(seed, traffic, rounds):
    engine, reference = Engine(Pool()), Reference()
    messages = [*traffic.opening(), POLICIES[seed % len(POLICIES)]]
    for _ in range(rounds):
        for _ in range(_MOST_ROUNDS_TO_SETTLE):
            batch = kit.batch(messages)
            decided = engine.run_round([batch], traffic.now)
            events, changes = kit.as_dicts(decided.events), decided.delta.changes
            print(
                f"--- at {traffic.now}",
                *map(json.dumps, messages),
                *kit.transcript(events),
                *kit.holds_among(changes),
                sep="\n",
            )
            reference.follow(batch.commands, traffic.now, list(map(bare, events)), changes, at_rest=not engine.busy)
            messages = []
            if not engine.busy:
                break
        assert not engine.busy, "the pool does not settle"
        messages = traffic.next_round(engine.pool)
    check_use(engine.pool, reference.shares)


def check_use(pool, shares):
    used = {group: dict(+seconds) for group, seconds in shares.seconds.items() if group[-1:] not in ("", "/")}
    assert pool.usage(0, 1_000, pool.time) == {group: pytest.approx(each) for group, each in used.items() if each}
    forgotten = max(0.1, 1e-6 * pool.room.listed["cpu"])  # an idle group is dropped at a millionth of its use
    for group in pool.groups.by_path:
        remembered = pool.groups.accounts.remembered(group, pool.time, pool.policy.half_life)
        expected = shares.remembered[group]["cpu"] if pool.policy.half_life else 0
        assert remembered.get("cpu", 0) == pytest.approx(expected, rel=1e-6, abs=forgotten), group


@pytest.mark.parametrize("seed", seeds(40, 48, 153))
def test_on_a_few_hosts(seed):
    compare(seed, Traffic(seed, JUDGED, hosts=1 + seed % 7), rounds=50)


@pytest.mark.parametrize("seed", seeds(6, 15, 23, 53, 55, 61, 113, 119, 127))
def test_with_hosts_that_turn_tasks_away(seed):
    traffic = Traffic(seed, JUDGED, hosts=3 + seed % 4)
    traffic.on.add("unsuited")
    compare(seed, traffic, rounds=50)


@pytest.mark.parametrize("seed", seeds(6, 46, 105))
def test_with_many_shapes_waiting(seed):
    compare(seed, Traffic(seed, SINGLE_TASKS, hosts=5, shapes=40, messages=25), rounds=25)


@pytest.mark.parametrize("seed", seeds(4))
def test_on_several_blocks_of_hosts(seed):
    compare(seed, Traffic(seed, SINGLE_TASKS, hosts=(45, 90)[seed // 2 % 2], shapes=12, messages=70), rounds=16)

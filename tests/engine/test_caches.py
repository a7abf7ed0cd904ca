"""All that sways a decision is in the pool: an engine that forgets all else in every round gives the same events."""

import json
from itertools import zip_longest

import pytest

from allotd.analysis.replay.rounds import in_comparable_order
from allotd.engine.engine import Engine
from allotd.engine.rounds import Conditions
from allotd.journal.snapshot import freeze, thaw
from allotd.state.pool import Pool
from tests.engine import kit
from tests.engine.traffic import EVERYTHING, Traffic
from tests.seeds import seeds


def round_of(engine, messages, now, **conditions):
    decided = engine.run_round([kit.batch(messages)], now, Conditions(**conditions))
    return kit.as_dicts(decided.events), in_comparable_order(decided.delta.changes)


@pytest.mark.parametrize("seed", seeds(20, 103, 177))
def test_dropping_caches_changes_no_event(seed):
    """Odd seeds drop them as a leader does, and even ones by opening a snapshot."""
    traffic = Traffic(seed, EVERYTHING, hosts=(2, 3, 5, 8, 20)[seed % 5], messages=9)
    steady, forgetful, messages = Engine(Pool()), Engine(Pool()), traffic.opening()
    for _ in range(60):
        forgetful = forgetful if seed % 2 else Engine(thaw(freeze(forgetful.pool)))
        events, changes = round_of(steady, messages, traffic.now)
        print(
            f"--- at {traffic.now}",
            *map(json.dumps, messages),
            *kit.transcript(events),
            *kit.holds_among(changes),
            sep="\n",
        )
        others, other_changes = round_of(forgetful, messages, traffic.now, fresh=True)
        for ours, theirs in zip_longest((*events, *changes), (*others, *other_changes)):
            assert ours == theirs, f"{ours}, but without caches {theirs}"
        messages = [] if steady.busy else traffic.next_round(steady.pool)


def test_a_group_stops_wanting_what_a_subgroup_wanted_whose_account_has_gone_to_another():
    pool = kit.Bench(kit.policy(half_life=0), kit.host("oak", cpu=9), kit.task("stays", group="lab"))
    pool.send(kit.task("first", group="web"), kit.task("huge", cpu=99, group="lab/gone"))
    pool.send(kit.task("second", group="web"))
    account = pool.pool.groups.by_path["lab/gone"].account
    pool.send(kit.cancel("huge"))
    pool.send(kit.task("third", group="web/new"))
    assert pool.pool.groups.by_path["web/new"].account == account
    assert not pool.engine._backlog.turns.table.wanted.any()

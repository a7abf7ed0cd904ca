"""Plays seeded traffic to two engines, of which one forgets all that is not in its pool before every round."""

import json
from itertools import zip_longest

from allotd.analysis.replay.rounds import in_comparable_order
from allotd.engine.engine import Engine
from allotd.engine.rounds import Conditions
from allotd.journal.snapshot import freeze, thaw
from allotd.state.pool import Pool
from tests.engine import kit


def play(engine, messages, now, *, fresh=False):
    decided = engine.run_round([kit.batch(messages)], now, Conditions(fresh=fresh))
    return kit.as_dicts(decided.events), decided.delta


def echo(now, messages, events, delta):
    """Prints a round, for pytest to show if the test fails."""
    rentals = [f"{each['type']} {each['id']}" for each in events if each["type"].endswith("wanted")]
    decisions = *kit.transcript(events), *kit.holds_among(delta.changes), *rentals
    print(f"--- at {now}", *map(json.dumps, messages), *decisions, sep="\n")


def check_both_decide_the_same(traffic, rounds, *, reload=True, both_drop_caches=False, follow=None):
    """The one that forgets drops its caches, and with `reload` is also opened from a snapshot."""
    steady = Engine(Pool())
    forgetful = Engine(Pool())
    messages = traffic.opening()
    for _ in range(rounds):
        if reload:
            forgetful = Engine(thaw(freeze(forgetful.pool)))
        events, delta = play(steady, messages, traffic.now, fresh=both_drop_caches)
        echo(traffic.now, messages, events, delta)
        other_events, other_delta = play(forgetful, messages, traffic.now, fresh=True)
        decided = *events, *in_comparable_order(delta.changes)
        decided_again = *other_events, *in_comparable_order(other_delta.changes)
        for one, other in zip_longest(decided, decided_again):
            assert one == other, f"{one}, but after forgetting {other}"
        if follow:
            follow(events, steady.pool)
        messages = [] if steady.busy else traffic.next_round(steady.pool)

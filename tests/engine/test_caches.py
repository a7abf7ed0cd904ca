"""All that sways a decision is in the pool: an engine that forgets all else in every round gives the same events."""

import pytest

from allotd.engine.engine import Engine
from allotd.engine.rounds import Conditions
from allotd.journal.snapshot import freeze, thaw
from tests.engine import kit
from tests.engine.forgetful import check_both_decide_the_same, play
from tests.engine.traffic import EVERYTHING, Traffic
from tests.seeds import seeds


@pytest.mark.parametrize("seed", seeds(20, 21, 103, 119, 177))
def test_dropping_caches_changes_no_event(seed):
    """Odd seeds drop them as a leader does, and even ones by opening a snapshot."""
    traffic = Traffic(seed, EVERYTHING, hosts=(2, 3, 5, 8, 20)[seed % 5], messages=9)
    check_both_decide_the_same(traffic, 60, reload=seed % 2 == 0)


def test_a_group_stops_wanting_what_a_subgroup_wanted_whose_account_has_gone_to_another():
    pool = kit.Bench(kit.policy(half_life=0), kit.host("oak", cpu=9), kit.task("stays", group="lab"))
    pool.send(kit.task("first", group="web"), kit.task("huge", cpu=99, group="lab/gone"))
    pool.send(kit.task("second", group="web"))
    account = pool.pool.groups.by_path["lab/gone"].account
    pool.send(kit.cancel("huge"))
    pool.send(kit.task("third", group="web/new"))
    assert pool.pool.groups.by_path["web/new"].account == account
    assert not pool.engine._backlog.turns.table.wanted.any()


def test_a_new_engine_pays_as_much_to_see_whether_displaced_work_is_outranked():
    """Or a replay would run out of steps elsewhere. In the old engine, `large` has the row that `gone` had."""
    pool = kit.Bench(kit.host("oak"), kit.task("low"), kit.task("gone", cpu=9))
    pool.send(kit.task("small", cpu=2, priority=5))
    pool.send(kit.cancel("gone"))
    pool.send(kit.task("large", cpu=9, priority=5))

    def steps_to_replace_the_host(engine):
        before = engine.steps_spent
        decided = engine.run_round([kit.batch(kit.remove("oak"), kit.host("elm", cpu=2))], 5, Conditions(fresh=True))
        assert "small starts on elm" in kit.transcript(kit.as_dicts(decided.events))
        return engine.steps_spent - before

    assert steps_to_replace_the_host(Engine(thaw(freeze(pool.pool)))) == steps_to_replace_the_host(pool.engine)


@pytest.mark.parametrize("fresh", [False, True])
def test_work_that_a_time_out_unblocks_is_told_why_it_waits_in_one_order(fresh):
    first = kit.task("first", cpu=9, timeout=0)
    followers = [kit.task(f"t{n}", cpu=9, priority=n, after_any=["first"]) for n in range(2)]
    engine = kit.Bench(kit.host("oak")).engine
    play(engine, [first, *followers], 1)
    events, _ = play(engine, [], 1, fresh=fresh)
    assert kit.transcript(events) == ["t1 waits: NO_HOST_LARGE_ENOUGH", "t0 waits: NO_HOST_LARGE_ENOUGH"]

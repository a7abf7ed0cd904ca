"""A round's work is bounded, whatever one message or one moment sets off."""

from collections import Counter

import pytest

from allotd.engine.engine import Engine
from allotd.engine.rounds import Batch
from allotd.state.pool import Pool
from tests.engine.kit import (
    adopt,
    as_dicts,
    batch,
    cancel,
    heartbeat,
    host,
    job,
    many,
    part,
    policy,
    quota,
    steps_in_a_round,
    task,
    update,
)

STEPS = 200


def opened(*messages):
    engine = Engine(Pool())
    engine.run_round([batch(*messages)], 0.0)
    assert not engine.busy
    return engine


def rounds(engine, now, *messages):
    """The events of each round, until all is read and the pool has settled."""
    offered, found = batch(*messages), []
    with steps_in_a_round(STEPS):
        while not found or engine.busy or offered.commands:
            decided = engine.run_round([offered], now, bounded=True)
            offered = Batch("test", None, offered.positions[decided.taken :], offered.commands[decided.taken :])
            found.append(as_dicts(decided.events))
            assert len(found) < 200
    return found


def kinds(found):
    return Counter(event["type"] for events in found for event in events)


def largest(found):
    return max(map(len, found))


def test_a_bounded_round_reads_only_what_it_answers():
    found = rounds(opened(host("oak", cpu=700)), 1.0, many(1000, task, "t"))
    assert kinds(found) == {"task.assigned": 700, "task.pending": 300}
    assert {event.get("reason") for events in found for event in events} == {None, "INSUFFICIENT_RESOURCES"}
    assert largest(found) <= STEPS


def test_a_large_pool_does_not_shrink_rounds_of_many_plain_shapes():
    engine = opened(many(6000, host, "h", cpu=64))
    shapes = [task(f"t{n}", cpu=1 + n / 1000) for n in range(STEPS)]
    assert len(rounds(engine, 1.0, shapes)[0]) == STEPS


def test_many_like_guarantees_leave_a_round_the_steps_for_its_tasks():
    owners = [quota(f"g{n}", guaranteed={"cpu": 8}) for n in range(50)]
    engine = opened(many(60, host, "h", cpu=8), owners)
    found = rounds(engine, 1.0, [task(f"t{n}", group=f"g{n}") for n in range(50)])
    assert kinds(found) == {"task.assigned": 50}


def test_a_files_round_reads_and_places_everything():
    with steps_in_a_round(STEPS):
        assert len(opened(host("oak", cpu=1000), many(1000, task, "t")).pool.waiting) == 0


@pytest.mark.parametrize("change", [quota("default"), host("elm", cpu=5000)], ids=["quota", "host"])
def test_one_change_that_frees_very_many_is_spread_over_rounds_in_order(change):
    blocked = [host("oak", cpu=5000), quota("default", max={"cpu": 0})] if change["type"] == "quota.set" else []
    found = rounds(opened(blocked, many(3000, task, "t")), 1.0, change)
    assigned = [event["id"] for events in found for event in events if event["type"] == "task.assigned"]
    assert assigned == [f"t{n}" for n in range(3000)]
    assert largest(found) <= STEPS + 1


def test_a_group_that_empties_before_its_turn_does_not_cost_its_parent_one():
    tiers = quota("first"), quota("next", tier=1), quota("last", tier=2)
    engine = opened(*tiers, host("oak", memory="1G"), many(2 * STEPS, task, "t", group="first", disk="1G"))
    with steps_in_a_round(STEPS):
        engine.run_round([batch(host("elm", disk="1T"), task("gone", group="next/child", cpu=1))], 1.0)
        assert engine.busy
    rivals = [task(group, group=group, memory="1G") for group in ("last", "next")]
    engine.run_round([batch(cancel("gone"), rivals)], 2.0)
    assert list(engine.pool.waiting) == ["last"]


def test_a_new_reason_is_told_to_the_first_thousand_of_each_group():
    engine = opened(many(1500, task, "a", group="lab"), many(1100, task, "b", group="shop"))
    found = rounds(engine, 1.0, host("oak", cpu=0.5))
    told = [event["id"] for events in found for event in events if event["type"] == "task.pending"]
    assert told == [f"{prefix}{n}" for prefix in "ab" for n in range(1000)]
    assert largest(found) <= 1001


def test_very_many_timeouts_are_spread_over_rounds():
    found = rounds(opened(many(2000, task, "t", timeout=5)), 5.0)
    assert (kinds(found), largest(found) <= STEPS) == ({"task.failed": 2000}, True)


def test_a_timeout_in_every_round_keeps_neither_input_nor_holds_out():
    timed = [task(f"t{n}", cpu=9, timeout=n) for n in range(1, 30)]
    engine = opened(policy(hold_after=5), host("oak", cpu=2), task("a"), task("big", cpu=2), timed)
    taken = [engine.run_round([batch(heartbeat("oak"))], float(now), bounded=True).taken for now in range(1, 8)]
    assert (taken, list(engine.pool.holds.claims)) == ([1] * 7, ["big"])


def test_a_mass_expiry_of_leases_is_spread_over_rounds_and_puts_nothing_on_a_dying_host():
    hosts = many(300, host, "h", cpu=4, lease=10)
    engine = opened(hosts, [adopt(f"t{n}", on=f"h{n // 2}") for n in range(600)], host("oak", cpu=100))
    found = rounds(engine, 10.0)
    assert {event["host"] for events in found for event in events if event["type"] == "task.assigned"} == {"oak"}
    assert (kinds(found)["task.evicted"], len(engine.pool.waiting)) == (600, 500)
    assert largest([event for event in events if event["type"] != "task.pending"] for events in found) <= STEPS


def test_a_large_drain_is_spread_over_rounds_and_never_splits_a_move():
    engine = opened(host("oak", cpu=1000), many(1000, task, "t"))
    found = rounds(engine, 1.0, host("elm", cpu=1000), update("oak", state="draining"))
    assert all(kinds([events])["task.evicted"] == kinds([events])["task.assigned"] <= STEPS for events in found)
    assert kinds(found)["task.assigned"] == 1000


def test_a_job_larger_than_the_budget_is_not_split():
    found = rounds(opened(job("j", part("p", 3 * STEPS))), 1.0, host("oak", cpu=1000))
    assert largest(found) == 1 + 3 * STEPS + 1


def test_more_waiting_groups_than_steps_all_get_their_turn():
    engine = opened([task(f"t{n}", group=f"g{n}") for n in range(5 * STEPS)])
    assert kinds(rounds(engine, 1.0, host("oak", cpu=5 * STEPS)))["task.assigned"] == 5 * STEPS


def test_new_tasks_that_differ_only_in_size_share_a_scan_of_the_hosts():
    engine = opened(many(4000, host, "h", cpu=64, labels={"zone": "a"}))
    sizes = [task(f"t{n}", cpu=1 + n / 1000, require={"zone": "a"}) for n in range(STEPS - 2)]
    assert len(rounds(engine, 1.0, sizes)) == 1

    selectors = [task(f"u{n}", require={"host": f"h{n}"}) for n in range(STEPS // 2)]
    assert len(rounds(engine, 2.0, selectors)) == 2

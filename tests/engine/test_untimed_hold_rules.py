"""The rules of "Without limits" in docs/holds.md, one at a time: holds that have no start time."""

import pytest

from tests.engine.kit import Bench, adopt, cancel, host, many, policy, quota, task

HOUR, DAY = 3_600, 86_400
SOON = policy(hold_after=10)


def held_hosts(pool, at, id="big"):
    """None if the work has no hold at that time."""
    pool.wait(at)
    claim = pool.pool.holds.claims.get(id)
    return sorted(claim.hosts) if claim else None


def has_hold(pool, at, id="big"):
    return held_hosts(pool, at, id) is not None


def tasks_run_for(seconds, *opening):
    """A pool with the host oak, in which the one task that has finished so far ran for so long."""
    pool = Bench(SOON, host("oak", cpu=8, memory="8G"), opening, adopt("sample", on="oak", duration=seconds))
    pool.wait(seconds)
    return pool


def test_a_hold_with_no_start_time_keeps_out_even_short_work_but_not_preemptible_work():
    pool = tasks_run_for(100, adopt("service", on="oak"))
    pool.send(task("big", cpu=8))
    assert has_hold(pool, at=300)
    assert pool.pool.holds.claims["big"].starts_by is None
    assert pool.send(task("short", group="lab", time_limit=900)) == ["short waits: HELD_FOR_OTHERS"]
    assert pool.send(task("guest", group="lab", preemptible=True)) == ["guest starts on oak"]


@pytest.mark.parametrize("order", [("oak", "elm", "ash"), ("elm", "ash", "oak"), ("ash", "oak", "elm")], ids=str)
def test_it_takes_the_host_whose_tasks_are_youngest(order):
    pool = Bench(SOON, [host(id, cpu=8) for id in order])
    for hour, id in enumerate(order):
        pool.send(adopt(f"on {id}", on=id), at=hour * HOUR)
    pool.send(task("big", cpu=8), at=DAY)
    assert held_hosts(pool, at=DAY + 11) == [order[-1]]


# Lapsing


@pytest.mark.parametrize(("run", "patience"), [(100, 800), (5 * HOUR, DAY)])
def test_it_lapses_after_eight_typical_runs_or_a_day_at_most(run, patience):
    pool = tasks_run_for(run, adopt("service", on="oak"))
    pool.send(task("big", cpu=8), at=run)
    began = 2 * run
    assert has_hold(pool, at=began + patience - 1)
    assert not has_hold(pool, at=began + patience + 1)


@pytest.mark.parametrize(("freed", "lapses_at"), [({"cpu": 1}, 1_500), ({"memory": "1G"}, 1_000)], ids=str)
def test_its_patience_starts_again_only_when_something_that_it_lacks_is_freed(freed, lapses_at):
    pool = tasks_run_for(100, adopt("service", on="oak"), adopt("other", on="oak", **freed))
    pool.send(task("big", cpu=8, memory="1G"), at=100)
    pool.send(cancel("other"), at=700)
    assert has_hold(pool, at=lapses_at - 1)
    assert not has_hold(pool, at=lapses_at + 1)


def test_room_that_a_borrower_gives_back_does_not_renew_its_patience():
    pool = tasks_run_for(100, adopt("service", on="oak"))
    pool.send(task("big", cpu=8), at=100)
    assert pool.send(task("guest", preemptible=True), at=300) == ["guest starts on oak"]
    pool.send(cancel("guest"), at=700)
    assert not has_hold(pool, at=1_001)


def test_the_patience_of_a_hold_on_a_quota_starts_again_when_some_of_the_quota_is_freed():
    pool = tasks_run_for(100, quota("lab", max={"cpu": 3}), many(2, task, "service", group="lab"))
    pool.send(task("big", cpu=3, group="lab"), at=100)
    pool.send(cancel("service0"), at=700)
    assert has_hold(pool, at=1_499)
    assert not has_hold(pool, at=1_501)


def first_holds(pool, count):
    """Of the first holds of `big`, when each began, when it ended and what it held; to within ten seconds."""
    holds, now = [], 100
    while len(holds) < count:
        while not has_hold(pool, at=now):
            now += 10
            assert now < DAY, "it gets no other hold"
        began, hosts = now, held_hosts(pool, at=now)
        while has_hold(pool, at=now):
            now += 10
            assert now < DAY, "its hold does not lapse"
        holds.append((began, now, hosts))
    return holds


def stuck_behind_services(*hosts):
    pool = tasks_run_for(25, [host(id, cpu=8) for id in hosts], [adopt(f"on {id}", on=id) for id in hosts])
    pool.send(task("big", cpu=8), at=100)
    return pool


def test_each_lapse_doubles_its_patience():
    lengths = [ended - began for began, ended, _ in first_holds(stuck_behind_services("oak"), 3)]
    assert lengths == pytest.approx([200, 400, 800], abs=10)


def test_after_a_lapse_the_work_goes_without_a_hold_for_at_least_as_long_as_it_had_one():
    (began, lapsed, _), (next_began, _, _) = first_holds(stuck_behind_services("oak"), 2)
    assert next_began - lapsed >= lapsed - began


def test_after_a_lapse_the_next_hold_is_on_other_hosts():
    held = [hosts for _, _, hosts in first_holds(stuck_behind_services("oak", "elm"), 2)]
    assert sorted(held) == [["elm"], ["oak"]]


# The budget


def after_a_hold(days, *, hosts=1, idle_days=0, **in_the_way):
    """A pool in which one host was held for so many days, until now; and the time.

    `hold_after` is five days, so that no hold lapses.
    """
    running = [adopt(f"old{n}", on=f"h{n}", **in_the_way) for n in range(hosts)]
    pool = Bench(policy(hold_after=5 * DAY), many(hosts, host, "h", cpu=8), running)
    pool.send(task("first", cpu=8), task("big", cpu=8), at=idle_days * DAY)
    now = (idle_days + 5 + days) * DAY
    assert has_hold(pool, at=now, id="first")
    pool.send(cancel("first"), at=now)
    return pool, now


@pytest.mark.parametrize("idle_days", [0, 100], ids=["new pool", "long idle"])
@pytest.mark.parametrize(("hosts", "days"), [(1, 2), (2, 3)])
def test_no_hold_begins_until_3_percent_of_the_hosts_time_has_paid_back_all_beyond_one_day(hosts, days, idle_days):
    pool, now = after_a_hold(days, hosts=hosts, idle_days=idle_days)
    overdrawn = (days / hosts - 0.03 * days - 1) * DAY
    paid_back = now + overdrawn / 0.03
    assert not has_hold(pool, at=paid_back - HOUR)
    assert has_hold(pool, at=paid_back + HOUR)


def test_a_day_of_the_whole_pool_is_within_the_budget():
    pool, now = after_a_hold(1)
    assert has_hold(pool, at=now + HOUR)


def test_a_hold_that_has_a_start_time_spends_none_of_the_budget():
    pool, now = after_a_hold(4, time_limit=99 * DAY)
    pool.send(cancel("big"), adopt("service", on="h0"), task("next", cpu=8), at=now + 1)
    assert has_hold(pool, at=now + 5 * DAY + HOUR, id="next")


def test_while_the_budget_is_overdrawn_only_a_hold_that_has_a_start_time_begins():
    pool, now = after_a_hold(4)
    pool.send(host("elm", cpu=4), adopt("batch", on="elm", time_limit=99 * DAY), at=now + 1)
    assert not has_hold(pool, at=now + HOUR)
    pool.send(task("timed", cpu=4, require={"host": "elm"}, group="lab"), at=now + DAY)
    assert has_hold(pool, at=now + 6 * DAY + HOUR, id="timed")
    assert not has_hold(pool, at=now + 6 * DAY + HOUR)

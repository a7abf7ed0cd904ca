"""The rules of "Priority inside a group" in docs/holds.md, one at a time."""

import pytest

from tests.engine.kit import (
    Bench,
    adopt,
    cancel,
    crash,
    finish,
    host,
    job,
    many,
    part,
    policy,
    quota,
    remove,
    rule,
    started,
    task,
    update,
    update_job,
    update_task,
)

HOUR, DAY = 3_600, 86_400


def lasting(seconds):
    return {"time_limit": seconds, "duration": seconds}


def outranked(what="host", **in_the_way):
    """`urgent` needs 6 of 8 cores, on a host or under a ceiling, and has waited `hold_after`. `old` has 4 of them.

    Its limit is so long that it has no hold that binds other groups.
    """
    limits = {"host": [host("oak", cpu=8), quota("lab")], "quota": [host("oak", cpu=99), quota("lab", max={"cpu": 8})]}
    old = adopt("old", on="oak", cpu=4, group="lab/other", **in_the_way)
    pool = Bench(limits[what], old, task("urgent", cpu=6, group="lab/us", priority=5, time_limit=DAY))
    pool.wait(700)
    assert not pool.pool.holds.claims
    return pool


def test_work_whose_ordinary_hold_has_lapsed_has_a_priority_hold_at_once():
    pool = Bench(policy(hold_after=100), host("oak", cpu=8), adopt("old", "oak", cpu=4), task("top", cpu=6, priority=5))
    pool.wait(210)
    assert "top" in pool.pool.holds.history.setbacks and not pool.pool.holds.claims
    assert pool.send(task("low", cpu=4)) == ["low waits: HELD_FOR_OTHERS"]


on_a_host_or_a_quota = pytest.mark.parametrize("what", ["host", "quota"])


@on_a_host_or_a_quota
@pytest.mark.parametrize("in_the_way", [lasting(5_000), {"duration": 5_000}], ids=["with limits", "without"])
def test_lower_priority_does_not_put_off_work_that_has_waited_hold_after(what, in_the_way):
    pool = outranked(what, **in_the_way)
    assert pool.send(task("filler", cpu=3, group="lab/us")) == ["filler waits: HELD_FOR_OTHERS"]
    assert "urgent starts on oak" in pool.wait(5_000)


def test_before_that_it_may():
    pool = Bench(host("oak", cpu=8), adopt("old", on="oak", cpu=4), task("urgent", cpu=6, priority=5))
    assert pool.send(task("filler", cpu=3), at=599) == ["filler starts on oak"]


@on_a_host_or_a_quota
@pytest.mark.parametrize(
    "harmless",
    [{"cpu": 3, "time_limit": 4_000}, {"cpu": 2}, {"cpu": 3, "preemptible": True}],
    ids=["gone by then", "in what is left over", "evicted then"],
)
def test_lower_priority_goes_ahead_where_it_puts_nothing_off(what, harmless):
    pool = outranked(what, **lasting(5_000))
    assert pool.send(task("filler", group="lab/us", **harmless)) == ["filler starts on oak"]
    assert "urgent starts on oak" in pool.wait(5_000)


@on_a_host_or_a_quota
@pytest.mark.parametrize("terms", [{"group": "lab/other"}, {"group": "lab/us", "priority": 5}], ids=str)
def test_other_groups_and_equal_priority_are_not_bound(what, terms):
    assert outranked(what, **lasting(5_000)).send(task("t", cpu=3, **terms)) == ["t starts on oak"]


@on_a_host_or_a_quota
def test_being_within_a_guarantee_is_no_way_round_it(what):
    pool = outranked(what, **lasting(5_000))
    sent = pool.send(quota("lab/us", guaranteed={"cpu": 3}), task("filler", cpu=3, group="lab/us"))
    assert sent == ["filler waits: HELD_FOR_OTHERS"]


@pytest.mark.parametrize("change", [cancel("urgent"), update_task("urgent", priority=0)], ids=["cancelled", "lowered"])
def test_lower_priority_starts_as_soon_as_nothing_outranks_it(change):
    pool = outranked(**lasting(5_000))
    pool.send(task("filler", cpu=3, group="lab/us"))
    assert "filler starts on oak" in pool.send(change)


@pytest.mark.parametrize(
    "hopeless",
    [{"cpu": 9}, {"cpu": 6, "require": {"zone": "none"}}, {"cpu": 6, "after": ["old"]}],
    ids=["too large", "with no host", "waiting for other work"],
)
def test_work_that_room_would_not_help_keeps_nothing_waiting(hopeless):
    pool = Bench(host("oak", cpu=8), adopt("old", on="oak", cpu=4), task("urgent", priority=5, **hopeless))
    assert pool.send(task("filler", cpu=3), at=HOUR) == ["filler starts on oak"]


def test_nor_does_work_behind_a_task_that_seems_to_run_for_good():
    pool = Bench(host("oak", cpu=8), adopt("service", on="oak", cpu=4, group="web"), task("urgent", cpu=6, priority=5))
    assert pool.send(task("filler", cpu=3), at=HOUR) == ["filler waits: HELD_FOR_OTHERS"]
    assert "filler starts on oak" in pool.wait(4 * DAY)


def test_nor_work_that_maintenance_would_keep_from_starting():
    pool = Bench(
        host("oak", cpu=8),
        update("oak", state="draining", down_at=3 * HOUR),
        adopt("old", on="oak", **lasting(2 * HOUR)),
    )
    pool.send(task("urgent", cpu=8, priority=5, time_limit=2 * HOUR))
    assert pool.send(task("filler", time_limit=1.5 * HOUR), at=HOUR) == ["filler starts on oak"]


def test_room_is_kept_for_each_of_several_like_tasks():
    running = [adopt(f"old{n}", on=f"h{n}", group="web", **lasting(5_000)) for n in range(3)]
    pool = Bench(many(3, host, "h", cpu=2), running, many(2, task, "urgent", cpu=2, priority=5, time_limit=DAY))
    pool.send(many(3, task, "filler"), at=700)
    assert sorted(pool.waiting) == ["filler1", "filler2", "urgent0", "urgent1"]
    pool.wait(5_000)
    assert {"urgent0", "urgent1"} <= pool.running.keys()


def test_lower_priority_keeps_out_of_a_rack_that_the_work_wants_to_itself():
    hosts = host("oak", cpu=4, rack="r"), host("elm", cpu=4, rack="r")
    urgent = task("urgent", priority=5, rules=[rule("exclusivity", "rack")], time_limit=DAY)
    pool = Bench(hosts, adopt("old", on="oak", **lasting(5_000)), urgent)
    assert pool.send(task("filler"), at=700) == ["filler waits: HELD_FOR_OTHERS"]
    pool.wait(5_000)
    assert started(pool, "urgent") == 5_000


# Work that has run before


def gang_beside_filler(*opening, **terms):
    gang = job("train", part("rank", 3, cpu=4), restart="job", max_attempts=5, priority=5, **terms)
    pool = Bench(many(3, host, "h", cpu=4), opening, gang)
    pool.send(many(30, task, "filler", cpu=2, **lasting(10 * HOUR)))
    return pool


@pytest.mark.parametrize("opening", [[], [host("more", cpu=12), quota("default", max={"cpu": 12})]], ids=["", "quota"])
@pytest.mark.parametrize("pause", [1, HOUR])
def test_a_gang_has_its_room_back_after_the_pause_before_a_retry(pause, opening):
    pool = gang_beside_filler(opening, retry_delay=pause)
    pool.send(crash("train/rank/1"), at=100)
    pool.wait(100 + pause)
    assert sorted(pool.running) == [f"train/rank/{n}" for n in range(3)]


def test_a_gang_that_loses_a_host_keeps_the_others_until_it_is_back():
    pool = gang_beside_filler(host("elm", cpu=4), adopt("old", on="elm", cpu=4, group="web", **lasting(400)))
    pool.send(remove("h1"), at=100)
    pool.wait(400)
    assert sorted(pool.running) == [f"train/rank/{n}" for n in range(3)]


def test_another_group_may_have_the_room_in_the_pause():
    pool = gang_beside_filler()
    pool.send(task("theirs", group="web"))
    pool.send(crash("train/rank/1"), at=100)
    assert "theirs" in pool.running


def test_work_that_follows_other_work_takes_its_room_before_lower_priority():
    pool = gang_beside_filler(duration=HOUR)
    pool.send(job("evaluate", part("rank", 3, cpu=4), priority=5, after=["train"]))
    pool.wait(HOUR)
    assert sorted(pool.running) == [f"evaluate/rank/{n}" for n in range(3)]


# Lower priority that has a hold


def routine_has_the_hold():
    """It needs all of oak, and will have it at 5,000."""
    pool = Bench(host("oak", cpu=8), adopt("old", on="oak", cpu=6, group="web", **lasting(5_000)))
    pool.send(job("routine", part("p", 2, cpu=4), **lasting(100)))
    pool.wait(700)
    assert list(pool.pool.holds.claims) == ["routine"]
    return pool


def test_a_holder_goes_after_higher_priority_that_can_start_in_the_same_round():
    pool = routine_has_the_hold()
    pool.send(task("urgent", cpu=4, priority=5), at=4_999)
    pool.wait(5_000)
    assert list(pool.running) == ["urgent"]


@pytest.mark.parametrize("is_raised", [False, True])
def test_a_holder_gives_its_hold_up_to_higher_priority_that_has_waited_hold_after(is_raised):
    pool = routine_has_the_hold()
    pool.send(job("urgent", part("p", 2, cpu=3), priority=0 if is_raised else 5, time_limit=DAY), at=1_000)
    pool.wait(1_599)
    assert list(pool.pool.holds.claims) == ["routine"]
    pool.send(update_job("urgent", priority=5), at=1_601)
    assert list(pool.pool.holds.claims) == ["urgent"]


def test_work_that_lost_its_host_goes_after_higher_priority_in_its_group():
    running = adopt("old", on="oak", cpu=4, group="web"), adopt("routine", on="elm", cpu=2)
    pool = Bench(policy(hold_after=DAY), host("oak", cpu=4), host("elm", cpu=2), running)
    pool.send(task("urgent", cpu=4, priority=5))
    pool.send(remove("elm"), finish("old"))
    assert list(pool.running) == ["urgent"]


def test_urgent_work_waits_only_for_what_ran_when_it_had_waited_hold_after():
    pool = Bench(many(6, host, "h", cpu=4))
    for n in range(12):
        pool.send(task(f"first{n}", cpu=2, **lasting(2 * HOUR)), at=n * 600)
    urgent = job("urgent", part("p", 4, cpu=4), priority=5, **lasting(DAY))
    pool.send(urgent, many(200, task, "filler", cpu=2, **lasting(2 * HOUR)), at=2 * HOUR - 1)
    pool.wait(5 * HOUR)
    assert started(pool, "urgent/p/0") <= 4 * HOUR + 600

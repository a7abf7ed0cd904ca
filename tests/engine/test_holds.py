"""Holds: large work is not starved, and work that cannot start does not idle the pool."""

from tests.engine.kit import (
    Bench,
    adopt,
    cancel,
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
)


def trickle(pool, every, until, **fields):
    for time in range(every, until, every):
        pool.send(task(f"s{time}", **fields), at=time)


def test_a_host_is_held_for_work_that_has_waited_long():
    pool = Bench(policy(hold_after=50), host("oak", cpu=3), task("a"), task("big", cpu=3))
    assert pool.send(task("early"), at=49) == ["early starts on oak"]
    assert pool.send(task("late"), at=51) == ["late waits: HELD_FOR_OTHERS"]
    assert pool.last("task.pending")["hosts"]["only"] == {"held": 1}
    assert pool.send(finish("a"), finish("early"))[2:] == ["big starts on oak", "late waits: INSUFFICIENT_RESOURCES"]


def test_a_stream_of_small_tasks_does_not_starve_a_large_one():
    pool = Bench(host("oak", cpu=6), task("first", duration=30), task("big", cpu=6, duration=1))
    trickle(pool, every=20, until=800, duration=50)
    assert started(pool, "big") <= 650


def test_nor_a_job_of_the_hosts_that_it_needs():
    pool = Bench(policy(hold_after=40, strategy="spread"), many(3, host, "h", cpu=2), task("first", duration=15))
    pool.send(job("wide", part("p", 3, cpu=2), group="lab"), at=0)
    trickle(pool, every=10, until=100, duration=25)
    assert started(pool, "wide/p/0") <= 65


def test_nor_of_its_groups_quota():
    pool = Bench(many(30, host, "h", cpu=8), quota("lab", max={"cpu": 6}), task("first", group="lab/x", duration=30))
    pool.send(job("wide", part("p", 3, cpu=2), group="lab/y", duration=1), at=0)
    trickle(pool, every=20, until=800, group="lab/x", duration=50)
    assert started(pool, "wide/p/0") <= 650


def test_nor_of_the_room_that_idle_guarantees_leave():
    floors = [quota("*"), quota("idle", guaranteed={"cpu": 9})]
    pool = Bench(policy(hold_after=40), many(2, host, "h", cpu=7), floors, task("first", duration=15))
    pool.send(task("big", cpu=5, duration=1), task("never", cpu=6, priority=1), at=0)
    trickle(pool, every=10, until=400, duration=25)
    assert started(pool, "big") <= 120
    assert pool.waiting == {"never": "HELD_FOR_OTHERS"}


def test_a_hold_that_gets_nowhere_is_given_up_and_tried_again_ever_more_seldom():
    def is_held(time):
        return pool.send(task(f"s{time}", timeout=0, duration=0.5), at=time)[-1].endswith("HELD_FOR_OTHERS")

    pool = Bench(policy(hold_after=10), host("oak", cpu=3), task("for ever"), task("big", cpu=3))
    held = [time for time in range(3, 1_500, 6) if is_held(time)]
    assert held[0] == 15
    assert held[-1] > 300
    assert len(held) < 250 / 3


def test_so_tasks_that_run_far_longer_than_a_hold_are_outwaited():
    pool = Bench(policy(hold_after=10), host("oak", cpu=5), task("first", duration=300), task("big", cpu=5))
    trickle(pool, every=100, until=3000, duration=300)
    assert started(pool, "big") < 1500


def test_work_that_no_hold_could_help_gets_none_and_does_not_keep_one_from_the_next():
    pool = Bench(policy(hold_after=10), host("oak", cpu=3), task("a"), task("giant", cpu=4))
    assert pool.send(task("b"), task("big", cpu=3), at=20)[0] == "b starts on oak"
    assert pool.send(task("c"), at=31) == ["c waits: HELD_FOR_OTHERS"]


def test_a_hold_ends_with_its_work_or_its_host():
    pool = Bench(policy(hold_after=10), host("oak", cpu=3), task("a"), task("big", cpu=3))
    pool.send(task("b"), at=11)
    assert pool.send(cancel("big"), task("next", cpu=3)) == [
        "big ends: CANCELLED",
        "b starts on oak",
        "next waits: INSUFFICIENT_RESOURCES",
    ]
    pool.wait(23)
    assert pool.send(cancel("a"), cancel("b"), remove("oak"), host("elm"), task("c"))[2] == "c starts on elm"


def test_holds_cover_at_most_a_tenth_of_the_hosts():
    pool = Bench(policy(hold_after=10), many(30, host, "h", cpu=2), [adopt(f"a{n}", on=f"h{n}") for n in range(30)])
    pool.send([task(f"big{n}", cpu=2, group=f"g{n}") for n in range(8)])
    pool.send(many(30, task, "small"), at=12)
    assert list(pool.waiting.values()).count("HELD_FOR_OTHERS") == 3


def test_a_second_hold_that_would_take_them_past_a_tenth_waits():
    pool = Bench(policy(hold_after=10), many(30, host, "h", cpu=2), [adopt(f"a{n}", on=f"h{n}") for n in range(30)])
    pool.send([job(group, part("p", 2, cpu=2), group=group) for group in ("lab", "shop")])
    pool.send(many(30, task, "small"), at=12)
    assert list(pool.waiting.values()).count("HELD_FOR_OTHERS") == 2


def test_higher_priority_in_the_same_group_may_use_what_is_held():
    pool = Bench(policy(hold_after=10), host("oak", cpu=3), task("a"), task("big", cpu=3))
    assert pool.send(task("urgent", priority=1), task("theirs", priority=1, group="shop"), at=11) == [
        "urgent starts on oak",
        "theirs waits: HELD_FOR_OTHERS",
    ]


def test_work_gets_its_hold_once_a_rule_no_longer_makes_one_useless():
    apart = [rule("diversity", name="db")]
    pool = Bench(policy(hold_after=10), host("oak", cpu=4), task("a", cpu=2), task("rival", rules=apart))
    pool.send(task("big", cpu=4, rules=apart))
    assert pool.send(finish("rival"), at=15) == ["rival ends: FINISHED"]
    pool.send(task("b", group="shop"), at=21)
    assert pool.send(task("c", group="shop")) == ["c waits: HELD_FOR_OTHERS"]


def test_getting_a_hold_does_not_make_work_miss_a_chance_to_reclaim():
    floors = [quota("guest", tier=-1, guaranteed={"memory": "1G"}), quota("lab", guaranteed={"cpu": 2})]
    pool = Bench(host("oak", cpu=2), floors, adopt("old", on="oak", cpu=2, group="guest"))
    pool.send(task("owner", cpu=2, group="lab"), task("borrower", cpu=2, group="guest", preemptible=True), at=0)
    pool.send(finish("old"), at=600)
    assert pool.running == {"owner": "oak"}


def test_the_shortest_hold_still_lets_time_pass():
    pool = Bench(policy(hold_after=1e-300), host("oak", cpu=3), task("a"), task("big", cpu=3))
    assert pool.send(finish("a"), at=1000) == ["a ends: FINISHED", "big starts on oak"]

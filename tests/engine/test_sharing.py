"""Who goes next: fair shares, tiers, priority and guarantees."""

from tests.engine.kit import Bench, finish, host, many, quota, task


def flood(group, count=60, **fields):
    return many(count, task, f"{group}:", group=group, **fields)


def test_coming_first_gives_a_group_no_more():
    assert Bench(many(6, host, "h", cpu=5), flood("lab"), flood("shop")).by_group() == {"lab": 15, "shop": 15}


def test_it_is_dominant_shares_that_are_made_equal():
    pool = Bench(host("oak", cpu=24, memory="48G"), flood("lab", cpu=1, memory="8G"), flood("shop", cpu=2, memory="1G"))
    assert pool.by_group() == {"lab": 5, "shop": 8}


def test_weights_apply_to_all_that_a_group_runs():
    pool = Bench(host("elm", cpu=9), quota("lab", weight=3), quota("shop"), many(9, task, "old", group="shop"))
    pool.send(host("oak", cpu=39), flood("lab"), flood("shop"))
    assert pool.by_group() == {"lab": 36, "shop": 12}


def test_splitting_into_subgroups_wins_nothing():
    pool = Bench(host("oak", cpu=16), [flood(f"lab/{name}") for name in "wxyz"], flood("shop"))
    assert pool.by_group() == {"lab/w": 2, "lab/x": 2, "lab/y": 2, "lab/z": 2, "shop": 8}


def test_a_groups_own_tasks_share_with_its_subgroups():
    assert Bench(host("oak", cpu=8), flood("lab"), flood("lab/x")).by_group() == {"lab": 4, "lab/x": 4}


def test_a_higher_tier_gets_what_the_lower_leaves():
    pool = Bench(host("oak", cpu=12), quota("night", tier=2, weight=99), quota("day"), flood("night"), flood("day", 8))
    assert pool.by_group() == {"day": 8, "night": 4}


def test_priority_orders_a_groups_own_line_and_nothing_else():
    pool = Bench(
        host("oak", cpu=6), flood("lab", priority=999), flood("shop", 5), task("late", group="shop", priority=1)
    )
    assert {id for id in pool.running if "lab" not in id} == {"late", "shop:0", "shop:1"}


def test_freed_room_goes_to_the_group_that_has_least():
    pool = Bench(host("oak", cpu=3), flood("lab", 5))
    pool.send(flood("shop", 1))
    assert pool.send(finish("lab:0")) == ["lab:0 ends: FINISHED", "shop:0 starts on oak"]


def test_a_group_under_its_guarantee_goes_before_any_tier():
    pool = Bench(host("oak", cpu=7), quota("night", tier=5, guaranteed={"cpu": 3}), quota("day"))
    pool.send(flood("day", preemptible=True), flood("night"))
    assert (pool.by_group(), pool.of("task.evicted")) == ({"night": 3, "day": 4}, [])


def test_an_idle_guarantee_is_kept_from_work_that_could_not_give_it_back():
    pool = Bench(host("oak", cpu=9), quota("lab", guaranteed={"cpu": 6}), quota("shop"), flood("shop", 4))
    assert pool.waiting == {"shop:3": "HELD_FOR_OTHERS"}
    assert pool.send(task("guest", cpu=6, group="shop", preemptible=True))[0] == "guest starts on oak"


def test_a_subgroups_guarantee_is_part_of_its_parents():
    floors = [quota("lab", guaranteed={"cpu": 6}), quota("lab/x", guaranteed={"cpu": 4}), quota("shop")]
    pool = Bench(host("oak", cpu=10), floors, flood("shop"))
    pool.send(flood("lab/y"))
    assert pool.by_group() == {"shop": 4, "lab/y": 2}
    pool.send(flood("lab/x"))
    assert pool.by_group()["lab/x"] == 4


def test_guarantees_that_exceed_the_pool_share_it():
    floors = [quota("lab", guaranteed={"cpu": 20}), quota("shop", guaranteed={"cpu": 20})]
    assert Bench(host("oak", cpu=14), floors, flood("lab"), flood("shop")).by_group() == {"lab": 7, "shop": 7}

"""What groups have used: how it is remembered, ranks them, and adds up by the day."""

import pytest

from tests.engine.kit import Bench, cancel, finish, host, many, policy, quota, task

DAY = 86_400


def after_a_burst(*opening, idle=0):
    """Lab has had the whole pool for 100 s."""
    pool = Bench(policy(half_life=100), host("oak", cpu=20), opening, task("burst", cpu=20, group="lab", duration=100))
    pool.wait(100 + idle)
    return pool


def shares(pool, at):
    pool.send([many(20, task, f"{group}:", group=group) for group in ("lab", "shop")], at=at)
    return pool.by_group()["lab"], pool.by_group()["shop"]


def test_the_whole_pool_for_one_half_life_counts_as_half_of_it():
    assert shares(after_a_burst(), at=100) == (5, 15)


def test_memory_is_kept_while_a_group_is_idle_and_fades():
    assert [shares(after_a_burst(idle=idle), at=100 + idle) for idle in (132, 5_000)] == [(8, 12), (10, 10)]


def test_a_half_life_of_nothing_remembers_nothing():
    assert shares(after_a_burst(policy(half_life=0)), at=100) == (10, 10)


def test_memory_overrides_neither_a_tier_nor_a_guarantee():
    assert shares(after_a_burst(quota("lab"), quota("shop", tier=1)), at=100) == (20, 0)
    assert shares(after_a_burst(quota("lab", guaranteed={"cpu": 12}), quota("shop")), at=100) == (12, 8)


def test_a_parent_remembers_what_its_short_lived_subgroups_used():
    pool = Bench(policy(half_life=100), host("oak", cpu=20), task("burst", cpu=20, group="lab/run1", duration=100))
    assert shares(pool, at=100) == (5, 15)


def test_use_is_not_sampled():
    pool = Bench(policy(half_life=100), host("oak", cpu=20))
    for step in range(500):
        pool.send(task(f"t{step}", cpu=20, group="lab", duration=0.1), at=step / 5)
    pool.wait(100)
    remembered = pool.pool.groups.accounts.remembered("lab", 100, 100)
    assert remembered["cpu"] == pytest.approx(20_000 / 4, rel=1e-3)


def test_use_of_gpus_is_remembered_while_the_pool_has_none():
    pool = Bench(policy(half_life=100), host("oak", gpu=20), task("burst", gpu=20, group="lab", duration=100))
    pool.send(host("oak", cpu=1), at=100)
    pool.send(host("oak", gpu=20), [many(20, task, f"{g}:", group=g, gpu=1) for g in ("lab", "shop")], at=100)
    assert pool.by_group() == {"lab": 5, "shop": 15}


def test_a_group_is_not_ranked_down_for_what_its_siblings_do_not_compete_for():
    pool = Bench(host("oak", cpu=100, gpu=8), task("etl", cpu=80, group="lab"))
    pool.send([many(8, task, f"{group}:", group=group, cpu=1, gpu=1) for group in ("lab", "shop")])
    assert pool.by_group() == {"lab": 1 + 4, "shop": 4}


def test_but_it_is_for_what_they_do():
    pool = Bench(host("oak", cpu=100, gpu=8), task("etl", cpu=80, group="lab"))
    pool.send([many(8, task, f"{group}:", group=group, cpu=5, gpu=1) for group in ("lab", "shop")])
    assert pool.by_group() == {"lab": 1, "shop": 4}


def test_use_is_split_at_midnight_and_includes_subgroups():
    pool = Bench(host("oak", cpu=9))
    pool.send(task("a", cpu=2, group="lab/x"), task("b", group="lab"), at=DAY - 100)
    pool.send(cancel("b"), at=DAY - 50)
    pool.send(finish("a"), at=3 * DAY + 10)
    days = [pool.pool.usage(day, day, 9 * DAY) for day in range(5)]
    assert [day.get("lab", {}).get("cpu", 0) / 1000 for day in days] == [250, 2 * DAY, 2 * DAY, 20, 0]
    assert days[0]["lab/x"]["cpu"] == 200_000


def test_a_star_gives_each_subgroup_without_a_quota_one_of_its_own():
    limits = quota("llm", max={"cpu": 9}), quota("llm/*", max={"cpu": 2}), quota("llm/boss", max={"cpu": 4})
    pool = Bench(host("oak", cpu=50), limits)
    pool.send([many(5, task, f"{name}:", group=f"llm/{name}") for name in ("ann", "bob/x", "boss")])
    assert pool.by_group() == {"llm/ann": 2, "llm/bob/x": 2, "llm/boss": 4}
    pool.send(quota("llm/*", max={"cpu": 5}))
    assert len(pool.running) == 9

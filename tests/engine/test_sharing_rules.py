"""The rules of "Who goes next" in docs/sharing.md, one at a time."""

import pytest

from tests.engine.kit import Bench, adopt, cancel, finish, host, many, policy, quota, remove, rule, task, update

DAY = 86_400
OTHERS = quota("*")


def first_to_start(pool, *tasks, at=None):
    """Which of these tasks, sent in one round, has the first turn."""
    return pool.send(tasks, at=at)[0].split()[0]


def one_each(*groups, **fields):
    """A task for each group, with the group's name."""
    return [task(group, group=group, **fields) for group in groups]


# Before all ranks


@pytest.mark.parametrize(("preemptible", "winner"), [(False, "service"), (True, "waiting")])
def test_work_whose_host_was_lost_goes_first_unless_it_is_preemptible(preemptible, winner):
    pool = Bench(host("oak"), host("elm"), quota("lab"), quota("web", tier=1))
    pool.send(adopt("service", on="elm", group="web", preemptible=preemptible), adopt("old", on="oak", group="lab"))
    pool.send(task("waiting", group="lab"))
    pool.send(remove("elm"), finish("old"))
    assert pool.running == {winner: "oak"}


# 1. Under a guarantee


def test_a_group_goes_first_if_its_next_subgroup_is_under_its_guarantee():
    pool = Bench(host("oak", cpu=9), quota("shop"), quota("lab", tier=1), quota("lab/x", guaranteed={"cpu": 1}))
    assert first_to_start(pool, one_each("shop", "lab/y")) == "shop"
    assert first_to_start(pool, task("next", group="shop"), one_each("lab/x")) == "lab/x"


@pytest.mark.parametrize(("used", "first"), [(1, "lab"), (2, "shop")])
def test_a_group_is_under_its_guarantee_only_while_it_is_under_all_of_it(used, first):
    lab = quota("lab", tier=1, guaranteed={"cpu": 2, "memory": "4G"})
    pool = Bench(host("oak", cpu=9, memory="9G"), OTHERS, lab, adopt("old", on="oak", cpu=used, group="lab"))
    assert first_to_start(pool, one_each("shop", "lab")) == first


@pytest.mark.parametrize(("runs_on", "first"), [("elm", "lab"), ("oak", "shop")])
def test_only_use_of_the_labelled_hosts_meets_a_guarantee_on_a_label(runs_on, first):
    hosts = host("oak", cpu=9, zone="a"), host("elm", cpu=9, zone="b")
    lab = quota("lab", tier=1, guaranteed={"cpu[zone=a]": 2})
    pool = Bench(hosts, OTHERS, lab, adopt("old", on=runs_on, cpu=2, group="lab"))
    assert first_to_start(pool, one_each("shop", "lab")) == first


def test_a_guarantee_of_tasks_ranks_a_group_first_but_keeps_no_room():
    pool = Bench(host("oak", cpu=3), OTHERS, quota("lab", tier=1, guaranteed={"tasks": 2}))
    pool.send(many(6, task, "s", group="shop"))
    assert pool.by_group() == {"shop": 3}
    pool.send(many(3, task, "l", group="lab"), finish("s0"), finish("s1"), finish("s2"))
    assert pool.by_group() == {"lab": 2, "shop": 1}


# 3. The lower share


def lab_is_broad_and_shop_is_deep(*opening):
    """Lab has 30% of both resources, and shop 40% of one."""
    lab = adopt("broad", on="oak", cpu=30, memory="30G", group="lab")
    shop = adopt("deep", on="oak", cpu=40, group="shop")
    return Bench(host("oak", cpu=100, memory="100G"), opening, shop, lab)


def test_the_present_share_is_the_largest_part_of_any_one_resource():
    pool = lab_is_broad_and_shop_is_deep(policy(half_life=0))
    assert first_to_start(pool, one_each("shop", "lab", cpu=1, memory="1G")) == "lab"


def test_the_remembered_share_is_the_largest_part_of_any_one_resource():
    pool = lab_is_broad_and_shop_is_deep()
    pool.send(finish("broad"), finish("deep"), at=DAY)
    assert first_to_start(pool, one_each("shop", "lab", cpu=1, memory="1G")) == "lab"


@pytest.mark.parametrize(("state", "first"), [("ready", "lab"), ("down", "shop")])
def test_shares_are_of_the_usable_hosts(state, first):
    pool = Bench(host("oak", cpu=10, memory="10G"), host("elm", memory="90G"), update("elm", state=state))
    pool.send(adopt("a", on="oak", memory="5G", group="lab"), adopt("b", on="oak", cpu=3, group="shop"))
    assert first_to_start(pool, one_each("shop", "lab", cpu=1, memory="1G")) == first


@pytest.mark.parametrize(("weight", "first"), [(1, "shop"), (3, "lab")])
def test_the_remembered_share_is_divided_by_the_weight_too(weight, first):
    pool = Bench(host("oak", cpu=9), OTHERS, quota("lab", weight=weight))
    pool.send(task("a", cpu=4, group="lab"), task("b", cpu=2, group="shop"))
    pool.send(finish("a"), finish("b"), at=DAY)
    assert first_to_start(pool, one_each("shop", "lab")) == first


def test_memory_fades_by_half_in_seven_days_by_default():
    pool = Bench(host("oak", cpu=20), task("burst", cpu=20, group="lab", duration=7 * DAY))
    pool.send(many(20, task, "l", group="lab"), many(20, task, "s", group="shop"), at=7 * DAY)
    assert pool.by_group() == {"lab": 5, "shop": 15}


def lab_has_cpu_and_shop_a_gpu():
    """Lab has 60% of the cpu and shop 25% of the GPUs, which leaves 40 cores and 3 GPUs free."""
    running = adopt("etl", on="oak", cpu=60, group="lab"), adopt("train", on="oak", gpu=1, group="shop")
    return Bench(host("oak", cpu=100, gpu=4), running)


def test_what_siblings_alone_cannot_get_counts_before_what_is_short_only_with_the_groups_own_work():
    shop, lab = many(4, task, "shop", cpu=5, gpu=1, group="shop"), many(4, task, "lab", cpu=8, gpu=1, group="lab")
    assert first_to_start(lab_has_cpu_and_shop_a_gpu(), shop, lab) == "lab0"


def test_what_is_short_for_all_together_counts_before_what_is_plentiful():
    shop, lab = many(2, task, "shop", cpu=1, gpu=1, group="shop"), many(2, task, "lab", cpu=1, gpu=1, group="lab")
    assert first_to_start(lab_has_cpu_and_shop_a_gpu(), shop, lab) == "lab0"


@pytest.mark.parametrize(("shop_asks", "first"), [({"gpu": 1}, "lab"), ({"gpu": 1, "cpu": 1}, "shop")], ids=str)
def test_when_nothing_is_short_all_that_siblings_ask_for_counts(shop_asks, first):
    asks = task("shop", group="shop", **shop_asks), task("lab", group="lab", cpu=1, gpu=1)
    assert first_to_start(lab_has_cpu_and_shop_a_gpu(), asks) == first


# 4. Served longest ago


@pytest.mark.parametrize(("earlier", "later"), [("lab", "shop"), ("shop", "lab")])
def test_of_level_groups_the_one_that_was_served_longest_ago_goes_first(earlier, later):
    pool = Bench(policy(half_life=0), host("oak", cpu=9), quota("lab"), quota("shop"))
    pool.send(adopt("a", on="oak", group=earlier), adopt("b", on="oak", group=later))
    pool.send(task("c", group=earlier))
    pool.send(task("d", group=later))
    assert first_to_start(pool, one_each(later, earlier)) == earlier


# Inside a group


def test_a_group_that_has_lost_a_victim_is_ranked_by_what_it_has_left():
    quotas = OTHERS, quota("lab", guaranteed={"cpu": 2})
    pool = Bench(quotas, policy(half_life=0), host("oak", cpu=4), task("lent", cpu=4, group="shop", preemptible=True))
    pool.send(many(2, task, "lab", cpu=2, group="lab"), task("small", cpu=2, group="shop"))
    assert set(pool.running) == {"lab0", "small"}


def test_a_group_whose_exclusive_host_passes_to_a_sibling_is_ranked_without_it():
    alone = {"rules": [rule("exclusivity", name="ours")], "require": {"zone": "a"}}
    pool = Bench(policy(half_life=0), host("oak", cpu=8, zone="a"), host("elm", cpu=3))
    pool.send(task("pays", group="lab/z", **alone), adopt("old", "elm", cpu=2, group="lab/y"))
    pool.send(task("joins", group="lab/a", **alone), task("y", group="lab/y"), task("z", group="lab/z"))
    assert set(pool.waiting) == {"y"}


def test_unlike_work_of_one_priority_goes_by_arrival():
    pool = Bench(host("oak", cpu=4), task("old", cpu=4))
    pool.send(task("first", cpu=3), task("second", cpu=4), task("third", cpu=2))
    pool.send(finish("old"))
    assert pool.running == {"first": "oak"}


def test_an_evicted_task_keeps_its_first_arrival():
    pool = Bench(host("oak"), task("victim", preemptible=True))
    pool.send(task("later"))
    assert pool.send(task("boss", priority=1))[0] == "victim leaves oak: PREEMPTED by boss"
    assert pool.send(cancel("boss")) == ["boss ends: CANCELLED", "victim starts on oak"]


def test_work_that_does_not_fit_does_not_block_what_is_behind_it():
    pool = Bench(host("oak", cpu=4), task("a", cpu=2), task("b", cpu=2))
    pool.send(task("big", cpu=4), task("small", cpu=2))
    assert pool.send(finish("a")) == ["a ends: FINISHED", "small starts on oak"]

"""Ceilings under which the choice of hosts matters: those on a label, and any for work that shuts others out."""

import itertools
import random

import pytest

from allotd.journal.snapshot import freeze, thaw
from tests.engine.kit import (
    Bench,
    adopt,
    finish,
    host,
    job,
    many,
    part,
    policy,
    quota,
    remove,
    resize,
    rule,
    task,
    update,
)
from tests.seeds import seeds
from tests.state.recount import check_books, world_of

H100, A10 = "gpu[model=h100]", "gpu[model=a10]"
ALONE = {"rules": [rule("exclusivity")]}
OWN_ZONE = {"rules": [rule("exclusivity", "zone")]}
TOGETHER = {"rules": [rule("exclusivity", name="ours")]}


def models(count, *names):
    return [many(count, host, name, cpu=64, gpu=8, labels={"model": name}) for name in names]


def used(pool, group, key="cpu"):
    check_books(pool.pool)
    return pool.pool.groups.by_path[group].used[key] / 1000


# On a label


def test_a_job_of_unlike_tasks_starts_within_its_ceiling_on_one_model():
    pool = Bench(models(2, "h100", "a10"), quota("t", max={H100: 4}))
    parts = part("learner", gpu=1, require={"model": "h100"}), part("actor", 2, gpu=8, require={"model": "a10"})
    assert "j is placed" in pool.send(job("j", *parts, group="t"))


@pytest.mark.parametrize(("a10s", "waiting"), [(279, {}), (278, {"j": "QUOTA_TOO_SMALL"})])
def test_a_large_job_is_split_to_fill_two_ceilings_exactly(a10s, waiting):
    pool = Bench(models(80, "h100", "a10"), quota("t", max={H100: 201}), quota("t/x", max={A10: a10s}))
    pool.send(job("j", part("a", 40, gpu=8), part("b", 40, gpu=3), part("c", 40, gpu=1), group="t/x"))
    assert pool.waiting == waiting


def test_a_job_is_told_only_what_it_could_ask_of_a_label():
    pool = Bench(models(2, "h100", "a10"), quota("t", max={H100: 4}))
    parts = part("learner", gpu=5, require={"model": "h100"}), part("actor", 2, gpu=8, require={"model": "a10"})
    assert pool.send(job("j", *parts, group="t")) == ["j waits: QUOTA_TOO_SMALL"]
    assert [limit["asked"] for limit in pool.last("job.pending")["quota"]] == [5]


@pytest.mark.parametrize("actors", [{"require": {"model": "a10"}}, {}])
def test_a_job_reclaims_its_guarantee_on_one_model_while_the_rest_of_it_takes_free_room(actors):
    pool = Bench(models(2, "h100", "a10"), quota("*"), quota("t", guaranteed={H100: 4}))
    pool.send(many(4, task, "x", gpu=4, group="guest", preemptible=True, require={"model": "h100"}))
    parts = part("learner", gpu=1, require={"model": "h100"}), part("actor", 2, gpu=8, **actors)
    assert "j is placed" in pool.send(job("j", *parts, group="t"))
    assert len(pool.of("task.evicted")) == 1


def test_a_guarantee_on_one_model_gives_a_job_no_right_to_evict_on_another():
    pool = Bench(models(1, "h100", "a10"), quota("*"), quota("t", guaranteed={H100: 4}))
    pool.send(many(2, task, "x", gpu=8, group="guest", preemptible=True))
    parts = part("learner", gpu=1, require={"model": "h100"}), part("actor", gpu=8, require={"model": "a10"})
    assert pool.send(job("j", *parts, group="t")) == ["j waits: INSUFFICIENT_RESOURCES"]


def _random_job(chance):
    parts = []
    for name, count in zip("abc", chance.choice(((1, 1, 2), (2, 2), (4,), (1, 3), (1, 1, 1))), strict=False):
        fields = {"cpu": chance.choice((1, 2)), "gpu": chance.choice((0, 1, 2, 3))}
        if chance.random() < 0.2:
            fields["require"] = {"model": chance.choice(("h100", "a10"))}
        rules = [rule("diversity"), rule("affinity", "rack"), rule("exclusivity"), rule("exclusivity", "rack")]
        parts.append(part(name, count, rules=[each for each in rules if chance.random() < 0.12], **fields))
    return job("j", *parts, group="t/x")


def _placements(world, tasks):
    """Puts the tasks in each way that obeys room and rules, one after another."""
    for hosts in itertools.product(world.hosts.values(), repeat=len(tasks)):
        placed = []
        for each, on in zip(tasks, hosts, strict=True):
            if world.mismatches(each, on) or on.shortages(each) or world.broken_rules(each, on):
                break
            each.put(on, *next(iter(on.seats(each))))
            placed.append(each)
        else:
            yield
        for each in placed:
            each.lift()


def _is_within_ceilings(world):
    return all(world.used(group, key) <= most for group, key, most in world.ceilings("t/x"))


@pytest.mark.parametrize("seed", seeds(60))
def test_a_job_starts_in_an_empty_pool_just_if_some_placement_is_within_its_ceilings(seed):
    chance = random.Random(seed)
    sizes = [{"cpu": chance.choice((4, 8)), "gpu": 4, "rack": chance.choice("xyz")} for _ in range(4)]
    hosts = [host(f"h{n}", labels={"model": ("h100", "a10")[n % 2]}, **size) for n, size in enumerate(sizes)]
    most = {H100: 8, A10: 8, "cpu": 24, "cpu[rack=x]": 12, "tasks[model=a10]": 3}
    quotas = [
        quota(group, max={key: chance.randint(0, most[key]) for key in chance.sample(sorted(most), count)})
        for group, count in (("t", 1), ("t/x", 2))
    ]
    pool = Bench(policy(strategy=chance.choice(("pack", "spread"))), hosts, quotas, _random_job(chance))
    check_books(pool.pool)
    world = world_of(pool.pool)
    if not pool.waiting:
        assert _is_within_ceilings(world)
        return
    verdicts = [_is_within_ceilings(world) for _ in _placements(world, list(world.tasks.values()))]
    assert not any(verdicts)
    if verdicts:
        assert pool.waiting["j"] == "QUOTA_TOO_SMALL"


# Exclusivity


def test_hosts_that_a_group_has_to_itself_count_against_its_ceiling():
    pool = Bench(many(9, host, "h", cpu=16), quota("a", max={"cpu": 40}), many(3, task, "t", group="a", **ALONE))
    assert (pool.waiting, used(pool, "a")) == ({"t2": "QUOTA_EXCEEDED"}, 32)
    assert pool.last("task.pending")["quota"] == [
        {"group": "a", "resource": "cpu", "asked": 16, "used": 32, "limit": 40}
    ]
    assert pool.send(host("small", cpu=8)) == ["t2 starts on small"]
    assert pool.send(task("plain", group="a")) == ["plain waits: QUOTA_EXCEEDED"]
    assert pool.send(finish("t0"))[1].startswith("plain starts")


def test_resources_that_it_does_not_ask_for_count_too_and_so_do_labels():
    pool = Bench(models(1, "a10", "h100"), quota("a", max={A10: 0}), many(2, task, "t", group="a", **ALONE))
    assert (pool.running, pool.waiting) == ({"t0": "h1000"}, {"t1": "QUOTA_EXCEEDED"})
    pool.send(quota("b", max={H100: 1}))
    assert (used(pool, "a", "gpu"), used(pool, "a", H100)) == (8, 8)


def test_a_domain_that_is_larger_than_the_ceiling_is_never_had():
    pool = Bench(many(3, host, "h", cpu=16, zone="z"), quota("a", max={"cpu": 32}))
    assert pool.send(task("t", group="a", **OWN_ZONE)) == ["t waits: QUOTA_TOO_SMALL"]
    assert pool.send(update("h0", state="down")) == ["t starts on h1"]


def test_a_domain_counts_once_however_many_members_and_levels_it_has():
    pool = Bench(many(2, host, "h", cpu=4, zone="z"), quota("a", max={"cpu": 8, "tasks": 7}))
    rules = [rule("exclusivity", "zone", name="ours"), rule("exclusivity", name="ours")]
    pool.send([task(f"t{n}", group=f"a/{n % 2}", rules=rules) for n in range(8)])
    assert (len(pool.running), used(pool, "a")) == (7, 8)


def test_a_job_grows_inside_its_domains_at_its_ceiling_and_no_further():
    pool = Bench(many(9, host, "h", cpu=4), quota("a", max={"cpu": 8}))
    pool.send(job("j", part("p", 5, **ALONE), group="a", strategy="spread"))
    assert "j is placed" in pool.send(resize("j", name="p", count=8))
    assert pool.send(resize("j", name="p", count=9)) == ["j waits: QUOTA_EXCEEDED"]


@pytest.mark.parametrize(("count", "waiting"), [(20, {}), (21, {"j": "QUOTA_TOO_SMALL"})])
def test_a_gang_takes_the_small_hosts_that_its_ceiling_allows(count, waiting):
    hosts = [host(f"h{n}", cpu=8 if n % 2 else 64, rack=f"r{n % 5}") for n in range(400)]
    rules = [rule("exclusivity"), rule("diversity"), rule("affinity", "rack")]
    pool = Bench(policy(strategy="spread"), hosts, quota("a", max={"cpu": 160}))
    pool.send(job("j", part("p", count, rules=rules), group="a"))
    assert pool.waiting == waiting


def test_a_subgroup_does_not_join_a_domain_that_it_could_not_pay_for():
    pool = Bench(host("oak", cpu=16), quota("a"), quota("a/y", max={"cpu": 4}), task("x", group="a/x", **TOGETHER))
    assert pool.send(task("y", group="a/y", **TOGETHER)) == ["y waits: QUOTA_TOO_SMALL"]


def test_the_charge_follows_hosts_that_join_change_and_leave_and_survives_a_snapshot():
    pool = Bench(host("oak", cpu=4, zone="z"), host("ash", cpu=32, zone="y"), adopt("old", "ash", cpu=2, group="b"))
    pool.send(task("t", group="a", **OWN_ZONE))
    changes = [
        (host("elm", cpu=8, zone="z"), 12),
        (host("elm", cpu=16, zone="z"), 20),
        (update("elm", state="down"), 4),
        (update("elm", state="ready"), 20),
        (host("ash", cpu=32, zone="z"), 50),
        (finish("old"), 52),
        (remove("elm"), 36),
        (host("oak", cpu=4, zone="x"), 4),
    ]
    for message, cpu in changes:
        pool.send(message)
        assert used(pool, "a") == cpu, message
        check_books(thaw(freeze(pool.pool)))


def test_it_is_billed():
    pool = Bench(host("oak", cpu=16), task("t", group="a", **ALONE))
    pool.wait(100)
    assert pool.pool.usage(0, 0, 100)["a"]["cpu"] == 1_600_000


def test_it_counts_for_the_groups_turn():
    pool = Bench(host("big", cpu=16), host("oak", cpu=3), adopt("t", "big", group="a", **ALONE))
    pool.send(task("b0", cpu=2, group="b"))
    pool.send(task("a1", group="a"), task("b1", group="b"))
    assert list(pool.waiting) == ["a1"]


def test_a_tiny_preemptible_task_gives_a_zone_up_for_a_fair_share():
    pool = Bench(many(2, host, "h", cpu=16, zone="z"), task("t", cpu=0.001, group="a", preemptible=True, **OWN_ZONE))
    pool.send(policy(half_life=1_000), task("mine", group="b"))
    assert "t leaves h0: RECLAIMED by mine" in pool.wait(1_000)


@pytest.mark.parametrize("own", [{}, {"cpu": 1}])
@pytest.mark.parametrize("preemptible", [False, True])
@pytest.mark.parametrize("as_a_job", [False, True])
def test_a_tiny_task_cannot_shut_a_guarantee_out_even_with_a_small_one_of_its_own(own, preemptible, as_a_job):
    pool = Bench(many(10, host, "h", cpu=16, zone="z"), quota("a", guaranteed=own), quota("b", guaranteed={"cpu": 64}))
    terms = {"group": "a", "preemptible": preemptible}
    tiny = {"cpu": 0.001, **OWN_ZONE}
    pool.send(job("tiny", part("p", 2, **tiny), **terms) if as_a_job else task("tiny", **tiny, **terms))
    assert bool(pool.running) == preemptible
    pool.send(task("mine", group="b"))
    assert "mine" in pool.running


def test_tiny_tasks_leave_the_hosts_of_a_guarantee():
    pool = Bench(many(10, host, "h", cpu=16), quota("a"), quota("b", guaranteed={"cpu": 64}))
    pool.send(many(10, task, "t", cpu=0.1, group="a", **ALONE))
    assert len(pool.running) == 6
    pool.send(many(20, task, "plain", cpu=4, group="a"))
    assert "j is placed" in pool.send(job("j", part("p", 4, cpu=16), group="b"))


def test_a_guarantee_is_kept_in_another_zone_if_that_will_do():
    hosts = [host(f"h{n}", cpu=16, zone="xy"[n % 2]) for n in range(8)]
    pool = Bench(hosts, quota("a"), quota("b", guaranteed={"cpu": 64}))
    pool.send(many(2, task, "t", group="a", **OWN_ZONE), task("plain", group="a"))
    assert pool.waiting == {"t1": "HELD_FOR_OTHERS", "plain": "HELD_FOR_OTHERS"}


def test_a_small_guarantee_gives_no_right_to_empty_a_zone():
    pool = Bench(many(2, host, "h", cpu=16, zone="z"), quota("*"), quota("a", guaranteed={"cpu": 1}))
    pool.send(task("theirs", group="b", preemptible=True))
    assert pool.send(task("tiny", group="a", **OWN_ZONE)) == ["tiny waits: RULES_UNSATISFIED"]
    assert "tiny starts on h0" in pool.send(quota("a", guaranteed={"cpu": 32}))


def test_a_guarantee_reclaims_as_many_whole_hosts_as_it_covers():
    pool = Bench(many(2, host, "h", cpu=4), quota("*"), quota("a", guaranteed={"cpu": 4}))
    pool.send(many(8, task, "theirs", group="b", preemptible=True))
    pool.send(many(2, task, "t", group="a", **ALONE))
    assert pool.by_group() == {"a": 1, "b": 4}


@pytest.mark.parametrize("priority", [0, 5])
@pytest.mark.parametrize(
    ("wide", "small"), [({"cpu": 16}, ALONE), (ALONE | {"cpu": 9}, ALONE), (ALONE | {"cpu": 9}, {"cpu": 16})]
)
def test_a_hold_on_quota_counts_the_hosts_that_tasks_have_to_themselves(wide, small, priority):
    def filler(n):
        return task(f"s{n}", group="a", duration=3_600 + n * 313, time_limit=3_600 + n * 313, **small)

    pool = Bench(many(6, host, "h", cpu=16), quota("a", max={"cpu": 48}), [filler(n) for n in range(3)])
    pool.send(job("j", part("p", 3, **wide), group="a", priority=priority), [filler(n) for n in range(3, 30)])
    assert "j is placed" in pool.wait(15_000)


@pytest.mark.parametrize("seed", seeds(12))
def test_exclusive_work_under_a_ceiling_starts_among_fillers_and_by_the_time_that_was_promised(seed):
    chance = random.Random(seed)

    def filler(n):
        seconds = chance.randint(1_800, 3_600)
        asks = {"cpu": chance.choice((1, 2, 6)), **chance.choice(({}, ALONE))}
        return task(f"s{n}", group=chance.choice(("a/x", "a/y")), duration=seconds, time_limit=seconds, **asks)

    pool = Bench([host(f"h{n}", cpu=chance.choice((8, 16))) for n in range(6)], quota("a", max={"cpu": 32}))
    pool.send([filler(n) for n in range(6)])
    wide = job("j", part("p", chance.randint(1, 2), cpu=6, **ALONE), group="a/x", priority=chance.choice((0, 5)))
    pool.send(wide, [filler(n) for n in range(6, 80)])
    now, promised = 2, 40_000
    while "j" in pool.waiting and now < promised:
        claim = pool.pool.holds.claims.get("j")
        if claim and claim.hosts and claim.starts_by:
            promised = min(promised, claim.starts_by)
        now = min(now + 600, promised)
        pool.wait(now)
    assert "j" not in pool.waiting


def test_a_drain_does_not_move_it_to_a_host_that_is_over_its_ceiling():
    pool = Bench(host("oak", cpu=4), host("big", cpu=64), quota("a", max={"cpu": 4}), task("t", group="a", **ALONE))
    assert pool.send(update("oak", state="draining")) == []
    assert "t starts on elm" in pool.send(host("elm", cpu=4))

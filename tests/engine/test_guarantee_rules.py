"""The rules of "Guarantees" in docs/sharing.md and docs/internals/scheduling.md, one at a time."""

import pytest

from tests.engine.kit import Bench, adopt, cancel, finish, host, job, many, part, policy, quota, task, update

OTHERS = quota("*")
GUEST = {"group": "guest", "preemptible": True}


def cores_open_to(pool, group, **fields):
    """Floods the pool with the group's tasks of one core, which are not preemptible, and counts those that start."""
    lines = pool.send(many(20, task, f"{group}:", group=group, **fields))
    return sum(" starts on " in line for line in lines)


def starts(pool, work):
    pool.send(work)
    assert not pool.of("message.rejected")
    return work["id"] not in pool.waiting


# What is kept


def test_a_guarantee_is_kept_on_the_hosts_that_are_reserved_for_its_owner():
    hosts = host("open", cpu=4), host("ours", cpu=4, reserved_for="lab")
    pool = Bench(hosts, OTHERS, quota("lab", guaranteed={"cpu": 4}))
    assert cores_open_to(pool, "shop") == 4


@pytest.mark.parametrize("state", ["down", "draining"])
@pytest.mark.parametrize("gone", ["oak", "elm"])
def test_nothing_is_kept_on_a_host_that_is_out_of_service(gone, state):
    pool = Bench(host("oak", cpu=4), host("elm", cpu=4), OTHERS, quota("lab", guaranteed={"cpu": 3}))
    pool.send(update(gone, state=state))
    assert cores_open_to(pool, "shop") == 1


def test_a_guarantee_is_kept_on_a_tainted_host_if_there_is_no_other():
    pool = Bench(host("oak", cpu=4, taints=["slow"]), OTHERS, quota("lab", guaranteed={"cpu": 3}))
    assert cores_open_to(pool, "shop", tolerate=["slow"]) == 1


@pytest.mark.parametrize("zone", ["a", "b"])
def test_a_guarantee_on_a_label_is_kept_on_hosts_with_that_label(zone):
    hosts = host("a", cpu=4, zone="a"), host("b", cpu=4, zone="b")
    pool = Bench(hosts, OTHERS, quota("lab", guaranteed={f"cpu[zone={zone}]": 3}))
    assert cores_open_to(pool, "shop") == 5
    assert pool.by_host()[zone] == 1


def test_a_guarantee_that_is_smaller_than_a_host_is_kept_in_one_piece():
    pool = Bench(policy(strategy="spread"), many(2, host, "h", cpu=4), OTHERS, quota("lab", guaranteed={"cpu": 3}))
    assert cores_open_to(pool, "shop") == 5
    assert starts(pool, task("owner", cpu=3, group="lab"))


def test_other_work_may_not_split_what_is_kept_over_more_hosts():
    pool = Bench(host("oak", cpu=6), host("elm", cpu=3), OTHERS, quota("lab", guaranteed={"cpu": 4}))
    assert pool.send(task("theirs", cpu=4, group="shop")) == ["theirs waits: HELD_FOR_OTHERS"]


def test_a_guarantee_is_kept_in_pieces_until_a_whole_host_is_free():
    services = [adopt(f"service{n}", on=f"h{n}", cpu=2, group="web") for n in range(2)]
    pool = Bench(many(3, host, "h", cpu=4), OTHERS, quota("lab", guaranteed={"cpu": 4}), services)
    pool.send(update("h2", state="down"))
    assert cores_open_to(pool, "shop") == 0
    pool.send(finish("service0"))
    assert pool.by_host() == {"h1": 3}


def test_a_guarantee_is_kept_under_the_ceiling_of_every_ancestor():
    pool = Bench(host("oak", cpu=99), quota("lab", max={"cpu": 10}), quota("lab/x/ann", guaranteed={"cpu": 4}))
    assert cores_open_to(pool, "lab/y") == 6


def test_no_more_is_kept_under_an_ancestors_ceiling_than_the_owners_own_would_let_in():
    owner = quota("lab/x", guaranteed={"cpu": 8}, max={"cpu": 3})
    pool = Bench(host("oak", cpu=99), quota("lab", max={"cpu": 10}), owner)
    assert cores_open_to(pool, "lab/y") == 7


def test_no_more_cpu_is_kept_beside_gpus_than_the_owners_ceiling_would_let_in():
    pool = Bench(host("oak", cpu=16, gpu=4), OTHERS, quota("lab", guaranteed={"gpu": 2}, max={"cpu": 3}))
    assert cores_open_to(pool, "shop") == 13


def test_no_more_is_kept_for_subgroups_than_their_parents_guarantee():
    subgroups = quota("lab/x", guaranteed={"cpu": 3}), quota("lab/y", guaranteed={"cpu": 3})
    pool = Bench(host("oak", cpu=10), OTHERS, quota("lab", guaranteed={"cpu": 4}), subgroups)
    assert cores_open_to(pool, "shop") == 6


def test_a_host_that_is_full_of_preemptible_work_counts_as_kept():
    pool = Bench(host("oak", cpu=4), host("elm", cpu=4), OTHERS, quota("lab", guaranteed={"cpu": 4}))
    pool.send(adopt("borrower", on="oak", cpu=4, **GUEST))
    assert cores_open_to(pool, "shop") == 4
    assert starts(pool, task("owner", cpu=4, group="lab"))


def test_quota_that_preemptible_work_uses_counts_as_kept():
    pool = Bench(host("oak", cpu=99), quota("lab", max={"cpu": 10}), quota("lab/x", guaranteed={"cpu": 4}))
    pool.send(task("borrower", cpu=4, group="lab/z", preemptible=True))
    assert cores_open_to(pool, "lab/y") == 6
    assert starts(pool, task("owner", cpu=4, group="lab/x"))


def test_preemptible_work_within_its_own_guarantee_does_not_count_as_kept():
    guarantees = quota("guest", guaranteed={"cpu": 4}), quota("lab", guaranteed={"cpu": 4})
    pool = Bench(host("oak", cpu=10), OTHERS, guarantees, task("safe", cpu=4, **GUEST))
    assert cores_open_to(pool, "shop") == 2


def test_a_guarantee_from_a_star_is_kept_only_while_the_group_has_live_work():
    pool = Bench(host("oak", cpu=10), quota("shop"), quota("*", guaranteed={"cpu": 4}), task("live", group="lab"))
    assert cores_open_to(pool, "shop") == 6
    pool.send(cancel("live"))
    assert pool.by_group() == {"shop": 10}


def test_a_new_guarantee_is_met_as_work_that_is_not_preemptible_ends():
    pool = Bench(host("oak", cpu=2), OTHERS, many(4, task, "s", group="shop"))
    owner = task("owner", cpu=2, group="lab")
    assert pool.send(quota("lab", guaranteed={"cpu": 2}), owner) == ["owner waits: INSUFFICIENT_RESOURCES"]
    pool.send(finish("s0"))
    assert pool.running == {"s1": "oak"}
    pool.send(finish("s1"))
    assert pool.running == {"owner": "oak"}


# When work is within a guarantee


def test_work_reclaims_under_the_guarantee_of_an_ancestor():
    pool = Bench(host("oak", cpu=4), OTHERS, quota("lab", guaranteed={"cpu": 4}), task("borrower", cpu=4, **GUEST))
    assert pool.send(task("owner", cpu=4, group="lab/x/ann"))[0] == "borrower leaves oak: RECLAIMED by owner"


def test_a_guarantee_reclaims_nothing_from_the_groups_that_share_it():
    pool = Bench(host("oak", cpu=4), quota("lab", guaranteed={"cpu": 8}))
    pool.send(task("sibling", cpu=4, group="lab/y", preemptible=True))
    assert pool.send(task("a", cpu=2, group="lab/x")) == ["a waits: INSUFFICIENT_RESOURCES"]


def test_a_subgroups_own_guarantee_reclaims_from_its_siblings():
    pool = Bench(host("oak", cpu=4), quota("lab", guaranteed={"cpu": 4}), quota("lab/x", guaranteed={"cpu": 2}))
    pool.send(task("sibling", cpu=4, group="lab/y", preemptible=True))
    assert pool.send(task("owner", cpu=2, group="lab/x"))[0] == "sibling leaves oak: RECLAIMED by owner"


def test_work_within_the_guarantee_of_an_ancestor_is_not_reclaimed():
    pool = Bench(host("oak", cpu=4), quota("guest", guaranteed={"cpu": 4}), quota("lab", guaranteed={"cpu": 4}))
    pool.send(task("safe", cpu=4, group="guest/x", preemptible=True))
    assert pool.send(task("a", cpu=4, group="lab")) == ["a waits: INSUFFICIENT_RESOURCES"]


def test_resources_that_a_guarantee_does_not_list_are_reclaimed_along_with_those_that_it_does():
    pool = Bench(host("oak", cpu=8, memory="8G"), OTHERS, quota("lab", guaranteed={"cpu": 2}))
    pool.send(task("borrower", cpu=1, memory="8G", **GUEST))
    assert starts(pool, task("owner", cpu=2, memory="4G", group="lab"))


def reclaims(*, preemptible=True, cpu=3, memory="1G", guests_guarantee=True):
    """Whether lab, which is guaranteed 2 cores and 2G, evicts a borrower that has the one seat and 7G of 8G."""
    guest = quota("guest", guaranteed={"cpu": 1}) if guests_guarantee else quota("guest")
    lab = quota("lab", guaranteed={"cpu": 2, "memory": "2G"})
    pool = Bench(host("oak", cpu=8, memory="8G", seats=1), guest, lab)
    pool.send(adopt("borrower", on="oak", cpu=2, memory="7G", seats=1, **GUEST))
    return starts(pool, task("a", cpu=cpu, memory=memory, seats=1, group="lab", preemptible=preemptible))


def test_preemptible_work_above_part_of_its_guarantee_does_not_reclaim_an_unlisted_resource_from_another_owner():
    assert not reclaims()


@pytest.mark.parametrize(
    "difference",
    [{"preemptible": False}, {"cpu": 2}, {"memory": "2G"}, {"guests_guarantee": False}],
    ids=["not preemptible", "within all of it", "lacks what it is within", "the victim has no guarantee"],
)
def test_that_exception_needs_every_one_of_its_conditions(difference):
    assert reclaims(**difference)


# Gathering scattered room


def scattered(first, second):
    """Each of two hosts has 2 of its 4 cores free. Guest is within its guarantee, so its work cannot be evicted."""
    guarantees = quota("guest", guaranteed={"cpu": 4}), quota("lab", guaranteed={"cpu": 8})
    pool = Bench(many(2, host, "h", cpu=4), OTHERS, guarantees, policy(strategy="spread"))
    pool.send(first)
    pool.send(second)
    assert pool.by_host() == {"h0": 1, "h1": 1}
    return pool


@pytest.mark.parametrize("group", ["guest", "lab"])
def test_a_task_of_any_group_is_moved_to_gather_room_and_is_assigned_in_the_same_round(group):
    pool = scattered(
        adopt("moves", on="h0", cpu=2, group=group, preemptible=True), adopt("stays", on="h1", cpu=2, group="web")
    )
    assert pool.send(task("owner", cpu=4, group="lab")) == [
        "moves leaves h0: RECLAIMED by owner",
        "owner starts on h0",
        "moves starts on h1",
    ]
    assert pool.last("task.evicted")["round"] == pool.last("task.assigned", "moves")["round"]


def test_work_that_is_not_preemptible_is_not_moved_to_gather_room():
    """Moving `firm` to elm would make room on oak, and nothing else would."""
    guarantees = quota("guest", guaranteed={"cpu": 1}), quota("lab", guaranteed={"cpu": 6})
    pool = Bench(host("oak", cpu=5), host("elm", cpu=2), OTHERS, guarantees)
    pool.send(adopt("firm", on="oak", cpu=2, group="lab"), adopt("safe", on="oak", **GUEST))
    assert pool.send(task("owner", cpu=4, group="lab")) == ["owner waits: INSUFFICIENT_RESOURCES"]


def test_the_tasks_of_a_job_are_not_moved_to_gather_room():
    pool = scattered(adopt("firm", on="h0", cpu=2, group="web"), job("j", part("p", cpu=2), **GUEST))
    assert pool.send(task("owner", cpu=4, group="lab")) == ["owner waits: INSUFFICIENT_RESOURCES"]


def test_room_is_not_gathered_for_work_outside_a_guarantee():
    running = [adopt(f"g{n}", on=f"h{n}", cpu=2, **GUEST) for n in range(2)]
    pool = Bench(many(2, host, "h", cpu=4), OTHERS, quota("lab", guaranteed={"cpu": 1}), running)
    assert pool.send(task("a", cpu=4, group="lab")) == ["a waits: INSUFFICIENT_RESOURCES"]

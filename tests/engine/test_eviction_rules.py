"""The rules of "Preemption" in docs/sharing.md and "Victims" in docs/internals/scheduling.md, one at a time."""

import pytest

from tests.engine.kit import Bench, adopt, finish, host, job, many, part, policy, quota, remove, resize, rule, task

OTHERS = quota("*")
GUEST = {"group": "guest", "preemptible": True}


def evicted(pool):
    return [event["id"] for event in pool.of("task.evicted")]


def test_a_victim_of_another_group_is_reclaimed_and_not_preempted_whatever_its_priority():
    pool = Bench(host("oak"), OTHERS, quota("lab", guaranteed={"cpu": 1}), task("borrower", priority=-1, **GUEST))
    assert pool.send(task("owner", group="lab", priority=1))[0] == "borrower leaves oak: RECLAIMED by owner"


def test_priority_gives_no_right_to_the_work_of_another_group():
    pool = Bench(host("oak", cpu=2), task("ours", preemptible=True), task("theirs", **GUEST))
    assert pool.send(task("boss", cpu=2, priority=5)) == ["boss waits: INSUFFICIENT_RESOURCES"]


# Fair shares


def test_the_wait_for_a_fair_share_begins_again_after_an_eviction():
    pool = Bench(policy(hold_after=100, half_life=0), host("oak", cpu=4), many(4, task, "g", **GUEST))
    pool.send(host("elm"), task("t", group="lab", preemptible=True))
    assert pool.send(remove("elm"), at=500) == ["t leaves elm: HOST_LOST", "t waits: INSUFFICIENT_RESOURCES"]
    assert pool.wait(599) == []
    assert "t starts on oak" in pool.wait(600)


def test_a_group_does_not_give_way_to_one_that_ranks_level_with_it():
    """Each has half of the GPUs and waits for another, so the one core would not change who ranks first."""
    pool = Bench(policy(hold_after=100, half_life=0), host("oak", cpu=4, gpu=2), task("site", cpu=3, group="web"))
    pool.send(many(2, task, "g", gpu=1, group="guest"), many(2, task, "l", gpu=1, group="lab"), task("small", **GUEST))
    pool.send(task("t", group="lab", preemptible=True))
    assert pool.wait(500) == []


@pytest.mark.parametrize(("limit", "victims"), [(600, []), (601, ["g"])])
def test_work_that_its_limit_ends_within_hold_after_is_not_evicted_for_a_fair_share(limit, victims):
    pool = Bench(policy(hold_after=100), host("oak"), task("g", time_limit=limit, **GUEST), quota("*", tier=1))
    pool.send(quota("lab"), task("t", group="lab"), at=400)
    pool.wait(599)
    assert evicted(pool) == victims


def test_a_job_is_spared_whole_if_the_limit_of_its_oldest_task_is_near():
    pool = Bench(policy(hold_after=100), host("oak", cpu=2), job("j", part("w"), time_limit=600, **GUEST))
    pool.send(resize("j", name="w", count=2), at=200)
    pool.send(task("t", group="lab"), at=400)
    pool.wait(599)
    assert evicted(pool) == []


def test_a_guarantee_does_not_wait_for_a_limit_that_is_near():
    pool = Bench(host("oak"), OTHERS, quota("lab", guaranteed={"cpu": 1}), task("g", time_limit=60, **GUEST))
    assert pool.send(task("t", group="lab"))[0] == "g leaves oak: RECLAIMED by t"


# Which victims

# The search for victims is exact on a few hosts, and goes by estimates on many.
ONE_HOST, A_HOST_EACH, MANY_HOSTS = "on one host", "on a host each", "on many hosts"
in_every_layout = pytest.mark.parametrize("layout", [ONE_HOST, A_HOST_EACH, MANY_HOSTS])
in_either_order = pytest.mark.parametrize("order", [1, -1], ids=["older", "younger"])


def candidate(id, group="guest", cpu=2, **fields):
    return task(id, cpu=cpu, group=group, preemptible=True, **fields)


def load(group, cpu):
    """It adds to the group's share, and cannot be evicted."""
    return adopt(f"{group}'s load", on="farm", cpu=cpu, group=group)


def victims(layout, candidates, *opening):
    """Whom a task of lab evicts for 2 cores. The candidates start in their order, and fill all that it may use."""
    pool = Bench(host("farm", cpu=99, taints=["far"]), OTHERS, quota("lab", guaranteed={"cpu": 99}), opening)
    if layout == ONE_HOST:
        pool.send(host("oak", cpu=sum(each["resources"]["cpu"] for each in candidates), zone="a"))
        pool.send([each | {"type": "task.adopt", "host": "oak"} for each in candidates])
    else:
        for number, each in enumerate(candidates):
            for copy in range(6 if layout == MANY_HOSTS else 1):
                on = f"h{number}.{copy}"
                running = each | {"type": "task.adopt", "id": f"{each['id']}.{copy}", "host": on}
                pool.send(host(on, cpu=each["resources"]["cpu"], zone="a"), running)
    pool.send(task("newcomer", cpu=2, group="lab", priority=5, require={"zone": "a"}))
    assert "newcomer" in pool.running
    return [id.split(".")[0] for id in evicted(pool)]


@in_every_layout
@in_either_order
def test_other_groups_work_goes_before_the_newcomers_own(layout, order):
    candidates = [candidate("theirs", cpu=3, priority=9), candidate("ours", "lab", priority=-9)]
    assert victims(layout, candidates[::order]) == ["theirs"]


@in_every_layout
@in_either_order
@pytest.mark.parametrize("group", ["guest", "lab"])
def test_inside_a_group_the_lowest_priority_goes_first_even_if_it_frees_more(layout, order, group):
    candidates = [candidate("low", group, cpu=3), candidate("high", group, priority=1)]
    assert victims(layout, candidates[::order]) == ["low"]


@in_every_layout
@in_either_order
def test_between_groups_what_frees_least_beyond_the_need_goes_whatever_their_priorities_and_shares(layout, order):
    candidates = [candidate("snug", "shop", priority=9), candidate("large", cpu=3)]
    assert victims(layout, candidates[::order], load("guest", 30)) == ["snug"]


def test_two_small_victims_go_before_one_that_frees_far_more_than_is_needed():
    candidates = [candidate("a", cpu=1), candidate("b", cpu=1), candidate("large", cpu=5)]
    assert sorted(victims(ONE_HOST, candidates)) == ["a", "b"]


@in_every_layout
@in_either_order
@pytest.mark.parametrize(
    ("shops_quota", "payer"),
    [({}, "shop"), ({"weight": 9}, "guest"), ({"guaranteed": {"cpu": 25}}, "guest"), ({"tier": -1}, "guest")],
    ids=["by use", "by weight", "beyond a guarantee", "by tier"],
)
def test_of_victims_of_one_size_the_group_that_is_furthest_above_its_share_pays(layout, order, shops_quota, payer):
    candidates = [candidate("shop", "shop"), candidate("guest", "guest")]
    opening = quota("shop", **shops_quota), load("shop", 30), load("guest", 10)
    assert victims(layout, candidates[::order], opening) == [payer]


@in_every_layout
def test_of_like_victims_one_that_has_another_place_goes_though_it_has_run_longer(layout):
    candidates = [candidate("free"), candidate("bound", require={"zone": "a"})]
    assert victims(layout, candidates, host("elm", cpu=2, zone="b")) == ["free"]


def test_the_one_victim_that_has_another_place_is_found_among_a_hundred():
    bound = [adopt(f"bound{n}", on=f"h{n}", require={"zone": "a"}, preemptible=True) for n in range(1, 100)]
    hosts = many(100, host, "h", zone="a"), host("elm", zone="b")
    pool = Bench(hosts, adopt("free", on="h0", preemptible=True), bound)
    pool.send(task("boss", priority=1, require={"zone": "a"}))
    assert evicted(pool) == ["free"]
    assert pool.running["free"] == "elm"


@in_every_layout
def test_the_share_of_a_victims_group_counts_before_whether_it_has_another_place(layout):
    candidates = [candidate("bound", "shop", require={"zone": "a"}), candidate("free")]
    assert victims(layout, candidates, host("elm", cpu=2, zone="b"), load("shop", 30)) == ["bound"]


@in_every_layout
def test_of_like_victims_a_last_attempt_is_spared_though_it_is_younger(layout):
    assert victims(layout, [candidate("old"), candidate("last", max_attempts=1)]) == ["old"]


@in_every_layout
def test_of_like_victims_the_one_that_has_run_longest_is_spared(layout):
    assert victims(layout, [candidate("old"), candidate("young")]) == ["young"]


def evicted_under_a_rule(members_on, *members, beside=()):
    """A rack may have two members of a rule, and has them. Lab/x wants to add one, on a host that has room for it."""
    rules = [rule("diversity", "rack", name="db", max=2)]
    hosts = host("oak", cpu=9, rack="r"), host("elm", cpu=9, rack="r")
    pool = Bench(hosts, quota("lab/x", guaranteed={"cpu": 9}), quota("lab/y", tier=-1), beside)
    for member in members:
        pool.send(member | {"type": "task.adopt", "host": members_on, "rules": rules})
    pool.send(task("newcomer", group="lab/x", priority=5, rules=rules, require={"host": "oak"}))
    assert "newcomer" in pool.running
    return evicted(pool)


@pytest.mark.parametrize("members_on", ["oak", "elm"])
def test_other_groups_work_goes_first_also_where_a_rule_is_in_the_way(members_on):
    members = candidate("theirs", "lab/y", cpu=3), candidate("ours", "lab/x")
    assert evicted_under_a_rule(members_on, *members) == ["theirs"]


@pytest.mark.parametrize("members_on", ["oak", "elm"])
@pytest.mark.parametrize("group", ["lab/x", "lab/y"])
@pytest.mark.parametrize("bystanders", [0, 4])
def test_the_lowest_priority_goes_first_also_where_a_rule_is_in_the_way(members_on, group, bystanders):
    """After the first few, victims are tried several at a time."""
    others = [adopt(f"b{n}", on=members_on, cpu=0.1, group=group, preemptible=True) for n in range(bystanders)]
    members = candidate("low", group, cpu=3), candidate("high", group, priority=1)
    assert evicted_under_a_rule(members_on, *members, beside=others) == ["low"]


def test_under_a_rule_a_lower_priority_on_another_host_goes_before_a_higher_on_the_newcomers():
    member = {"preemptible": True, "rules": [rule("diversity", "rack", name="db", max=2)]}
    running = adopt("low", on="elm", **member), adopt("high", on="oak", priority=1, **member)
    pool = Bench(host("oak", cpu=9, rack="r"), host("elm", cpu=9, rack="r"), running)
    pool.send(task("boss", priority=5, require={"host": "oak"}, **member))
    assert evicted(pool) == ["low"]


@pytest.mark.parametrize("tasks", [2, 12])
def test_a_job_leaves_every_victim_running_that_it_can_do_without(tasks):
    """Each host's small task has the lower priority, and so is thought of first, but the large one must go anyway."""
    small = [adopt(f"small{n}", on=f"h{n}", preemptible=True, priority=-1) for n in range(tasks)]
    large = [adopt(f"large{n}", on=f"h{n}", cpu=5, preemptible=True) for n in range(tasks)]
    pool = Bench(many(tasks, host, "h", cpu=6), small, large)
    pool.send(job("boss", part("p", tasks, cpu=4), priority=1))
    assert set(evicted(pool)) == {f"large{n}" for n in range(tasks)}


def test_work_whose_search_for_victims_runs_out_says_so_and_is_tried_again():
    """Each of the job's ten tasks wants a rack to itself. Evictions can clear only nine, which is hard to prove."""
    hosts = [host(f"h{n}", cpu=4, rack=f"r{n // 2}") for n in range(20)]
    running = [adopt(f"t{n}", on=f"h{n}", cpu=4, preemptible=n >= 2) for n in range(20)]
    parts = [part(f"p{n}", cpu=1 + n / 100, rules=[rule("exclusivity", "rack", name=f"n{n}")]) for n in range(10)]
    pool = Bench(hosts, running)
    assert pool.send(job("j", *parts, priority=1)) == ["j waits: SEARCH_LIMIT"]
    pool.send(finish("t0"), finish("t1"), at=1)
    assert "j is placed" in pool.wait(20)


@pytest.mark.parametrize(("tasks", "reason"), [(6, "INSUFFICIENT_RESOURCES"), (12, "SEARCH_LIMIT")])
def test_a_job_is_told_that_no_victims_would_do_only_if_all_combinations_were_tried(tasks, reason):
    """The job needs four hosts, and the guests' guarantee lets only three go."""
    guarantees = quota("lab", guaranteed={"cpu": 4}), quota("guest", guaranteed={"cpu": tasks - 3})
    pool = Bench(many(tasks, host, "h"), guarantees, [adopt(f"g{n}", on=f"h{n}", **GUEST) for n in range(tasks)])
    assert pool.send(job("j", part("p", 4), group="lab", preemptible=True)) == [f"j waits: {reason}"]

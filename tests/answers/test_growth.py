import pytest

from allotd.analysis.capacity.demand import demand
from allotd.engine.plugins import Plugins
from tests.engine.kit import Bench, finish, host, job, many, part, policy, quota, rule, task, template


def grown(allotd, pool, types, status=0):
    """The report, once its order has been seen to start just the tasks that it says."""
    report = allotd.json("capacity", "--file", allotd.file(pool), "--add", allotd.file(types), status=status)
    counts = {line["type"]: line["count"] for line in report["add"]}
    bench = Bench(pool)
    before = set(bench.running)
    bench.send([type | {"id": f"{type['id']}-{n + 1}"} for type in types for n in range(counts[type["id"]])])
    assert set(bench.running) - before == set(report["placed"])
    return counts, report


def test_the_cheapest_mix_is_chosen(allotd):
    types = [host("small", cpu=4, cost=1.5), host("large", cpu=16, cost=4)]
    counts, report = grown(allotd, [many(18, task, "t", cpu=2)], types)
    assert (counts, report["cost"], len(report["placed"])) == ({"small": 1, "large": 2}, 9.5, 18)


def test_work_past_its_quota_is_left_out(allotd):
    pool = [host("h"), quota("g", max={"cpu": 5}), many(20, task, "t", group="g"), task("stray", group="none")]
    counts, report = grown(allotd, pool, [host("two", cpu=2)])
    assert (counts, len(report["placed"]), len(report["quota_blocked"])) == ({"two": 2}, 4, 16)


def test_rules_devices_and_labels_decide_the_types(allotd):
    replicas = job("db", part("x", 3, rules=[rule("diversity", "rack")]))
    types = [*(host(rack, cpu=8, rack=rack) for rack in "abc"), host("gpu", cpu=1, gpu=1, cost=9)]
    counts, _ = grown(allotd, [[replicas], many(3, task, "share", gpu=0.6)], types)
    assert counts == {"a": 1, "b": 1, "c": 1, "gpu": 3}


@pytest.mark.parametrize(("settings", "needed"), [({"strategy": "spread"}, 3), ({"spares": 2}, 5)])
def test_the_policy_counts(allotd, settings, needed):
    assert grown(allotd, [policy(**settings), many(12, task, "t")], [host("four", cpu=4)])[0] == {"four": needed}


def test_room_is_bought_for_the_guarantees_that_must_stay_free(allotd):
    pool = [quota("idle", guaranteed={"cpu": 8}), quota("g"), task("t", group="g")]
    assert grown(allotd, pool, [host("four", cpu=4)])[0] == {"four": 3}


def test_work_that_no_type_fits_is_named(allotd):
    counts, report = grown(allotd, [task("fits"), task("huge", cpu=99)], [host("two", cpu=2)], status=1)
    assert (counts, report["unplaced"]) == ({"two": 1}, [{"id": "huge", "reason": "NO_HOST_LARGE_ENOUGH"}])


def test_hosts_on_order_are_counted_and_the_pools_own_templates_add_no_more(allotd):
    pool = allotd.file([template("rented", cpu=4, max=1), many(7, task, "t")])
    report = allotd.json("capacity", "--file", pool, "--at", "5", "--add", allotd.file([host("two", cpu=2)]))
    assert (report["add"][0]["count"], len(report["awaiting_hosts"]), len(report["placed"])) == (2, 4, 3)


def test_work_that_no_host_would_let_start_is_not_copied():
    held_back = many(50, task, "t", group="g"), task("later", group="g", after=["t1"]), task("stray", group="none")
    needed = demand(Bench(host("h"), quota("g", max={"cpu": 3}), *held_back).pool, Plugins())
    assert (len(needed.pool.tasks), len(needed.beyond_quota)) == (3, 48)


def test_nothing_is_added_when_nothing_waits(allotd):
    assert grown(allotd, [host("h"), task("t")], [host("two", cpu=2)])[0] == {"two": 0}


@pytest.mark.parametrize(
    ("types", "words"),
    [([], "no host types"), ([finish("t")], ":1: expected a host.set"), ([host("a"), host("a")], ":2: the type 'a'")],
)
def test_a_file_of_anything_but_host_types_is_refused(allotd, types, words):
    assert words in allotd("capacity", "--file", allotd.file(), "--add", allotd.file(types), status=2).stderr

import pytest

from allotd.analysis.capacity.census import Census
from allotd.analysis.capacity.proof import proven_bound
from allotd.analysis.capacity.survival import capacity
from allotd.analysis.progress import quietly
from allotd.engine.constraints import Block
from allotd.engine.plugins import Plugins
from benchmarks.workload import generate
from tests.engine.kit import Bench, adopt, host, job, many, part, policy, quota, rule, task, update


def bounds(*messages, plugins=None):
    survives = capacity(Bench(*messages, plugins=plugins).engine.finder).survives
    return survives.at_least, survives.at_most


def test_a_pool_that_runs_nothing_has_no_failure(allotd):
    report = allotd.json("capacity", "--file", allotd.file(many(3, host, "h"), update("h0", state="down")))
    assert (report["survives"], report["failure"]) == ({"at_least": 2, "at_most": 2}, None)


def test_like_tasks_get_an_exact_answer_on_many_hosts():
    # 1,000 places for 300 tasks, 10 to a host.
    assert bounds(many(100, host, "h", cpu=10), many(300, task, "t")) == (70, 70)


@pytest.mark.parametrize(
    ("rules", "exactly"),
    [
        ([rule("diversity")], 8),  # 12 members need 12 hosts
        ([rule("diversity", "rack", max=4)], 10),  # of 5 racks they need 3, and in each room for 4
    ],
)
def test_like_tasks_with_rules_get_an_exact_answer_on_twenty_unlike_hosts(rules, exactly):
    fleet = [host(f"h{n}", cpu=2, seats=n + 1, rack=f"r{n % 5}") for n in range(20)]
    spread = job("j", part("x", 12, cpu=1, rules=rules), strategy="spread")
    assert bounds(fleet, spread) == (exactly, exactly)


def test_most_of_a_large_mixed_pool_is_proven():
    workload = generate(200)
    at_least, at_most = bounds(workload.hosts, workload.quotas, workload.fill)
    assert at_most >= at_least >= at_most / 2 > 2


def test_tasks_that_share_their_host_are_proven_to_move_together():
    pod = job("pod", part("a", cpu=2, rules=[rule("affinity")]), part("b", cpu=1, rules=[rule("affinity")]))
    census = Census(Bench(many(30, host, "big", cpu=3), many(30, host, "small", cpu=2), pod).engine.finder)
    assert proven_bound(census, 60, quietly) == 29


def test_a_job_that_restarts_whole_needs_room_for_the_tasks_that_cannot_stay():
    def pool(restart):
        bench = Bench(many(2, host, "h"), job("j", part("x", 2), restart=restart))
        bench.send(update("h1", state="cordoned"), host("h2"))
        return capacity(bench.engine.finder).survives.at_most

    assert (pool("task"), pool("job")) == (1, 0)


def test_displaced_tasks_may_use_spares():
    assert bounds(many(3, host, "h"), policy(spares=2), task("t")) == (2, 2)


def test_a_plug_in_that_reads_load_is_asked_and_not_counted_past():
    def half_free(hosts, request):
        yield Block("half", hosts.free("cpu") * 2 <= hosts.capacity("cpu"))

    assert bounds(many(4, host, "h", cpu=4), many(4, task, "t"), plugins=Plugins({"half": half_free})) == (2, 2)


def test_a_named_loss_lists_its_moves(allotd):
    fleet = [host("a1", cpu=4, rack="a"), host("a2", cpu=4, rack="a"), host("b1", cpu=4), host("b2", cpu=2)]
    file = allotd.file(fleet, adopt("x", "a1", cpu=2), adopt("y", "a2", cpu=3))
    report = allotd.json("capacity", "--file", file, "--lose", "rack=a")
    assert (report["lost"], report["failure"]) == (["a1", "a2"], None)
    assert report["moves"] == [
        {"id": "x", "from": "a1", "to": "b2", "alternatives": 2},
        {"id": "y", "from": "a2", "to": "b1", "alternatives": 1},
    ]
    failure = allotd.json("capacity", "--file", file, "--lose", "rack=a, b2", status=1)["failure"]
    tally = {"total": 1, "blocked": {"resource:cpu": 1}, "only": {"resource:cpu": 1}}
    assert failure == {
        "hosts": ["a1", "a2", "b2"],
        "stranded": [{"id": "x", "host": "a1", "hosts": tally}],
        "proven": True,
    }


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("oka", "no host has the id 'oka'; did you mean 'oak'?"),
        ("oak,pine", "no host has the id 'pine'"),
        ("rack=b", "no host has 'b' for the label 'rack'"),
        ("rak=a", "did you mean 'rack'?"),
        ("", "no host has the id ''"),
    ],
)
def test_a_name_that_matches_nothing_is_an_error(allotd, names, words):
    result = allotd("capacity", "--file", allotd.file(host("oak", rack="a")), "--lose", names, status=2)
    assert words in result.stderr and not result.stdout


def test_what_room_alone_would_not_bring_back_is_named(allotd):
    running = adopt("once", "h0", max_attempts=1), adopt("over", "h0", cpu=2, group="g")
    file = allotd.file(many(2, host, "h", cpu=3), quota("default"), quota("g", max={"cpu": 1}), *running)
    report = allotd.json("capacity", "--file", file, "--lose", "h0")
    assert (report["out_of_attempts"], report["over_quota"]) == (["once"], ["g"])


def test_a_device_that_is_charged_twice_is_overcommitted(allotd):
    twice = [adopt(id, "h0", gpu=1, using={"gpus": [0]}) for id in "ab"]
    assert allotd.json("capacity", "--file", allotd.file(many(2, host, "h", gpu=2), twice))["overcommitted"] == ["h0"]


def test_many_like_jobs_with_rules_of_their_own_get_an_exact_answer():
    fleet = [host(f"h{n}", cpu=3 + n % 7, rack=f"r{n % 4}") for n in range(14)]
    jobs = [job(f"j{n}", part("x", 2, rules=[rule("diversity", "rack")]), strategy="spread") for n in range(12)]
    at_least, at_most = bounds(fleet, jobs)
    assert at_least == at_most > 3

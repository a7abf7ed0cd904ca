"""`explain` says the one thing that would help, and doing that lets the work start."""

import random
from collections import Counter

import pytest

from allotd.analysis.explain import explain
from allotd.analysis.obstacles import obstacles
from allotd.analysis.queries import Source, answer
from allotd.answers.questions import AskExplain
from allotd.engine.fit.finder import Finder
from allotd.engine.plugins import Plugins
from allotd.journal.snapshot import digest
from allotd.messages.spelling import Names
from tests.engine.kit import (
    Bench,
    adopt,
    by,
    cancel,
    cancel_job,
    host,
    job,
    part,
    policy,
    quota,
    resize,
    rule,
    task,
    tenant,
    update,
)
from tests.engine.traffic import EVERYTHING, Traffic
from tests.seeds import seeds

RACKS = [host("h1", cpu=8, rack="a"), host("h2", cpu=8, rack="b"), adopt("by1", "h1"), adopt("by2", "h2")]


def asked(bench, id="w"):
    before = digest(bench.pool)
    waiting = explain(Finder(bench.pool, Plugins()), id).waiting
    assert digest(bench.pool) == before
    return waiting, sorted({one.id for obstacle in obstacles(bench.pool, waiting) for one in obstacle.work})


def gang(count, kind=None, level="rack", cpu=1, **fields):
    return job("w", part("n", count, cpu=cpu, rules=[rule(kind, level)] if kind else []), **fields)


LASTING = {
    "a third rack": ([gang(3, "diversity")], "it can use only 2 racks", "add 1 host like h1 in a new rack"),
    "which is down": ([host("h3", rack="c", state="down"), gang(3, "diversity")], "only 2 racks", "bring h3 back"),
    "a quorum": ([gang(3, "quorum")], "quorum rule allows 1 in each rack", "in a new rack"),
    "one rack": ([gang(3, "affinity", cpu=4)], "none takes more than 2 of its 3", "add 1 host like h1 to its rack"),
    "no such level": ([task("w", rules=[rule("diversity", "row")])], "needs the label row", "loosen the rule"),
    "larger than the pool": ([gang(5, cpu=8)], "asks for 40 cpu, and the hosts in service have 16", "add 3 hosts"),
    "in pieces": ([gang(3, cpu=5)], "room for only 2 of its 3 tasks", "add 1 host like h1"),
    "growth": ([gang(1, cpu=6), resize("w", name="n", count=3)], "room for only 2 of its 3", "add 1 host"),
    "spares": ([policy(spares=1), gang(2, cpu=8)], "the 1 spare host", "fewer spares"),
    "pinned, down": ([host("h3", state="down"), task("w", require={"host": "h3"})], "is down", "bring h3 back"),
    "pinned, unknown": ([task("w", require={"host": "h9"})], "no host has the id h9", "correct what it requires"),
    "a taint": ([host("h3", gpu=1, taints=["gpu"]), task("w", gpu=1)], "has the taint gpu", "tolerate gpu"),
    "maintenance": (
        [host("h3", gpu=1), update("h3", state="draining", down_at=7_261), task("w", gpu=1)],
        "goes down before",
        "a time limit of at most 2 h",
    ),
    "too large": ([task("w", cpu=10)], "short of 2 cpu even when empty", "ask for less"),
    "bytes": ([quota("*", max={"memory": "1Gi"}), task("w", memory="2Gi")], "2 GiB memory", "on memory to 2 GiB"),
    "all that it needs are down": (
        [host("h3", gpu=1, state="down"), host("h4", gpu=1, state="down"), job("w", part("n", 2, gpu=1))],
        "is down",
        "bring h3, h4 back",
    ),
    "a gang and maintenance": (
        [update("h2", state="draining", down_at=7_261), gang(2, cpu=8)],
        "room for only 1 of its 2",
        "a time limit of at most 2 h",
    ),
    "growth past a ceiling": (
        [quota("*", max={"cpu": 6}), gang(3), resize("w", name="n", count=9)],
        "at its full size it asks for 9 cpu, and default allows 6",
        "on cpu to 9",
    ),
    "growth past one on a label": (
        [
            quota("*", max={"cpu[rack=a]": 4}),
            job("w", part("n", 2, require={"rack": "a"})),
            resize("w", name="n", count=5),
        ],
        "asks for 5 cpu[rack=a]",
        "on cpu[rack=a] to 5",
    ),
    "exclusivity": (
        [quota("*", max={"cpu": 4}), task("w", rules=[rule("exclusivity")])],
        "all that its exclusivity shuts others out of",
        "on cpu to 8, or have less to itself",
    ),
    "only subgroups": ([quota("users/*"), task("w", group="users")], "none covers", "a subgroup of users"),
    "a label's case": ([task("w", require={"rack": "A"})], "rack=A; did you mean a?", "correct what it requires"),
    "no gpus at all": ([task("w", gpu=1)], "no host has any gpu", "do without it"),
    "another name for gpus": (
        [host("h3", gpu=1), task("w", resources={"nvidia.com/gpu": 1})],
        "no host has any nvidia.com/gpu",
        "ask for gpu instead",
    ),
    "after a dependency": ([task("w", cpu=10, after=["by1"])], "starts after by1; but no matching", "ask for less"),
}


def test_waiting_work_lists_what_it_requires_and_not_what_the_pool_adds_for_a_tenant():
    conditions = {"rack": {"not": ["a", "b"]}, "cuda": {"min": 12, "max": "12.4.1"}, "spot": {"exists": False}}
    work = task("w", require=conditions, ports=2, rules=[rule("diversity", "rack", name="n")], meta={"command": "true"})
    bench = Bench(RACKS, tenant("ml"), by("ml", work))
    found = answer(AskExplain("w"), Source(bench.pool, Plugins(), 0), "ml")
    assert found.work.waiting.requires == [
        *("cuda at least 12", "cuda at most 12.4.1", "rack other than a or b", "no label spot"),
        *("diversity by rack", "2 ports"),
    ]


@pytest.mark.parametrize(("messages", "cause", "remedy"), LASTING.values(), ids=LASTING)
def test_no_work_is_blamed_for_what_its_end_would_not_change(messages, cause, remedy):
    bench = Bench(RACKS)
    for message in messages:
        bench.send(message, at=1)
    waiting, in_the_way = asked(bench)
    assert cause in waiting.message and remedy in waiting.remedy.message
    assert waiting.lasting and not in_the_way and waiting.estimate.start is None


def test_the_closest_host_has_the_labels_and_is_measured_by_its_size():
    bench = Bench(RACKS, host("h3", state="draining"), task("w", require={"host": "h3"}), task("x", require={"a": "b"}))
    assert [close.host for close in asked(bench)[0].closest] == ["h3"] and not asked(bench, "x")[0].closest
    bench = Bench(host("full", cpu=8, memory="8Gi"), host("idle", cpu=4), adopt("t", "full", cpu=8, memory="8Gi"))
    bench.send(task("w", cpu=9, memory="1Gi"))
    waiting, _ = asked(bench)
    assert (waiting.closest[0].host, waiting.closest[0].short) == ("full", {"cpu": 1})
    assert waiting.hosts.only == {"resource:cpu": 1}


def test_only_the_work_that_must_end_is_named():
    bench = Bench(RACKS, host("h3", cpu=2, rack="c"), adopt("fills", "h3", cpu=2), gang(3, "diversity"))
    waiting, in_the_way = asked(bench)
    assert waiting.remedy.work == in_the_way == ["fills"]


def test_room_that_is_kept_or_held_can_be_borrowed_or_used_for_a_while():
    bench = Bench(host("h", cpu=4), quota("*"), quota("owner", guaranteed={"cpu": 4}), task("w"))
    assert asked(bench)[0].remedy.action == "borrow" and "owner" not in bench.last("task.pending")["message"]
    bench = Bench(policy(hold_after=1), host("h", cpu=4), task("old", time_limit=9_000), task("wide", cpu=4, group="g"))
    bench.send(task("w"), at=5_000)
    limit = asked(bench)[0].remedy.time_limit
    assert "again starts on h" in bench.send(task("again", time_limit=limit))


def test_a_group_with_a_quota_and_nearly_the_name_is_suggested(allotd):
    names = Names(["vision", "caf\u00e9", "ml", *(f"team-{n}" for n in range(10_000))])
    for written, expected in {
        "Vision": "vision",
        "visoin": "vision",
        "vison": "vision",
        "ision": "vision",
        "visions": "vision",
        "visio": "vision",
        "fision": "vision",
        "taem-9999": "team-9999",
        "cafe\u0301": "caf\u00e9",
    }.items():
        assert names.near(written) == [expected]
    assert names.near("nl") == names.near("speech") == names.near("ml") == []
    file = allotd.file(host("h"), quota("research/*"), task("w", group="reserch/ml"))
    assert "did you mean research?" in allotd("explain", "w", "--file", file).stdout
    assert "did you mean research?" in allotd("simulate", file).stdout


def test_a_tenant_is_told_only_of_its_own_groups_and_work():
    bench = Bench(host("h"), quota("ml/vision"), quota("mll"), quota("ops"), tenant("ml", group="ml"))
    bench.send(task("theirs", group="ops"))
    bench.send(by("ml", task("typo", group="ml/visoin"), task("bare", group="ml"), task("w", group="ml/vision")))

    def remedy(id):
        return answer(AskExplain(id), Source(bench.pool, Plugins(), 5), "ml").work.waiting.remedy

    assert (remedy("typo").group, remedy("bare").group, remedy("w").work) == ("ml/vision", None, ["(other work)"])
    assert not [event for event in bench.of("task.pending") if "mll" in event["message"]]


def test_what_exclusivity_shuts_others_out_of_is_shown_as_its_use(allotd):
    alone = {"group": "a", "rules": [rule("exclusivity")]}
    hosts = host("h1", cpu=16, gpu=8), host("h2", cpu=16, gpu=8)
    file = allotd.file(hosts, quota("a", max={"gpu": 8}), task("t", **alone), task("w", **alone))
    (obstacle,) = allotd.json("explain", "w", "--file", file)["in_the_way"]
    assert [(one["id"], one["uses"]) for one in obstacle["work"]] == [("t", {"gpu": 8})]
    assert "all that its exclusivity shuts others out of" in allotd("explain", "w", "--file", file).stdout
    assert allotd.json("status", "--file", file)["resources"]["gpu"]["free"] == 8


def drawn(draw):
    hosts = {}
    for n in range(draw.randint(2, 5)):
        state = draw.choice(["ready"] * 5 + ["cordoned"])
        hosts[f"h{n}"] = host(f"h{n}", cpu=draw.choice([2, 4, 6]), rack=draw.choice("abc"), state=state)

    def request():
        kind = draw.choice([None, None, "affinity", "diversity", "quorum", "exclusivity", "balance"])
        rules = [rule(kind, draw.choice(["host", "rack"]), **draw.choice([{}, {"name": "r"}]))] if kind else []
        return {"cpu": draw.choice([1, 1, 2, 3, 5]), "rules": rules, "require": draw.choice([{}] * 5 + [{"rack": "a"}])}

    def work(id):
        group = draw.choice(["a", "a", "b"])
        is_gang = draw.random() < 0.5
        return (
            job(id, part("n", draw.randint(2, 4), **request()), group=group)
            if is_gang
            else task(id, group=group, **request())
        )

    quotas = [quota("a", max=draw.choice([{}, {}, {"cpu": 12}, {"cpu[rack=a]": 5}])), quota("b"), quota("idle")]
    quotas[-1]["guaranteed"] = draw.choice([{}, {}, {"cpu": 2}])
    bench = Bench(policy(hold_after=600, spares=draw.choice([0, 0, 0, 1])), list(hosts.values()), quotas)
    for n in range(6):
        bench.send(work(f"t{n}"))
    bench.send([(cancel_job if id in bench.pool.jobs else cancel)(id) for id in bench.waiting])
    bench.send(submitted := work("w"))
    return bench, hosts, submitted


def follow(remedy, bench, hosts, submitted):
    """The messages that do what it says, if it is exact enough to be done."""
    if remedy.action == "end_work":
        return [(cancel_job if id in bench.pool.jobs else cancel)(id) for id in remedy.work]
    if remedy.action == "borrow":
        ending = cancel_job if "w" in bench.pool.jobs else cancel
        return [ending("w"), submitted | {"id": "w2", "preemptible": True}]
    if remedy.action == "change_hosts":
        more = remedy.lacks.get("cpu", 0)
        return [
            hosts[id] | {"state": "ready", "resources": {"cpu": hosts[id]["resources"]["cpu"] + more}}
            for id in remedy.hosts
        ]
    if remedy.action == "add_hosts" and remedy.count:
        like = hosts[remedy.hosts[0]]
        labels = [{remedy.new_level: f"new{n}"} if remedy.new_level else like["labels"] for n in range(remedy.count)]
        return [like | {"id": f"new{n}", "labels": each} for n, each in enumerate(labels)]
    return []


def test_doing_what_it_says_removes_the_obstacle():
    followed = Counter()
    for seed in seeds(80):
        bench, hosts, submitted = drawn(random.Random(seed))
        if "w" not in bench.waiting:
            continue
        waiting, _ = asked(bench)
        if waiting.lasting:  # the end of all other work does not help
            bench.send([(cancel_job if f"t{n}" in bench.pool.jobs else cancel)(f"t{n}") for n in range(6)])
            assert "w" in bench.waiting, seed
        messages = follow(waiting.remedy, bench, hosts, submitted) if waiting.remedy else []
        if not messages:
            continue
        bench.send(messages)
        followed[waiting.remedy.action] += 1
        if waiting.lasting and "w" in bench.waiting:
            # Quotas and spares may be next, and one host that suits a gang's task need not suit the whole gang.
            then, _ = asked(bench)
            is_for_one_task = waiting.reason.startswith("NO_") and not then.reason.startswith("NO_")
            assert (
                is_for_one_task
                or "QUOTA" in then.reason
                or then.reason == "HELD_FOR_OTHERS"
                or "rule needs" in then.message
            ), seed
        else:
            assert not bench.waiting, seed
    assert followed.total() >= len(seeds(80)) // 4, followed


@pytest.mark.parametrize("seed", seeds(4))
def test_with_every_feature_each_waiting_piece_has_an_answer_and_a_lasting_obstacle_lasts(seed):
    traffic = Traffic(seed, [name for name in EVERYTHING if name != "lulls"], hosts=5)
    bench = Bench()
    bench.send(traffic.opening(), at=0)
    for _ in range(20):
        messages = traffic.next_round(bench.pool)
        bench.send(messages, at=traffic.now)
    answers = {id: asked(bench, id)[0] for id in list(bench.waiting)[:10] if bench.pool.state_of(id) == "waiting"}
    assert all(waiting.estimate for waiting in answers.values())

    lasting = {id for id, waiting in answers.items() if waiting.lasting}
    own_jobs = {id.partition("/")[0] for id in lasting}
    others = {id.partition("/")[0] for id in [*bench.pool.tasks, *bench.pool.jobs]} - own_jobs
    ending = [(cancel_job if id in bench.pool.jobs else cancel)(id) for id in sorted(others)]
    assert not [
        line for line in bench.send(ending, at=traffic.now) if "starts on" in line and line.split()[0] in lasting
    ]

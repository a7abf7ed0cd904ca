import msgspec
import pytest

from allotd.analysis.explain import explain
from allotd.engine.fit.finder import Finder
from allotd.engine.plugins import Plugins
from allotd.engine.rounds import Conditions
from allotd.journal.snapshot import digest, freeze, thaw
from tests.answers.pools import drawn
from tests.engine.kit import (
    Bench,
    adopt,
    batch,
    cancel,
    cancel_job,
    finish,
    host,
    job,
    many,
    part,
    quota,
    resize,
    rule,
    task,
    update,
)


def at(time, *messages):
    return [message | {"at": time} for message in messages]


def story(report):
    return [
        " ".join(str(m[f]) for f in ("time", "id", "what", "host", "reason", "by") if f in m)
        for m in report["timeline"]
    ]


def test_a_waiting_task_has_its_reason_its_place_and_the_closest_hosts(allotd):
    fleet = host("far", cpu=8), host("near", cpu=8), host("tiny", cpu=3.9), host("off", cpu=8, state="cordoned")
    load = adopt("a", "far", cpu=7), adopt("b", "near", cpu=5.5)
    line = task("first", cpu=8), task("t", cpu=4), task("last", cpu=8), job("urgent", part("x", 2, cpu=8), priority=1)
    file = allotd.file(*fleet, *load, *line, task("elsewhere", cpu=8, group="other"))
    assert allotd("explain", "t", "--file", file, "--at", 240).stdout.splitlines() == [
        "t is waiting: INSUFFICIENT_RESOURCES (for 4 min; 3rd in the queue of default)",
        "  asks for 4 cpu; 0 of 4 hosts fit",
        "  there is no room now",
        "  what would help: the end of b, unless work that is ahead in the queue takes the room",
        "  no start can be estimated: it needs room or quota that work with no time limit is using",
        "",
        "  cause          hosts   as the only cause",
        "  resource:cpu       3                   3",
        "  state              1                   1",
        "",
        "  closest: near, short of 1.5 cpu",
        "           far, short of 3 cpu",
        "           off, cordoned",
        "",
        "  host   work in the way   group        uses     for",
        "  near   b                 default   5.5 cpu   4 min",
        "  far    a                 default     7 cpu   4 min",
        "",
        "  0 s   submitted: group default",
        "  0 s   pending: INSUFFICIENT_RESOURCES",
    ]


def test_the_reason_is_true_where_a_change_went_unannounced(allotd):
    file = allotd.file(host("h"), many(1_200, task, "t"), at(1, quota("default", max={"cpu": 1})))
    waiting = allotd.json("explain", "t1100", "--file", file)["waiting"]
    assert (waiting["reason"], waiting["announced"]) == ("QUOTA_EXCEEDED", "INSUFFICIENT_RESOURCES")
    assert (waiting["place"], waiting["line"], waiting["quota"][0]["limit"]) == (1_100, 1_199, 1)
    assert allotd.json("status", "--file", file)["reasons"] == {"QUOTA_EXCEEDED": 1_199}


@pytest.mark.parametrize(
    ("fleet", "fields", "ground"),
    [
        ([host("a", cpu=0.5), host("b")], {}, "only_host"),
        ([host("a"), host("b", rack="x")], {"prefer": {"rack": "x"}}, "preference"),
        ([host("a", state="provisioning"), host("b")], {}, "ready"),
        ([host("a"), host("b", reserved_for="default")], {}, "reserved"),
        ([host("a", cpu=8), host("b", cpu=2)], {}, "score"),
        ([host("a", cost=2), host("b")], {}, "cost"),
        ([host("c"), host("b")], {}, "id"),
    ],
)
def test_why_there_is_judged_on_the_hosts_as_they_were(allotd, fleet, fields, ground):
    later = task("next"), *at(5, host("0", reserved_for="default", rack="x", cost=0.1))
    running = allotd.json("explain", "t", "--file", allotd.file(fleet, task("t", **fields), *later))["running"]
    assert (running["host"], running["why"]["ground"], running["why"]["when"]) == ("b", ground, "assigned")


def test_an_adopted_task_was_not_placed(allotd):
    file = allotd.file(many(2, host, "h"), adopt("t", "h1"))
    assert allotd.json("explain", "t", "--file", file)["running"]["why"]["ground"] == "adopted"


def test_the_timeline_follows_a_task_to_its_end_and_at_stops_it(allotd):
    steps = at(1, task("boss", priority=1)), at(2, finish("boss")), at(3, finish("t")), at(4, finish("t", attempt=2))
    file = allotd.file(host("h"), task("t", preemptible=True, meta="secret"), *steps)
    report = allotd.json("explain", "t", "--file", file)
    assert (report["state"], report["kind"]) == ("ended", "task")
    assert story(report) == [
        "0.0 t submitted",
        "0.0 t assigned h",
        "1.0 t evicted h PREEMPTED boss",
        "1.0 t pending INSUFFICIENT_RESOURCES",
        "2.0 t assigned h",
        "2.0 t postponed",
        "3.0 t rejected STALE_ATTEMPT",
        "4.0 t released h FINISHED",
    ]
    assert allotd.json("explain", "t", "--file", file, "--at", 1.5)["state"] == "waiting"
    assert "secret" not in allotd("explain", "t", "--file", file, "--at", 2, "--json").stdout
    assert "1.0 t evicted PREEMPTED boss" in story(allotd.json("explain", "boss", "--file", file))


def test_a_job_shows_what_runs_and_what_waits(allotd):
    file = allotd.file(many(2, host, "h"), job("j", part("x", 2)), at(1, resize("j", name="x", count=4)))
    report = allotd.json("explain", "j", "--file", file)
    (parts,) = report["parts"]
    assert (parts["running"], parts["waiting"], parts["hosts"]) == (2, 2, {"h0": 1, "h1": 1})
    assert (parts["why"]["when"], report["waiting"]["tasks"]) == ("assigned", 2)
    assert allotd("explain", "j/x/3", "--file", file).stdout.startswith("j/x/3 is waiting with job j: INSUFFICIENT")


@pytest.mark.parametrize(
    ("messages", "what", "words"),
    [
        ([task("t", cpu=2, timeout=5)], "failed", "in time"),
        ([task("t", max_attempts=1), at(1, update("h", state="down"))], "failed", "attempts"),
        ([cancel("t")], "barred", "before it was submitted"),
    ],
)
def test_the_end_of_work_that_never_finished_is_told(allotd, messages, what, words):
    last = allotd.json("explain", "t", "--file", allotd.file(host("h"), messages))["timeline"][-1]
    assert last["what"] == what and words in last["detail"]


def test_an_unknown_id_is_no_and_a_rejected_one_says_why(allotd):
    file = allotd.file(task("t", priority="high"))
    assert "no task or job 'u'" in allotd("explain", "u", "--file", file, status=1).stderr
    assert "rejected: INVALID" in allotd("explain", "t", "--file", file, status=1).stdout


def test_a_recovered_pool_gives_the_announced_reasons_and_is_left_as_it_was():
    explained = 0
    for seed in range(40):
        _, bench = drawn(seed, hosts=(2, 4), tasks=12)
        pool = thaw(freeze(bench.pool))
        before, fences = digest(pool), pool.room.rows[:, 0].tolist()
        for id in [*pool.tasks, *pool.jobs]:
            found = explain(Finder(pool, Plugins()), id)
            assert msgspec.json.encode(found)
            if found.waiting:
                assert found.waiting.reason == bench.waiting[found.waiting.id], seed
                explained += 1
        assert (digest(pool), pool.room.rows[:, 0].tolist()) == (before, fences), seed
    assert explained > 40


def test_asking_between_rounds_changes_no_later_decision():
    for seed in range(20):
        (_, asked), (_, left_alone) = drawn(seed, tasks=12), drawn(seed, tasks=12)
        for id in [*asked.pool.tasks, *asked.pool.jobs]:
            explain(Finder(asked.pool, Plugins()), id)
        later = update("h0", state="down"), many(4, task, "more")
        assert asked.send(*later) == left_alone.send(*later), seed


def test_work_that_the_worker_has_not_come_to_is_not_said_to_lack_room():
    bench = Bench(task("t"))
    bench.engine.run_round([batch(host("h"))], 1, Conditions(place=False))
    waiting = explain(bench.engine.finder, "t").waiting
    assert (waiting.reason, waiting.fitting) == ("SEARCH_LIMIT", 1) and "not come to it" in waiting.message


def test_a_hold_is_shown(allotd):
    file = allotd.file(host("h", cpu=9), quota("default", max={"cpu": 2}), task("small"), task("t", cpu=2))
    printed = allotd("explain", "t", "--file", file, "--at", 700).stdout
    assert "held for it as room frees up: the quota of default" in printed
    assert "600 s   held: the quota of default" in printed


def in_the_way(allotd, id, *words):
    found = allotd.json("explain", id, *words)["in_the_way"]
    return {one.get("host") or one["group"]: [work["id"] for work in one["work"]] for one in found}


def test_the_work_that_holds_a_quota_is_named_also_at_a_past_time(allotd):
    file = allotd.file(
        [host("h", cpu=16, gpu=8), quota("*"), quota("ml", max={"gpu": 4})],
        [task("small", gpu=1, group="ml/a"), job("big", part("w", 3, gpu=1), group="ml/b", duration=100)],
        [task("no-gpu", group="ml"), task("theirs", gpu=1, group="mlops"), task("waits", gpu=2, group="ml", at=1)],
    )
    assert in_the_way(allotd, "waits", "--file", file, "--at", 50) == {"ml": ["big", "small"]}
    assert "big (3 tasks)" in allotd("explain", "waits", "--file", file, "--at", 50).stdout
    assert in_the_way(allotd, "waits", "--file", file) == {}


def test_the_work_that_fills_the_closest_hosts_is_named(allotd):
    apart = [rule("diversity", name="db")]
    file = allotd.file(
        [host("oak", cpu=8, gpu=2), task("trains", gpu=2), task("idle", cpu=1), task("db-1", rules=apart)],
        [task("needs-gpu", gpu=1, at=1), task("db-2", rules=apart), task("too-big", gpu=4)],
    )
    assert in_the_way(allotd, "needs-gpu", "--file", file) == {"oak": ["trains"]}
    assert in_the_way(allotd, "db-2", "--file", file) == {"oak": ["db-1"]}
    assert in_the_way(allotd, "too-big", "--file", file) == {}


def test_ended_work_says_how_it_ended(allotd):
    file = allotd.file(
        [host("h", cpu=8), task("done", duration=5), task("crashes"), task("hangs", time_limit=60)],
        [task("next", after=["crashes"]), task("late", cpu=9, timeout=3), job("dropped", part("w", 2))],
        [finish("crashes", failed=True, at=10), cancel_job("dropped"), cancel("never")],
    )
    said = [
        "done finished 9 min ago",
        "crashes failed 9 min ago: FAILED: an attempt failed, and none is left",
        "hangs failed 9 min ago: TIME_LIMIT: it ran until its time limit",
        "next failed 9 min ago: DEPENDENCY_FAILED: work that it had to run after did not finish",
        "late failed 9 min ago: NO_HOST_LARGE_ENOUGH: it was not placed in time",
        "dropped was cancelled 9 min ago",
        "dropped/w/1 was cancelled 9 min ago",
        "never was barred 9 min ago: it was cancelled before it was submitted",
    ]
    assert [
        allotd("explain", line.split()[0], "--file", file, "--at", 600).stdout.split("\n")[0] for line in said
    ] == said
    assert allotd("explain", "hangs", "--file", file, "--at", 600, "--no-timeline").stdout == "hangs failed\n"

import asyncio
import csv
import io

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from allotd.analysis.ended import EndedSearch
from allotd.answers.ended import Wanted
from allotd.cli.common.submissions import read_submissions
from allotd.journal.snapshot import freeze, thaw
from allotd.messages.events import TaskAssigned, TaskReleased
from tests.engine.kit import Bench, by, cancel, crash, finish, host, job, part, task, tenant, update

USED = {"cpu_seconds": 1.5, "peak_memory": 2**20, "directory": "/work/a"}
DAY = [
    host("oak", cpu=8),
    [task("old"), task("dropped"), task("runs"), task("good", duration=150), task("slow", time_limit=160)],
    task("bad", retries=1, group="ml/vision", meta={"command": ["python", "a b.py"]}),
    task("huge", cpu=99, timeout=120),
    crash("old", at=10),
    crash("bad", result={"exit": 1}, at=20),
    {"type": "task.stopped", "id": "slow", "used": USED, "at": 175},
    crash("bad", attempt=2, result={"exit": 3}, used=USED, at=200),
    cancel("dropped"),
]


def listed(allotd, messages, *flags):
    return {work["id"]: work for work in allotd.json("list", "--file", allotd.file(messages), *flags)["work"]}


def test_each_filter(allotd):
    def ids(*flags):
        return list(listed(allotd, DAY, *flags))

    assert ids("--state", "ended") == ["old", "huge", "good", "slow", "bad", "dropped"]
    assert ids("--state", "failed", "--since", 130) == ["slow", "bad"]
    assert (ids("--state", "finished"), ids("--state", "cancelled")) == (["good"], ["dropped"])
    assert ids("--state", "ended", "--at", 100) == ["old"]
    assert ids("--reason", "time_limit") == ["slow"]
    assert ids("--since", 0, "--group", "ml") == ids("--since", 0, "--find", "B.PY") == ["bad"]
    assert ids("--state", "failed", "--host", "oak") == ["old", "slow", "bad"]
    assert "is for work that has ended" in allotd("list", "--file", "-", "--csv", "--state", "running", status=2).stderr


def test_an_entry_has_what_was_asked_for_and_used_also_from_before_the_period(allotd):
    work = listed(allotd, DAY, "--since", 100)
    bad, huge = work["bad"], work["huge"]
    assert (bad["started"], bad["ended"], bad["reason"], bad["result"], bad["exit"]) == (
        0,
        200,
        "FAILED",
        {"exit": 3},
        3,
    )
    assert (bad["resources"], bad["used"], bad["cause"]) == ({"cpu": 1}, USED, "it exited with status 3")
    assert [(each["attempt"], each["started"], each["ended"]) for each in bad["attempts"]] == [(1, 0, 20), (2, 21, 200)]
    assert (huge["queued"], huge["started"], huge["resources"], huge["attempts"]) == (0, None, {"cpu": 99}, [])
    assert work["slow"]["used"] == USED  # it was told after the grace, when the task had ended


def test_a_failed_gang_is_listed_with_its_tasks(allotd):
    messages = [
        [job("gang", part("w", 3), restart="job", group="ml"), job("never", part("w", cpu=99), timeout=9)],
        [host("oak", cpu=8, at=5), job("fine", part("w"), group="web")],
        [finish("gang/w/2", at=6), crash("gang/w/1", result={"exit": 7}, at=7), finish("fine/w/0", at=10)],
    ]
    work = listed(allotd, messages, "--state", "failed")
    assert sorted(work) == ["gang", "gang/w/0", "gang/w/1", "never"]
    assert [work[id]["exit"] for id in ("gang", "gang/w/0", "gang/w/1")] == [7, None, 7]
    assert (work["gang"]["kind"], work["gang"]["queued"], work["gang"]["started"]) == ("job", 0, 5)
    assert work["gang/w/0"]["attempts"][0]["reason"] == "JOB_RESTART"
    assert list(listed(allotd, messages, "--state", "finished", "--group", "web")) == ["fine/w/0", "fine"]


def test_the_csv_has_a_row_for_each_attempt_and_no_formulas(allotd):
    file = allotd.file(DAY, task("=1+1"), crash("=1+1", result={"error": "@cmd\n\x1b"}, at=300))
    rows = list(csv.DictReader(io.StringIO(allotd("list", "--file", file, "--state", "failed", "--csv").stdout)))
    assert [(row["id"], row["attempt"], row["last"], row["exit"]) for row in rows[-3:]] == [
        ("bad", "1", "false", "1"),
        ("bad", "2", "true", "3"),
        ("'=1+1", "1", "true", ""),
    ]
    assert (rows[-2]["peak_memory"], rows[-2]["asked_cpu"], rows[-2]["command"]) == ("1048576", "1", "python 'a b.py'")
    assert rows[-1]["cause"].startswith("'@cmd") and rows[-1]["cause"].isprintable()


def test_a_tenant_sees_only_its_own(allotd):
    messages = [host("oak", cpu=8), tenant("ml"), tenant("web"), by("ml", task("a")), by("web", task("b")), task("c")]
    messages += [
        cancel("ml:a", at=5),
        cancel("web:b"),
        cancel("c"),
        {"type": "task.stopped", "id": "ml:a", "used": USED},
    ]
    assert [(id, w["used"]) for id, w in listed(allotd, messages, "--since", 0, "--tenant", "ml").items()] == [
        ("a", USED)
    ]
    assert listed(allotd, messages, "--since", 0)["web:b"]["tenant"] == "web"


def test_a_search_goes_back_only_to_the_first_attempt_of_what_it_found():
    search = EndedSearch(Wanted(since=10))
    search.add([TaskReleased(4, 4, 20, "a", "FINISHED", "oak"), TaskReleased(3, 3, 5, "b", "FINISHED", "oak")])
    assert not search.is_done
    search.add([TaskAssigned(2, 2, 4, "a", "default", "oak", 1, {})])
    assert search.is_done


def test_explain_gives_the_outcome_and_promises_no_retry_that_will_not_come(allotd):
    file = allotd.file(DAY)
    told = allotd("explain", "bad", "--file", file).stdout
    assert told.splitlines()[2:8] == [
        "  command:       python 'a b.py'",
        "  exit status:   3",
        "  ran for:       2 min on oak",
        "  asked for:     1 cpu",
        "  used:          1.5 s of cpu time, and at most 1 MiB of memory",
        "  directory:     /work/a",
    ]
    assert [line.partition("FAILED: ")[2] for line in told.splitlines() if "evicted" in line] == [
        "it exited with status 1; it is tried again after 1 s",
        "it exited with status 3",
    ]
    assert allotd.json("explain", "bad", "--file", file, "--at", 5)["command"] == ["python", "a b.py"]


def test_a_pool_keeps_its_latest_failures_and_evictions_in_its_snapshots():
    pool = Bench(host("oak", cpu=4), task("bad"), task("lost"), task("late", cpu=9, timeout=5))
    pool.send(crash("bad", result={"exit": 3, "error": "no"}), at=1)
    pool.send(update("oak", state="down"), at=10)
    recent = thaw(freeze(pool.pool)).recent
    assert [(each.id, each.attempt, each.exit, each.cause, each.is_final) for each in recent.failures.kept] == [
        ("bad", 1, 3, "no", True),
        ("late", None, None, None, True),
    ]
    assert [(each.id, each.host, each.reason) for each in recent.evictions.kept] == [("lost", "oak", "HOST_LOST")]


def test_a_live_pool_answers_with_no_worker_and_says_when_events_are_gone(allotd, allotd_pool):
    pool = allotd_pool
    pool.send(host("oak", cpu=4, rack="r1"), task("bad", priority=3), task("good"))
    pool.wait_for("task.assigned", id="bad")
    pool.wait_for("task.assigned", id="good")
    pool.send(crash("bad", result={"exit": 3}, used=USED))
    failed = pool.wait_for("task.failed", id="bad")
    pool.send(task("bad", priority=4), finish("good"))
    pool.wait_for("message.rejected", id="bad")
    pool.wait_for("task.released", id="good")
    assert allotd.json("explain", "bad", *pool.flags)["outcome"]["used"] == USED
    pool.workers[0].stop()

    def ids(*flags):
        listing = allotd.json("list", "--state", "ended", *flags, *pool.flags)
        return [work["id"] for work in listing["work"]], listing["complete"]

    assert (ids(), ids("--at", failed["time"])) == ((["bad", "good"], True), (["bad"], True))
    assert asyncio.run(read_submissions(pool.connection, "bad"))["bad"]["priority"] == 3
    assert [row["value"] for row in allotd.json("usage", "--by", "rack", *pool.flags)["groups"]] == ["r1"]
    asyncio.run(delete_events(pool.connection, before=failed["seq"]))
    assert ids()[1] is False


async def delete_events(connection, before):
    admin = AIOKafkaAdminClient(bootstrap_servers=connection.brokers)
    await admin.start()
    try:
        await admin.delete_records({TopicPartition(connection.topic("events"), 0): RecordsToDelete(before)})
    finally:
        await admin.close()

"""`send`, `cancel`, `drain` and `tail`, on a real broker."""

import json
import subprocess
import sys
import threading
import time

import pytest
from confluent_kafka.admin import AdminClient

from tests.engine.kit import cancel, crash, finish, heartbeat, host, job, many, part, quota, stopped, task, update


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("allotd.cli.change.delivery.SILENCE_SECONDS", 0.5)
    monkeypatch.setattr("allotd.cli.change.delivery.STARTUP_SECONDS", 0.3)


def live(allotd, pool):
    return {work["id"]: work.get("host") for work in allotd.json("list", *pool.flags)["work"]}


def test_send_and_cancel_report_what_the_worker_did_and_tail_picks_it_out(allotd, allotd_pool, request):
    pool, flags = allotd_pool, allotd_pool.flags
    opening = [quota("*"), host("oak", cpu=4), task("a", group="ml"), job("j", part("w", 3), group="ml/vision")]
    opening += [many(3, task, "w", group="ml/vision"), task("theirs", group="mlops", cpu=9)]
    assert "sent 8 messages" in allotd("send", allotd.file(opening), *flags).stderr
    assert len(live(allotd, pool)) == 8

    file = allotd.file(cancel("w0"), "# again", task("w0"), update("elm", state="down"), task("fine", cpu=9))
    _, again, unknown, total = allotd("send", file, *flags, status=1).stderr.splitlines()
    assert again.startswith(f"{file}:3: DUPLICATE_ID") and unknown.startswith(f"{file}:4: UNKNOWN_ID")
    assert total == "the worker rejected 2 of 4 messages"

    named = allotd("cancel", "fine", "typo", "w0", *flags, status=1)
    assert named.stdout == "fine\n" and "no task or job 'typo'" in named.stderr and "w0 had already" in named.stderr
    allotd("send", allotd.file(task("typo", cpu=9)), *flags)  # the slip has not barred the id

    before = live(allotd, pool)
    assert allotd("cancel", "--group", "ml", "--waiting", "--dry-run", *flags).stdout.split() == ["w2", "w1"]
    assert live(allotd, pool) == before
    assert "cancelled 3 tasks and 1 job" in allotd("cancel", "--group", "ml", *flags).stderr
    assert live(allotd, pool).keys() == {"theirs", "typo"}

    def tail(*filters):
        events = map(json.loads, allotd("tail", "--no-follow", *filters, *flags).stdout.splitlines())
        return [(event["type"], event["id"]) for event in events]

    assert {id for _, id in tail("--id", "j", "--id", "a")} == {"a", "j", "j/w/0", "j/w/1", "j/w/2"}
    assert tail("--id", "j", "--type", "job") == [("job.assigned", "j"), ("job.released", "j")]
    assert tail("--group", "ml", "--type", "task.assigned") == tail("--id", "oak", "--type", "task.assigned")
    assert tail("--group", "ml/vision")[-1] == ("job.released", "j")
    assert tail("--group", "mlops") == [("task.pending", "theirs")]

    pool.workers[0].stop()
    request.getfixturevalue("impatient")
    assert "no worker leads" in allotd("send", allotd.file(task("later")), *flags, status=3).stderr
    assert "leaves out 1 unread message" in allotd("list", *flags).stderr
    assert "takes effect once a worker runs" in allotd("cancel", "theirs", *flags, status=2).stderr
    assert "nothing was cancelled" in allotd("cancel", "later", *flags, status=2).stderr


def test_drain_says_what_stays_waits_and_is_undone(allotd, allotd_pool):
    pool, flags = allotd_pool, allotd_pool.flags
    hosts = [host("a1", cpu=2, rack="a"), host("a2", rack="a", state="down")]
    allotd("send", allotd.file(hosts, task("moves", grace=600), task("stays", max_attempts=1)), *flags)
    allotd("send", allotd.file(host("b1", cpu=2, rack="b")), *flags)
    assert "did you mean" in allotd("drain", "a1", "rak=a", *flags, status=1).stderr
    assert allotd.json("status", *flags)["hosts"]["states"]["draining"] == 0

    report = allotd("drain", "rack=a", *flags).stdout
    assert "a1 is draining, and still runs 2 tasks (1 stopping)" in report and "told to stop" in report
    assert "a2 is down" in report and "last attempt" in report
    assert live(allotd, pool) == {"moves": "b1", "stays": "a1"}

    finishing = threading.Timer(1, pool.send, [finish("stays"), stopped("moves")])
    finishing.start()
    assert "empty" in allotd("drain", "a1", "--wait", *flags).stdout
    assert live(allotd, pool) == {"moves": "b1"}
    finishing.join()

    assert allotd("drain", "--undo", "a1", "b1", *flags).stdout == "a1 was draining, and is ready now\nb1 stays ready\n"
    assert allotd.json("status", *flags)["hosts"]["states"]["ready"] == 2


def test_a_host_is_not_empty_until_what_was_stopped_has_gone_or_its_grace_is_over(allotd, allotd_pool):
    pool, flags = allotd_pool, allotd_pool.flags
    pool.send(host("a"), host("b"))
    pool.settle()
    pool.send(task("saves", grace=600, require={"host": "a"}), task("unheard", grace=2, require={"host": "b"}))
    pool.settle()

    pool.send(cancel("unheard"))
    told = pool.wait_for("task.released", id="unheard")["time"]
    assert "empty" in allotd("drain", "b", "--wait", *flags).stdout
    assert time.time() >= told + 2

    pool.send(cancel("saves"))
    pool.settle()
    assert "empty" not in allotd("drain", "a", *flags).stdout
    pool.send(stopped("saves"))
    pool.settle()
    assert allotd("drain", "a", *flags).stdout == "a is draining and empty\n"


def test_undo_ends_a_probation_for_failing_work_and_says_what_it_cannot_end(allotd, allotd_pool):
    pool, flags = allotd_pool, allotd_pool.flags
    pool.send(host("sick"), host("full"), heartbeat("full", fault="no space left"))
    pool.settle()
    for id in "abcd":
        pool.send(task(id))
        pool.wait_for("task.assigned", id=id)
        pool.send(crash(id, host_fault=True))
        pool.settle()
        pool.send(cancel(id))
    assert list(allotd.json("status", *flags)["probation"]) == ["sick"]
    assert allotd("drain", "--undo", "sick", "full", *flags).stdout.splitlines() == [
        "full stays ready, but it is unable to run tasks: no space left",
        "sick was on probation, and is ready now",
    ]
    assert allotd.json("status", *flags)["probation"] == {}


def test_a_large_drain_lists_every_host_and_explains_the_first(allotd, allotd_pool):
    hosts = [host(f"a{n:02}", cpu=1, rack="a") for n in range(43)]
    allotd("send", allotd.file(hosts, [task(f"t{n}", cpu=1) for n in range(43)]), *allotd_pool.flags)
    report = allotd("drain", "rack=a", *allotd_pool.flags).stdout
    assert report.count("it has nowhere to go") == 40
    assert report.count("still runs 1 task") == 43 and "Only the first 40" in report


def test_a_misspelt_pool_is_not_made(allotd, allotd_idle_pool, impatient):
    pool = allotd_idle_pool
    for words in (["send", allotd.file(task("a"))], ["cancel", "a"], ["drain", "oak"]):
        assert f"there is no pool '{pool.name}'" in allotd(*words, *pool.flags, status=2).stderr
    topics = AdminClient({"bootstrap.servers": pool.brokers}).list_topics(timeout=30).topics
    assert not [name for name in topics if pool.name in name]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["cancel"], "either the ids"),
        (["cancel", "a", "--group", "ml"], "either the ids"),
        (["cancel", "--group", ""], "is not a group"),
        (["drain", "oak", "--down-at", "2h ago"], "has passed"),
        (["drain", "oak", "--down-at", "2h"], "in 2h"),
        (["tail", "--type", "task.assign"], "task.assigned"),
    ],
)
def test_slips_are_refused_before_any_broker_is_asked(allotd, words, complaint):
    assert complaint in allotd(*words, "--brokers", "127.0.0.1:1", status=2).stderr


def test_send_routes_tenants_lines_and_no_change_loads_the_engine(allotd, allotd_pool):
    pool = allotd_pool
    opening = [host("oak"), {"type": "tenant.set", "id": "ml"}, task("t", tenant="ml"), task("t")]
    file = allotd.file(opening, task("thief", group="web", tenant="ml"))
    assert f"{file}:5: FORBIDDEN" in allotd("send", file, *pool.flags, status=1).stderr
    assert live(allotd, pool).keys() == {"ml:t", "t"}

    program = "import sys; from allotd.cli.main import main; main(standalone_mode=False); print(sorted(sys.modules))"
    for words in (["send", allotd.file(task("u"))], ["cancel", "ml:t"], ["drain", "oak"]):
        loaded = subprocess.check_output([sys.executable, "-c", program, *words, *pool.flags], text=True)
        assert "'allotd.client.asking'" in loaded and "'numpy'" not in loaded
    pool.wait_for("task.released", id="ml:t")

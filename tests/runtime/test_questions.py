"""The limits on what questions may cost a worker."""

import asyncio
import json
import os
import signal
import time
from pathlib import Path

import psutil
import pytest

from allotd.answers import wire
from allotd.answers.questions import RefusedError
from allotd.engine.plugins import Plugins
from allotd.runtime.questions import copies, inbox
from allotd.runtime.questions.copies import Copies
from allotd.runtime.questions.inbox import Inbox, Lane
from allotd.runtime.questions.replying import explains_no_live_work, packed_answer
from allotd.runtime.status import Status
from tests.engine.kit import Bench, cancel, host, many, task


@pytest.fixture
def status(monkeypatch):
    monkeypatch.setattr(copies, "_CHECK_SECONDS", 0.01)
    bench = Bench(host("h"), many(3, task, "t"))
    return Status(role="leader", pool=bench.pool, engine=bench.engine)


def for_ever(_pool):
    while True:
        pass


def greedy(_pool):
    kept = b"x" * (psutil.Process(os.getppid()).memory_info().rss * 2 // 3)
    for_ever(kept)


def killed(_pool):
    os.kill(os.getpid(), signal.SIGKILL)


def deaf(_pool):
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    time.sleep(60)


async def test_a_plan_changes_only_the_copy(status):
    question = {"ask": "plan", "file": "f", "messages": [[1, json.dumps(host("new", cpu=2))]]}
    body = json.dumps(question).encode()
    packed = await Copies(status).run(lambda pool: packed_answer(status, Plugins(), None, body, None, pool))
    work = json.loads(wire.joined(wire.cut(packed, "")))["found"]["work"]
    assert [(fate["id"], fate["host"]) for fate in work] == [("t1", "new"), ("t2", "new")]
    assert list(status.pool.waiting) == ["t1", "t2"]


def test_only_live_work_and_arrays_need_a_copy_to_be_explained():
    bench = Bench(host("h"), task("live"), task("old"), task("all/0", array={"size": 1}))
    bench.send(cancel("old"), cancel("all"))
    questions = {id: json.dumps({"ask": "explain", "id": id}).encode() for id in ("live", "old", "all", "mistyped")}
    assert [id for id, body in questions.items() if explains_no_live_work(None, body, bench.pool)] == [
        "old",
        "mistyped",
    ]


def test_a_list_that_is_cut_short_says_so(status, monkeypatch):
    monkeypatch.setattr(wire, "MOST_ROWS", 2)
    packed = packed_answer(status, Plugins(), None, b'{"ask":"list","most":9}', None, status.pool)
    found = json.loads(wire.joined(wire.cut(packed, "")))["found"]
    assert (len(found["work"]), found["more"]) == (2, True)


@pytest.mark.parametrize(
    ("work", "seconds", "words"),
    [
        (for_ever, 0.05, "takes longer"),
        (deaf, 0.05, "takes longer"),
        (greedy, 30, "MiB of memory"),
        (killed, 30, "failed to answer"),
        (lambda pool: pool.tasks["secret"], 30, "^the worker failed to answer; its log says why$"),
    ],
)
async def test_a_copy_that_goes_wrong_gives_an_error_and_is_gone(status, monkeypatch, work, seconds, words):
    monkeypatch.setattr(copies, "_SHORT_SECONDS", seconds)
    monkeypatch.setattr(copies, "_LONG_SECONDS", seconds)
    monkeypatch.setattr(copies, "_LEAST_BYTES", 0)
    before = set(psutil.Process().children())
    with pytest.raises(RefusedError, match=words):
        await Copies(status).run(work)
    async with asyncio.timeout(30):
        while set(psutil.Process().children()) - before:
            await asyncio.sleep(0.01)


async def test_a_lack_of_memory_kills_the_copy_before_the_worker(status):
    score = Path("/proc/self/oom_score_adj")
    before = score.read_bytes()
    assert int(await Copies(status).run(lambda _: score.read_bytes())) == 1_000
    assert score.read_bytes() == before


async def test_quick_work_does_not_wait_for_long_work(status, monkeypatch):
    monkeypatch.setattr(copies, "_SHORT_SECONDS", 0.2)
    running = Copies(status)
    hopeless = [asyncio.create_task(running.run(for_ever)) for _ in range(2)]
    await asyncio.sleep(0)
    assert await running.run(lambda _: b"quick") == b"quick"
    assert not any(each.done() for each in hopeless)
    for each in hopeless:
        each.cancel()
    await asyncio.wait(hopeless)


async def test_no_copy_is_made_of_a_round_that_may_yet_be_lost(status):
    status.committed = False
    asking = asyncio.create_task(Copies(status).run(lambda _: str(status.committed).encode()))
    await asyncio.sleep(0.1)
    status.committed = True
    assert await asking == b"True"


def question(id, ask="list", padding=""):
    return json.dumps({"type": "question", "id": id, "body": {"ask": ask, "find": padding}}).encode()


def test_a_flood_of_questions_displaces_only_its_senders_own():
    waiting = Inbox()
    assert waiting.add("calm", question("calm"), 0) == Lane("calm", "long")
    assert waiting.add("flood", question("quick", "reading"), 0) == Lane("flood", "quick")
    assert waiting.add("lost", question("where", "whereabouts"), 0) == Lane("lost", "whereabouts")
    for number in range(300):
        waiting.add("flood", question(f"q{number}"), 0)
        waiting.add("flood", question(f"q{number}"), 0)  # as when it is asked again
        waiting.add("wordy", question(f"q{number}", padding="x" * 100_000), 0)
    kept = waiting.unanswered()
    assert [each.id for each in kept["calm"]] == ["calm"]
    assert [each.id for each in kept["flood"]] == [
        "quick",
        *(f"q{n}" for n in range(300 - inbox._MOST_WAITING, 300)),
    ]
    assert 0 < sum(len(each.body) for each in kept["wordy"]) <= inbox._QUEUE_BYTES


@pytest.mark.parametrize(
    "body",
    [
        "7",
        "null",
        '{"ask":"list","most":0}',
        '{"ask":"usage","start":1e300}',
        '{"ask":"ids","ids":"\\ud800"}',
        "[" * 9_999,
    ],
)
def test_a_malformed_question_is_refused(status, body):
    waiting = Inbox()
    lane = waiting.add("ml", b'{"type":"question","id":"q","body":%s}' % body.encode(), 0)
    with pytest.raises(RefusedError, match="cannot read the question"):
        packed_answer(status, Plugins(), None, waiting.take(lane).body, None, status.pool)

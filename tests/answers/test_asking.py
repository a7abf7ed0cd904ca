"""Questions that go through Kafka to a running worker."""

import asyncio
import json
import subprocess
import sys

import pytest
from aiokafka import AIOKafkaProducer

from allotd.answers import wire
from allotd.answers.listing import Known
from allotd.answers.questions import AskExplain, AskIds, AskList, AskStatus, Question, RefusedError
from allotd.client.asking import Asker, NoAnswerError
from allotd.client.reader import TopicReader
from tests.engine.kit import finish, host, task

# Fails if the command has loaded what it takes to rebuild a pool.
LIGHTLY = """
import sys
from allotd.cli.main import main
main(standalone_mode=False)
assert not {"numpy", "numba"} & sys.modules.keys()
"""


def lightly(*words):
    done = subprocess.run([sys.executable, "-c", LIGHTLY, *words, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def ask(asked, question, **options):
    async def once():
        async with Asker(asked.connection) as asker:
            return (await asker.ask(question, **options)).found

    return asyncio.run(once())


def test_operators_and_tenants_get_their_answers_from_the_worker(allotd, allotd_pool):
    pool = allotd_pool
    ml, web = pool.add_tenant("ml"), pool.add_tenant("web", group="hidden")
    pool.send(host("h", cpu=4, lease=3_600))
    web.send(task("hidden-site", cpu=3))
    web.wait_for("task.assigned")
    ml.send(task("done"))
    ml.wait_for("task.assigned")
    ml.send(finish("done"), task("big", cpu=4))  # not waited for: a question is read after what was sent before it

    file = allotd.file(task("next"))
    commands = (["list"], ["status"], ["explain", "big"], ["explain", "done"], ["usage"], ["plan", file])
    listed, status, big, done, usage, plan = answers = [lightly(*words, *ml.flags) for words in commands]
    assert "hidden" not in json.dumps(answers) and "ml:" not in json.dumps(answers)
    assert [work["id"] for work in listed["work"]] == ["big"]
    assert (status["running"], status["waiting"], status["resources"]["cpu"]["used"]) == (0, 1, 3)
    assert [(one["id"], one["uses"]) for one in big["in_the_way"][0]["work"]] == [("(other work)", {"cpu": 3})]
    assert [moment["what"] for moment in done["timeline"]] == ["assigned", "released"]
    assert done["ended"]["outcome"] == "FINISHED" and done["ended"]["time"]
    assert [row["group"] for row in usage["groups"]] == ["ml"]
    assert plan["work"] == [{"id": "next", "state": "running", "host": "h"}]
    known = ask(ml, AskIds(["big", "done", "next", "hidden-site"]))
    assert known == {"big": Known(False, "task"), "done": Known(True, outcome="FINISHED")}

    listed, status = (lightly(word, *pool.flags) for word in ("list", "status"))
    assert [(work["id"], work["tenant"]) for work in listed["work"]] == [("web:hidden-site", "web"), ("ml:big", "ml")]
    assert sorted(tenant["id"] for tenant in status["tenants"] if tenant["topics"]) == ["ml", "web"]
    assert lightly("explain", "ml:big", *pool.flags)["in_the_way"][0]["work"][0]["id"] == "web:hidden-site"

    class AskMore(Question[int], frozen=True, tag="of-a-later-release"):
        pass

    for asked in (pool, ml):
        with pytest.raises(RefusedError, match="cannot read the question"):
            ask(asked, AskMore())
    assert asyncio.run(_reply_to(ml, b'{"type":"question","id":["no"],"body":7}')).reason == "malformed"
    assert ask(ml, AskExplain("big")).work.state == "waiting"

    pool.workers[0].stop()
    assert [work["id"] for work in allotd.json("list", *pool.flags)["work"]] == ["web:hidden-site", "ml:big"]
    with pytest.raises(NoAnswerError, match="no worker leads pool"):
        ask(ml, AskList(), patience=0.3)


async def _reply_to(tenant, message):
    async with TopicReader(tenant.connection, "answers") as reader:
        async with AIOKafkaProducer(bootstrap_servers=tenant.connection.brokers) as producer:
            await producer.send_and_wait(tenant.topic("tasks"), message)
        while True:
            for value in (await reader.poll()).values:
                if isinstance(reply := wire.decode_reply(value), wire.Refused):
                    return reply


async def test_a_tenant_is_told_what_holds_its_question_back_and_is_answered_after_a_failover(allotd_idle_pool):
    pool = allotd_idle_pool
    first = await asyncio.to_thread(pool.start_worker)
    ml = await asyncio.to_thread(pool.add_tenant, "ml")
    standby = asyncio.create_task(asyncio.to_thread(pool.start_worker))
    told = asyncio.Queue()
    producer = AIOKafkaProducer(bootstrap_servers=pool.brokers, transactional_id=f"{pool.name}-open")
    async with producer, Asker(ml.connection, told.put_nowait) as asker, asyncio.timeout(60):
        await asker.ask(AskStatus())
        await producer.begin_transaction()
        await producer.send_and_wait(ml.topic("tasks"), json.dumps(task("late")).encode())
        asking = asyncio.create_task(asker.ask(AskList()))
        while "open transaction" not in await told.get():
            pass
        await standby
        await asyncio.to_thread(first.stop)
        await producer.commit_transaction()
        assert [work.id for work in (await asking).found.work] == ["late"]

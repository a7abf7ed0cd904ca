"""The ACLs that docs/security.md lists, and no others, let each role do its work."""

import asyncio
import contextlib
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka import admin as kafka

from allotd.broker.processes import ChildProcess
from allotd.cli.serve import acls
from allotd.client import Client, Connection, HostSet, TaskSubmit
from allotd.executor import Executor
from tests.broker.processes import eventually
from tests.security.commands import HOST, TASK, questions, workload
from tests.security.secured import PASSWORDS

QUOTA = {"type": "quota.set", "group": "default", "max": {"cpu": 100}}


@pytest.mark.parametrize(
    ("page", "rights"), [("security", acls.OF_A_POOL), ("tenants", acls.FOR_EACH_TENANT + acls.FOR_ALL_TENANTS)]
)
def test_the_manual_lists_the_acls_that_the_command_prints(page, rights):
    text = (Path(__file__).parents[2] / f"docs/{page}.md").read_text()
    rows = re.findall(rf"^\| ({'|'.join(acls.ROLES)}) \| (.*?) \| (.*?) \| (.*?) \|", text, re.M)
    listed = [
        (role, kind, tuple(names.replace("`", "").split()), tuple(ops.split(", "))) for role, kind, names, ops in rows
    ]
    assert listed == list(rights)


def connection(env):
    return Connection(**{name.removeprefix("ALLOTD_").lower(): value for name, value in env.items()})


async def run_a_task(login):
    async with (
        asyncio.timeout(120),
        Client(connection(login("producer"))) as producer,
        Executor(connection(login("executor")), HostSet("elm", {"cpu": 1, "axes": 1})) as executor,
        contextlib.aclosing(executor.orders()) as orders,
    ):
        submission = await producer.submit(TaskSubmit("chop", {"axes": 1}))
        start = await anext(orders)
        await executor.finish(start.task.id, start.task.attempt, "done")
        retry = await producer.submit(TaskSubmit("chop", {"axes": 1}))
        return [(await each.outcome()).reason for each in (submission, retry)]


def test_they_suffice_for_a_producer_an_executor_and_an_operator(login, pool, allotd, tmp_path):
    pool.start_worker("--brokers", login("worker")["ALLOTD_BROKERS"], env=login("worker"))
    assert allotd("send", workload(tmp_path / "pool.jsonl", QUOTA, HOST), env=login("operator")).exit_code == 0
    assert allotd("send", workload(tmp_path / "task.jsonl", TASK), env=login("producer")).exit_code == 0
    pool.wait_for("task.assigned", id=TASK["id"])

    for name, (arguments, expected) in questions(tmp_path).items():
        result = allotd(name, *arguments, env=login("operator"))
        assert result.exit_code == 0 and expected in result.stdout, f"{name}: {result.output}"
    assert allotd("accept-loss", "--dry-run", env=login("worker")).exit_code == 0
    assert asyncio.run(run_a_task(login)) == ["FINISHED", "FINISHED"]

    command = [sys.executable, "-m", "allotd", "agent", "--host", "ash", "--state", str(tmp_path / "state")]
    agent = ChildProcess(
        command, tmp_path / "agent.log", os.environ | login("executor") | {"ALLOTD_LOG_LEVEL": "debug"}
    )
    script = "echo TASK_HOST=$TASK_HOST $ALLOTD_SASL_PASSWORD"
    try:
        result = allotd("submit", "--require", "host=ash", "--wait", "--", "sh", "-c", script, env=login("producer"))
    finally:
        agent.stop()
    assert result.exit_code == 0 and "TASK_HOST=ash" in result.stdout
    assert PASSWORDS["executor"] not in result.stdout + agent.output()


@pytest.mark.parametrize("closed_topics", [(".questions", ".answers")])
def test_a_pool_does_without_the_rights_for_questions(login, pool, allotd, tmp_path):
    pool.start_worker("--brokers", login("worker")["ALLOTD_BROKERS"], env=login("worker"))
    sent = allotd("send", workload(tmp_path / "pool.jsonl", QUOTA, HOST), env=login("operator"))
    assert sent.exit_code == 0 and "not known" not in sent.stderr
    sent = allotd("send", workload(tmp_path / "task.jsonl", TASK), env=login("producer"))
    assert sent.exit_code == 3 and "not known" in sent.stderr
    pool.wait_for("task.assigned", id=TASK["id"])
    assert TASK["id"] in allotd("list", env=login("operator")).stdout


def test_they_suffice_for_a_worker_to_snapshot_trim_show_lag_and_recover(login, pool, tmp_path):
    observer = Consumer({"bootstrap.servers": pool.brokers, "group.id": pool.topic("workers")})
    command = [sys.executable, "-m", "tests.chaos.worker", "run", "--http=off", "--history=0s"]
    worker = ChildProcess(command, tmp_path / "worker.log", os.environ | login("worker"))
    ids = itertools.count()
    filler = {"type": "task.submit", "resources": {"gpu": 1}, "meta": "x" * 15_000, "timeout": 0}

    def has_done_it_all():
        pool.send(*(filler | {"id": f"t{next(ids)}"} for _ in range(25)))
        starts = [observer.get_watermark_offsets(TopicPartition(pool.topic(t), 0))[0] for t in ("journal", "snapshots")]
        return all(starts) and observer.committed([TopicPartition(pool.topic("tasks"), 0)])[0].offset > 0

    try:
        assert eventually(lambda: '"leading"' in worker.output() or not worker.running, 300)
        assert eventually(has_done_it_all), worker.output()
    finally:
        worker.stop()
        observer.close()
    successor = pool.start_worker("--brokers", login("worker")["ALLOTD_BROKERS"], env=login("worker"))
    pool.send(HOST, TASK)
    pool.wait_for("task.assigned", id=TASK["id"])
    assert not re.search("(?i)authoriz|not allowed|may not", worker.output() + successor.output())


def test_a_worker_that_may_not_create_orders_names_the_command_that_does(login, broker, pool, allotd):
    with kafka.AdminClient({"bootstrap.servers": broker.address}) as admin:
        admin.delete_topics([pool.topic("orders")])[pool.topic("orders")].result(60)
        assert eventually(lambda: pool.topic("orders") not in admin.list_topics(timeout=10).topics)
    command = [sys.executable, "-m", "allotd", "run", "--http=off"]
    done = subprocess.run(command, env=os.environ | login("worker"), capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert pool.topic("orders") in done.stderr and "`allotd topics --create`" in done.stderr
    assert allotd("topics", env=login("admin")).exit_code == 1


def test_an_agent_that_may_not_read_orders_says_so(login, pool, tmp_path):
    command = [sys.executable, "-m", "allotd", "agent", "--host", "ash", "--state", str(tmp_path / "state")]
    done = subprocess.run(command, env=os.environ | login("producer"), capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and f"not allowed to use {pool.topic('orders')}" in done.stderr


@pytest.mark.parametrize(
    ("role", "message"), [("producer", QUOTA), ("producer", HOST), ("executor", QUOTA), ("executor", TASK)]
)
def test_they_keep_a_role_from_what_is_not_its_own(role, message, login, pool, allotd, tmp_path):
    result = allotd("send", workload(tmp_path / "message.jsonl", message), env=login(role))
    assert result.exit_code == 2
    assert pool.topic(message["type"].partition(".")[0] + "s") in result.stderr

"""Two tenants, an agent and an operator, on a broker that has the documented ACLs and no others."""

import argparse
import json
import os
import subprocess
import sys

import pytest
from confluent_kafka import Consumer, KafkaError, Producer

from allotd.broker.processes import ChildProcess
from allotd.client import Connection, RejectedError, SyncClient, TaskSubmit
from tests.agent.rig import end_supervisors
from tests.security.commands import workload
from tests.security.secured import PASSWORDS, grant

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
SETTINGS = [
    {"type": "tenant.set", "id": "ml", "group": "research/ml", "user": "nobody"},
    {"type": "tenant.set", "id": "web", "group": "hidden", "user": "daemon"},
    {"type": "quota.set", "group": "research/ml", "max": {"cpu": 2}},
    {"type": "quota.set", "group": "hidden", "guaranteed": {"cpu": 2}},
    {"type": "policy.set", "max_waiting": 20},
]


def acls_in(script, directory):
    """What the script asks of a stand-in for kafka-acls.sh."""
    tool = directory / "kafka-acls.sh"
    tool.write_text("#!/bin/sh\nprintf '%s\\t' \"$@\"; echo\n")
    tool.chmod(0o755)
    path = {"PATH": f"{directory}:{os.defpath}"}
    calls = subprocess.check_output(["sh", "-s", "--", "--command-config", "admin"], input=script, env=path, text=True)
    parser = argparse.ArgumentParser()
    parser.add_argument("--add", action="store_true", required=True)
    parser.add_argument("--bootstrap-server")
    parser.add_argument("--command-config", required=True)
    parser.add_argument("--allow-principal", dest="principal")
    parser.add_argument("--resource-pattern-type", dest="pattern")
    parser.add_argument("--operation", dest="operations", action="append")
    parser.add_argument("--topic", dest="names", action="append")
    return [vars(parser.parse_args(call.split("\t")[:-1])) | {"resource": "topic"} for call in calls.splitlines()]


class Site:
    def __init__(self, pool, login, allotd, directory):
        self.pool, self.login, self.allotd, self.directory = pool, login, allotd, directory

    def run(self, who, *words, status=0, **variables):
        tenant = {"ALLOTD_TENANT": who} if who in ("ml", "web") else {}
        result = self.allotd(*words, env=self.login(who) | tenant | variables)
        assert result.exit_code == status, f"{who} {words}: {result.output}"
        return result

    def send(self, who, *messages, status=0):
        return self.run(who, "send", workload(self.directory / "messages.jsonl", *messages), status=status).stderr

    def kafka_settings(self, who):
        return {
            "bootstrap.servers": self.login(who)["ALLOTD_BROKERS"],
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": who,
            "sasl.password": PASSWORDS[who],
        }

    def may_write(self, who, topic):
        errors = []
        producer = Producer(self.kafka_settings(who))
        producer.produce(self.pool.topic(topic), b"{}", on_delivery=lambda error, _: errors.append(error))
        producer.flush(30)
        return not (errors[0] and errors[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED)

    def visible_topics(self, who):
        consumer = Consumer(self.kafka_settings(who) | {"group.id": "unused"})
        try:
            names = consumer.list_topics(timeout=30).topics
        finally:
            consumer.close()
        return {name.removeprefix(self.pool.topic("")) for name in names if name.startswith(self.pool.topic(""))}


@pytest.fixture
def site(broker, pool, login, allotd, tmp_path):
    site = Site(pool, login, allotd, tmp_path)
    for tenant in ("ml", "web"):
        grant(broker, acls_in(site.run("admin", "topics", "--tenant", tenant, "--create").stdout, tmp_path))
    pool.start_worker("--brokers", login("worker")["ALLOTD_BROKERS"], env=login("worker"))
    assert "not known" not in site.send("operator", *SETTINGS)
    command = [sys.executable, "-m", "allotd", "agent", "--host", "ash", "--resources", '{"cpu": 4}']
    agent = ChildProcess(
        [*command, "--state", str(tmp_path / "state")], tmp_path / "log", os.environ | login("executor")
    )
    yield site
    agent.kill()
    end_supervisors(tmp_path)
    print(agent.output(), pool.workers[0].output())


def task(id, cpu=1, **fields):
    return {"type": "task.submit", "id": id, "resources": {"cpu": cpu}} | fields


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a task as another user")
def test_tenants_do_all_their_work_and_cannot_reach_each_other(site):
    # One test, because each worker and agent takes seconds to start.
    site.run("web", "submit", "--id", "hidden-site", "--", "sh", "-c", "echo hidden-output; exec sleep 600")
    site.pool.wait_for("task.assigned", id="web:hidden-site")
    a_tenant_uses_every_command(site)
    a_tenant_cannot_touch_other_work(site)
    a_tenant_cannot_spend_other_quota(site)
    kafka_keeps_each_to_its_own_topics(site)
    a_flood_and_an_open_transaction_stop_nobody_else(site)
    an_operator_sees_and_changes_everything(site)


def a_tenant_uses_every_command(site):
    script = "id -un; echo $TASK_ID $TRACEPARENT $ALLOTD_SASL_PASSWORD"
    printed = site.run("ml", "submit", "--id", "who", "--wait", "--", "sh", "-c", script, TRACEPARENT=TRACE).stdout
    assert printed == f"nobody\nwho {TRACE}\n"
    assert "not known" not in site.send("ml", task("big", 3))
    sweep = ["--id", "sweep", "--array", "0-1", "--at-once", "1", "--wait", "--", "sh", "-c", "exit $TASK_INDEX"]
    site.run("ml", "submit", *sweep, status=1)
    uses = [
        (["list", "--state", "failed", "--csv"], '"sweep/1"'),
        (["explain", "sweep/1"], "exit $TASK_INDEX"),
        (["rerun", "who", "--wait"], "nobody"),
        (["update", "big", "--priority", "1"], "big"),
        (["hosts"], "ash"),
        (["config"], "research/ml"),
        (["logs", "who"], "nobody"),
        (["tail", "--no-follow"], '"id":"who"'),
        (["status"], "research/ml"),
        (["list"], "big"),
        (["explain", "big"], "QUOTA_TOO_SMALL"),
        (["usage"], "research/ml"),
        (["plan", workload(site.directory / "plan.jsonl", task("next"))], "ash"),
        (["cancel", "--group", "research", "--dry-run"], "big"),
        (["cancel", "big"], "big"),
    ]
    for words, expected in uses:
        result = site.run("ml", *words)
        assert expected in result.stdout and "hidden" not in result.output and "ml:" not in result.stdout, result.output

    login = {name.removeprefix("ALLOTD_").lower(): value for name, value in site.login("ml").items()}
    with SyncClient(Connection(**login, tenant="ml"), timeout=60) as client:
        assert client.submit(TaskSubmit("ok", {"cpu": 1}, meta={"command": "true"})).outcome(60).result == {"exit": 0}
        assert client.get("who").outcome(60).traceparent == TRACE
        assert client.get("hidden-site") is None and client.get("web:hidden-site") is None
        with pytest.raises(RejectedError, match="WRONG_TOPIC"):
            client.send({"type": "quota.delete", "group": "research/ml"})


def a_tenant_cannot_touch_other_work(site):
    for id in ("hidden-site", "web:hidden-site"):
        for words in (["cancel"], ["explain"], ["logs"], ["rerun"], ["update", "--time-limit", "1s"]):
            assert "sleep" not in site.run("ml", *words, id, status=1).output
        forged = [{"type": "task.finish", "id": id, "result": "forged"}, {"type": "task.cancel", "id": id}]
        assert site.send("ml", *forged, status=1).count("UNKNOWN_ID") == 2
    assert "another tenant" in site.send("ml", {"type": "task.cancel", "id": "hidden-site", "tenant": "web"}, status=1)
    site.run("ml", "cancel", "hidden-site", "--tenant", "web", status=2)
    site.run("ml", "cancel", "--group", "hidden")
    assert [work["state"] for work in json.loads(site.run("web", "list", "--json").stdout)["work"]] == ["running"]


def a_tenant_cannot_spend_other_quota(site):
    assert "FORBIDDEN" in site.send("ml", task("thief", group="hidden"), status=1)
    assert "WRONG_TOPIC" in site.send("ml", SETTINGS[0] | {"group": "hidden"}, status=1)


def kafka_keeps_each_to_its_own_topics(site):
    assert site.visible_topics("ml") == {f"tenant.ml.{kind}" for kind in ("tasks", "events", "output", "answers")}
    assert not site.may_write("ml", "tenant.ml.events")
    assert site.visible_topics("executor") == {"hosts", "orders", "output", "tenant.ml.output", "tenant.web.output"}


def a_flood_and_an_open_transaction_stop_nobody_else(site):
    assert "QUEUE_FULL" in site.send("ml", *(task(f"flood-{n}", 3) for n in range(200)), status=1)
    # The documented ACLs give a tenant no transactional id, so the administrator opens one in its topic.
    undecided = Producer(site.kafka_settings("admin") | {"transactional.id": site.pool.name})
    undecided.init_transactions()
    undecided.begin_transaction()
    undecided.produce(site.pool.topic("tenant.ml.tasks"), json.dumps(task("never")))
    undecided.flush()
    assert site.run("web", "submit", "--id", "calm", "--wait", "--", "id", "-un").stdout == "daemon\n"
    assert "not known" not in site.send("web", task("waits", 9))
    undecided.abort_transaction()


def an_operator_sees_and_changes_everything(site):
    assert site.run("operator", "logs", "web:hidden-site").stdout == "hidden-output\n"
    assert "ml:flood-0" in site.run("operator", "list").stdout
    assert "ash is draining" in site.run("operator", "drain", "ash").stdout
    assert "is ready now" in site.run("operator", "drain", "ash", "--undo").stdout
    assert "ash is cordoned" in site.run("operator", "cordon", "ash").stdout
    assert "cordoned" in site.run("operator", "hosts").stdout
    assert "ml:sweep/1" in site.run("operator", "list", "--state", "failed").stdout
    site.run("operator", "apply", workload(site.directory / "quota.jsonl", {"type": "quota.set", "group": "added"}))
    assert '"added"' in site.run("operator", "config").stdout
    assert site.run("producer", "cancel", "web:waits").stdout == "web:waits\n"
    for words in (["status"], ["usage"], ["explain", "ml:flood-0"], ["capacity"], ["export"], ["replay", "--verify"]):
        site.run("operator", *words)


def test_the_script_keeps_a_principal_as_it_is(allotd, tmp_path):
    principal = 'User:CN=O\'Neil, $(touch slip) `id` "ml";'
    script = allotd("topics", "--tenant", "ml", "--principal", f"tenant={principal}", env={}).stdout
    assert acls_in(script, tmp_path)[0]["principal"] == principal
    assert "the worker's rights" in allotd("topics", "--tenant", "worker", env={}).stderr

"""`topics` and `accept-loss`, and the settings that every command shares."""

import json
import os
import subprocess
import sys
from asyncio import to_thread

import click
import pytest
from click.testing import CliRunner

from allotd.broker import free_port
from allotd.cli.common.options import connection_options
from allotd.cli.main import main
from allotd.connection import CannotRunError, Connection, partition_key
from allotd.runtime.kafka import topics
from tests.runtime.messages import host, quota, task, tasks


def allotd(*words, input=None):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("ALLOTD_")}
    argv = [sys.executable, "-m", "allotd", *map(str, words)]
    return subprocess.run(argv, input=input, capture_output=True, encoding="utf-8", env=clean, timeout=120)


def lines(*messages):
    return "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in messages)


async def test_topics_checks_and_creates(kafka, allotd_idle_pool):
    await kafka.create("snapshots", 2)
    done = await to_thread(allotd, "topics", *allotd_idle_pool.flags)
    assert done.returncode == 1 and done.stdout.count("is missing:") == 6
    assert "has 2 partitions" in done.stdout and "has retention.ms=" in done.stdout

    await kafka.delete("snapshots")
    done = await to_thread(allotd, "topics", "--create", "--json", *allotd_idle_pool.flags)
    assert done.returncode == 0 and [topic["exists"] for topic in json.loads(done.stdout)["topics"]] == [True] * 10
    await kafka.log.check_settings()


def test_topics_lists_what_to_ask_for_without_a_broker():
    report = json.loads(allotd("topics", "--pool", "gpu", "--json").stdout)
    assert (report["group"], report["transactional_id"]) == ("allotd.gpu.workers", "allotd.gpu.leader")
    assert {(topic["replicas"], topic["settings"]["min.insync.replicas"]) for topic in report["topics"]} == {(3, "2")}


def test_settings_that_lose_data_only_with_a_broker_are_warnings():
    weak = topics.TopicSpec(1, 3, {"min.insync.replicas": "1", "unclean.leader.election.enable": "true"})
    assert [problem.fatal for problem in topics.problems("journal", weak, 3)] == [False, False]
    assert [problem.fatal for problem in topics.problems("tasks", topics.TopicSpec(6, 1, {}), 3)] == [False]
    assert topics.problems("events", topics.TopicSpec(1, 1, {"max.message.bytes": "500000"}), 1)[0].fatal


async def test_accept_loss_shows_a_gap_then_records_it(kafka, allotd_idle_pool):
    await kafka.run_once(tasks(1))
    await kafka.send("tasks", tasks(2, "lost"))
    await kafka.expire("tasks", 3)
    for flags, status, text in (
        (["--dry-run"], 1, "lost offsets 1 to 2"),
        ([], 0, "accepted"),
        ([], 0, "lost nothing"),
    ):
        done = await to_thread(allotd, "accept-loss", *flags, *allotd_idle_pool.flags)
        assert done.returncode == status and text in done.stdout


@pytest.mark.parametrize("words", [["run", "--http", "off"], ["send", "-"], ["tail"], ["topics"], ["accept-loss"]])
def test_an_unreachable_broker_is_one_line_that_names_it(words):
    address = f"127.0.0.1:{free_port()}"
    done = allotd(*words, "--brokers", address, input=lines(task("a")))
    assert (done.returncode, done.stderr) == (2, f"Error: cannot reach the broker at {address}: connection refused\n")


@pytest.fixture
def settle(monkeypatch):
    """The connection that a command gets from some flags and variables, or else what it says."""
    monkeypatch.setattr("allotd.logs.set_up", lambda *_: None)
    found = []

    @click.command()
    @connection_options()
    def command(connection):
        found.append(connection)

    def invoke(*words, to=command, **variables):
        result = CliRunner().invoke(to, list(map(str, words)), env=variables)
        assert result.exit_code in (0, 2), result.exception
        return result.output if result.exit_code else found.pop()

    return invoke


def test_a_flag_beats_a_variable_which_beats_the_file(settle, tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbf from a file \r\n")
    settings = 'brokers = ["a:1", "b:2"]\npool = "file"\nsasl-username = "me"\nsasl_password_file = "password"\n'
    (file := tmp_path / "allotd.toml").write_bytes(f'\ufeff{settings}tls = true\nhttp = "off"'.encode())
    login = {"sasl_username": "me", "sasl_password": " from a file "}
    assert settle("--config", file) == Connection("a:1,b:2", "file", tls=True, **login)
    given = settle(ALLOTD_CONFIG=str(file), ALLOTD_POOL="variable", ALLOTD_SASL_PASSWORD="hunter2")
    assert (given.pool, given.sasl_password) == ("variable", "hunter2") and "hunter2" not in repr(given)
    assert settle("--config", file, "--pool", "flag", ALLOTD_POOL="variable").pool == "flag"


@pytest.mark.parametrize(
    ("toml", "complaint"),
    [
        ("", "--brokers"),
        ('broker = "a:1"', "unknown setting 'broker'"),
        ("brokers = a:1", "is not TOML"),
        ('[allotd]\nbrokers = "a:1"', "unknown setting 'allotd'"),
        ('brokers = "a:port"', "host:port"),
        ('brokers = "me:hunter2@a:1"', "host:port"),
        ('brokers = "a:1"\npool = "a b"', "a pool's name"),
        ('brokers = "a:1"\nsasl_password = "hunter2"', "both sasl_username and sasl_password"),
        ('brokers = "a:1"\ntls_ca = "nowhere.pem"', "does not exist"),
    ],
)
def test_wrong_settings_are_named(settle, tmp_path, toml, complaint):
    (tmp_path / "allotd.toml").write_text(toml)
    said = settle("--config", tmp_path / "allotd.toml")
    assert complaint in said and "hunter2" not in said


@pytest.mark.parametrize("words", [["--history", "14"], ["--takeover", "1s"], ["--http", "localhost"]])
def test_wrong_settings_of_a_worker_are_named(settle, words):
    assert f"Invalid value for '{words[0]}'" in settle("run", *words, to=main)


@pytest.mark.parametrize("words", ["run", "agent", "drain h", "export", "replay", "capacity", "import -"])
def test_a_command_for_the_whole_pool_refuses_a_tenant(words):
    variables = {"ALLOTD_BROKERS": f"127.0.0.1:{free_port()}", "ALLOTD_TENANT": "ml"}
    done = CliRunner().invoke(main, words.split(), env=variables)
    assert done.exit_code == 2
    assert "cannot be used as the tenant 'ml', which ALLOTD_TENANT names" in done.stderr


@pytest.mark.parametrize("names", [{"tenant": ""}, {"tenant": "a.b"}, {"tenant": "a:b"}, {"pool": "a.tenant.b"}])
def test_no_names_lead_to_the_topics_of_another(names):
    with pytest.raises(CannotRunError, match="tenant"):
        Connection("kafka", **names)


def test_keys_keep_one_subject_together():
    adopt = task("t") | {"type": "task.adopt", "host": "h"}
    assert partition_key(adopt) == partition_key(host("h", 1)) != partition_key(task("t"))
    assert partition_key(quota("ml")) == partition_key({"type": "quota.delete", "group": "ml"})


@pytest.mark.parametrize("form", ["json", "text"])
def test_a_logged_traceback_shows_no_variables_and_libraries_no_requests(form):
    script = f"""
import logging, os
from allotd import logs
logs.set_up("debug", "{form}")
logging.getLogger("aiokafka.conn").debug("request %s", os.environ["SECRET"])
def fail(password):
    raise KeyError
try:
    fail(os.environ["SECRET"])
except KeyError:
    logs.logger.exception("ours", id="\\x1b[31m")
    logging.getLogger("asyncio").exception("theirs")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=os.environ | {"SECRET": "hunter2"})
    assert done.stderr.count(b"in fail") == 2
    assert b"hunter2" not in done.stderr and b"\x1b" not in done.stderr

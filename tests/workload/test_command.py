"""`allotd simulate`, as a process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from tests.workload.running import host, say, seen, simulate, task, text

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "allotd", "simulate"]
EVENTS = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/events.schema.json").read_text()))


def command(file, data=b"", **environment):
    return subprocess.run([*COMMAND, file], input=data, capture_output=True, env=os.environ | environment)


def example(name):
    events = simulate((ROOT / "examples" / f"{name}.jsonl").read_bytes())
    for event in events:
        EVENTS.validate(event)
    assert not seen(events, "message.rejected")
    return events


def test_the_same_file_gives_the_same_bytes_in_any_locale():
    hosts = [host(f"hôte {n}", 4, labels={"rack": f"r{n % 3}"}, taints=["a", "b"][: n % 3]) for n in range(9)]
    rules = [{"kind": "balance", "name": "r", "level": "rack", "soft": True}]
    tasks = [
        task(f"t{n}", n % 3 + 1, group=f"g{n % 5}", tolerate=["a"], rules=rules[: n % 2], duration=n % 7, at=n // 20)
        for n in range(80)
    ]
    data = text(*hosts, *tasks, say("host.remove", "hôte 0"), say("host.sync", "hôte 1"))
    first = command("-", data, PYTHONHASHSEED="1")
    second = command("-", data, PYTHONHASHSEED="2", LC_ALL="C", PYTHONIOENCODING="ascii")
    assert (first.returncode, first.stderr) == (0, b"")
    assert first.stdout == second.stdout and "hôte".encode() in first.stdout


def test_a_rejected_line_is_named_and_the_rest_runs(tmp_path):
    file = tmp_path / "w.jsonl"
    file.write_bytes(text(host("h", 1), b"\n", task("a", priorty=1), task("b")))
    done = command(file, PYTHONPROFILEIMPORTTIME="1")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 1 and b"line 3, INVALID" in done.stderr
    assert seen(events, "message.rejected", "source") == [({"file": str(file), "line": 3},)]
    assert seen(events, "task.assigned", "id") == [("b",)]
    assert not re.search(rb"\| +(aiokafka|aiohttp|rich|structlog)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(("name", "words"), [("missing", "No such file"), (".", "directory"), ("wide", "UTF-16")])
def test_a_file_that_cannot_be_run_gives_one_line_and_status_2(tmp_path, name, words):
    (tmp_path / "wide").write_text(json.dumps(task("t")), encoding="utf-16")
    done = command(tmp_path / name)
    [line] = done.stderr.decode().splitlines()
    assert (done.returncode, done.stdout) == (2, b"") and words in line


def test_a_reader_that_leaves_early_is_no_error(tmp_path):
    file = tmp_path / "w.jsonl"
    file.write_bytes(text(*(task(f"t{n}") for n in range(5000))))
    with subprocess.Popen([*COMMAND, file], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_the_quotas_example():
    events = example("quotas")
    assert seen(events, "task.assigned", "id", "time") == [("train-1", 0), ("api", 10), ("train-2", 600)]
    assert seen(events, "task.failed", "id", "reason") == [("too-big", "QUOTA_TOO_SMALL")]


def test_the_racks_example():
    events = example("racks")
    assert seen(events, "task.evicted", "host", "reason") == [("a1", "HOST_DRAINING"), ("b1", "HOST_LOST")]
    assert sorted(seen(events, "job.assigned", "hosts")[-1][0]["node"]) == ["a2", "b1", "c1"]


def test_the_borrowing_example():
    events = example("borrowing")
    assert seen(events, "task.evicted", "id", "reason", "by") == [("crunch-2", "RECLAIMED", "release")]


def test_the_messages_in_the_manual_are_accepted():
    blocks = re.findall(r"```json\n(.*?)```", (ROOT / "docs/messages.md").read_text(), re.DOTALL)
    events = simulate(*(block.encode() for block in blocks))
    assert seen(events, "task.assigned", "id") == [("train-1",)] and not seen(events, "message.rejected")

"""`allotd provision` on a real pool."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from allotd.broker.processes import ChildProcess
from tests.docs.test_manual import ENVIRONMENT, ROOT, blocks, shell
from tests.engine.kit import host, task, template, untemplate


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.1)
    return result


@pytest.fixture
def variables(allotd_pool, tmp_path):
    return {"ALLOTD_BROKERS": allotd_pool.brokers, "ALLOTD_POOL": allotd_pool.name, "XDG_STATE_HOME": str(tmp_path)}


@pytest.fixture
def spawn(variables, tmp_path):
    with ExitStack() as stack:

        def spawn(line, folder):
            log = tmp_path / f"{time.monotonic_ns()}.log"
            process = ChildProcess(["sh", "-c", f'cd "$0" && exec {line}', str(folder)], log, ENVIRONMENT | variables)
            stack.callback(process.stop)
            return process

        yield spawn


def rented(variables):
    return json.loads(shell("allotd status --json", variables=variables))["rented"]


def test_the_manuals_example_rents_local_agents_and_gives_them_back(allotd_pool, variables, spawn, tmp_path):
    (_, provision), (_, work) = [block for block in blocks("renting") if "examples/local-" in block[1]]
    machines = tmp_path / "allotd-machines"
    provisioners = [spawn(provision.strip(), ROOT) for _ in range(2)]
    try:
        printed = shell(f"exec 2>&1\n{work}", variables=variables)
        assert "hello" in printed and "NO_MATCHING_HOST" not in printed
        id = allotd_pool.wait_for("host.unwanted", reason="IDLE")["id"]
        until(lambda: not rented(variables)["unstopped"])
        assert not list(machines.iterdir()), [each.output() for each in provisioners]
        assert [event["id"] for event in allotd_pool.events() if event["type"] == "host.wanted"] == [id]
    finally:
        for file in machines.glob("*/pid"):
            os.kill(int(file.read_text()), signal.SIGTERM)


def test_the_manuals_recipe_for_a_cloud_starts_and_stops_a_machine(allotd_pool, variables, spawn, tmp_path):
    (recipe,) = [code for _, code in blocks("renting") if "aws ec2" in code]
    stand_ins = {
        "aws": 'echo "$@" >> calls; [ "$2" != describe-instances ] || echo i-0abc',
        "jq": f"{sys.executable} -c 'import json; print(json.loads(input())[\"type\"])'",
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    variables["PATH"] = f"{tmp_path}{os.pathsep}{ENVIRONMENT['PATH']}"
    calls = tmp_path / "calls"
    spawn(recipe.strip(), tmp_path)

    allotd_pool.send(template("m", min=1, meta={"type": "m7i.large"}))
    id = allotd_pool.wait_for("host.wanted")["id"]
    until(lambda: calls.exists() and f"--instance-type m7i.large --client-token {id} " in calls.read_text())
    allotd_pool.send(host(id), untemplate("m"))
    until(lambda: "terminate-instances --instance-ids i-0abc" in calls.read_text())
    assert f"Name=client-token,Values={id}" in calls.read_text()


def test_a_provisioner_that_was_killed_or_away_catches_up(allotd_pool, variables, spawn, tmp_path):
    pool = allotd_pool
    start = '[ "$ALLOTD_TEMPLATE" = sure ] && echo "$ALLOTD_META" > "$ALLOTD_HOST.up"'
    line = f"""allotd provision --timeout 1 --start '{start}' --stop '[ ! -e jam ] && rm -f "$ALLOTD_HOST.up"'"""
    pool.send(template("spot", cost=1), template("sure", cost=2, idle=0, meta={"zone": "a"}), task("t"))
    pool.wait_for("host.wanted", template="spot")

    first = spawn(line, tmp_path)
    pool.wait_for("host.unwanted", template="spot", reason="UNAVAILABLE")
    id = pool.wait_for("host.wanted", template="sure")["id"]
    machine = Path(tmp_path, f"{id}.up")
    assert json.loads(until(lambda: machine.exists() and machine.read_text())) == {"zone": "a"}
    first.kill()

    pool.send(host(id))
    pool.wait_for("task.assigned", host=id)
    pool.send({"type": "task.finish", "id": "t"})
    pool.wait_for("host.unwanted", id=id)
    (tmp_path / "jam").touch()
    second = spawn(line, tmp_path)
    until(lambda: any("the stop failed" in each and id in each for each in second.output().splitlines()))
    assert id in rented(variables)["first_unstopped"] and machine.exists()
    (tmp_path / "jam").unlink()
    until(lambda: not machine.exists() and not rented(variables)["unstopped"])

    machine.touch()  # as if a start had come through after all
    pool.send(host(id))
    pool.wait_for("message.rejected", reason="FORBIDDEN")
    until(lambda: not machine.exists())
    assert json.loads(shell("allotd replay --verify --json", variables=variables))["verified"]


@pytest.mark.parametrize(
    ("words", "said"), [(["--stop", " "], "it is empty"), (["--stop", "true", "--tenant", "ml"], "tenant")]
)
def test_bad_flags_are_refused(allotd_brokers, words, said):
    command = ["allotd", "provision", "--brokers", allotd_brokers, "--start", "true", *words]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and said in done.stderr

"""examples/go against a real worker and agent."""

import subprocess
import sys

import pytest

from allotd.broker.processes import ChildProcess
from allotd.testing.pool import ScratchPool
from tests.languages.tools import run


@pytest.fixture(scope="module")
def pool(allotd_brokers, tmp_path_factory):
    home = tmp_path_factory.mktemp("pool")
    with ScratchPool(allotd_brokers, home) as scratch:
        scratch.start_worker()
        scratch.send({"type": "quota.set", "group": "*"})
        words = ["agent", *scratch.flags, "--host", "h1", "--stop-tasks", "--state", str(home / "agent")]
        agent = ChildProcess([sys.executable, "-m", "allotd", *words], home / "agent.log")
        try:
            scratch.wait_for("host.tasks", id="h1")
            yield scratch
        finally:
            agent.stop()


@pytest.fixture(scope="module")
def produce(go_example, pool):
    run("go", "build", "-o", "producer", ".", cwd=go_example)

    def producer(*words):
        command = [go_example / "producer", "-brokers", pool.brokers, "-pool", pool.name, *words]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stdout + done.stderr

    return producer


def test_a_command_runs_and_finishes(produce, tmp_path):
    status, printed = produce("--", "touch", tmp_path / "ran")
    assert status == 0 and printed.endswith("assigned to h1\nfinished\n")
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["--", "false"], "failed: FAILED"),
        (["-cpu", "9999", "-timeout", "0.5", "--", "true"], "waiting: NO_HOST_LARGE_ENOUGH\nfailed: NO_HOST_LARGE"),
        (["-group", "a//b", "--", "true"], "rejected: INVALID: group"),
    ],
)
def test_any_other_outcome_is_told(produce, words, told):
    status, printed = produce(*words)
    assert status == 1 and told in printed


def test_a_pool_that_does_not_exist_is_told(produce):
    status, printed = produce("-pool", "no-such-pool", "--", "true")
    assert status == 1 and "UNKNOWN_TOPIC_OR_PARTITION" in printed

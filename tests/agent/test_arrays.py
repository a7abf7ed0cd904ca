"""Arrays, `rerun` and `update` on a live pool. The commands run in the test's process, and one agent serves all."""

import json
import os
import re

import pytest
from click.testing import CliRunner

from allotd.cli.main import main
from allotd.client import Array, SyncClient, TaskSubmit
from tests.agent.conftest import Site

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a task as another user")


@pytest.fixture(scope="module")
def site(pool, tmp_path_factory):
    quotas = {"default": {"time_limit": 3600}, "ml": {}, "short": {"max_waiting": 3}}
    pool.send(*({"type": "quota.set", "group": group, **fields} for group, fields in quotas.items()))
    pool.add_tenant("ml", user="nobody")
    with SyncClient(pool.connection, timeout=60) as client:
        opened = Site(pool, client, tmp_path_factory.mktemp("arrays"))
        opened.start_agent(resources={"cpu": 4})
        yield opened
        opened.close()


@pytest.fixture
def allotd(site):
    def run(line, script=None, status=0):
        command, *flags = line.split()
        words = ["--", "sh", "-c", script] if script else []
        done = CliRunner().invoke(main, [command, *site.pool.flags, *flags, *words], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run


def ids(done):
    return [each["id"] for each in json.loads(done.stdout)["work"]]


def test_a_sweep_says_what_failed_and_only_that_runs_again(allotd, site):
    script = f"echo seed $TASK_INDEX; [ -e {site.here}/mended ] || exit $((TASK_INDEX % 4 * 3 / 2))"
    done = allotd("submit --id sweep --array 0-8:2%2 --wait", script, status=3)
    assert sorted(done.stdout.splitlines()) == [f"[{index}] seed {index}" for index in (0, 2, 4, 6, 8)]
    assert "3 finished, 2 failed" in done.stderr and "2 tasks (2,6): it exited with status 3" in done.stderr
    assert sorted(ids(allotd("list --state failed --json sweep"))) == ["sweep/2", "sweep/6"]
    assert re.search(r"failed +2 +2,6", allotd("explain sweep").stdout)
    assert sorted(allotd("logs sweep").stdout.splitlines()) == sorted(done.stdout.splitlines())
    assert allotd("tail --id sweep --type task.failed --no-follow").stdout.count("\n") == 2

    assert "`allotd rerun sweep`" in allotd("submit --id sweep --array 0-8:2%2", script, status=1).stderr
    assert "[8] seed 8" in allotd("submit --id sweep --array 0-8:2%2 --attach", script, status=3).stdout
    assert "DEPENDENCY_FAILED" in allotd("submit --id report --after sweep --wait", "echo done", status=1).stderr

    (site.here / "mended").touch()
    again = allotd("rerun sweep --failed --wait --id second")
    assert sorted(again.stdout.splitlines()) == ["[2] seed 2", "[6] seed 6"]
    assert allotd("rerun second --failed").stdout == ""
    assert allotd("rerun sweep/4 --wait").stdout == "[4] seed 4\n"
    assert "give its new id with --after" in allotd("rerun report", status=1).stderr
    assert allotd("rerun report --after second --wait").stdout == "done\n"


def test_an_array_that_was_sent_in_part_keeps_its_followers_waiting_and_is_completed(allotd, site):
    line = "submit --id part --group short --array 0-4 --require host=none"
    assert "2 tasks of part could not be submitted" in allotd(line, "true", status=1).stderr
    allotd("cancel part/0 part/1 part/2")
    allotd("submit --id tidy --after-any part", "true")
    assert "2 have yet to be submitted" in allotd("explain tidy").stdout
    assert "taken by other work" in allotd(line, "false", status=1).stderr
    assert "2 tasks that were missing" in allotd(line, "true").stderr
    assert ids(allotd("list --json part")) == ["part/3", "part/4"]
    assert "nothing new" in allotd(line, "true").stderr
    assert allotd("cancel part").stdout == "part\n"
    assert site.client.follow("tidy").outcome(60).reason == "FINISHED"


def test_live_work_is_updated_and_a_refusal_is_passed_on(allotd):
    allotd("submit --id slow --array 1-3 --at-once 1", "sleep 600")
    allotd("submit --id gang --count 2", "sleep 600")
    assert "changed 3 tasks" in allotd("update slow --priority 7 --time-limit 30m").stderr
    assert allotd("update gang --priority 7").stdout == "gang\n"
    assert {each["priority"] for each in json.loads(allotd("list --json slow gang").stdout)["work"]} == {7}
    explained = allotd("explain slow").stdout
    assert "an array of 3 tasks, 1 at once" in explained and "slow/2, is waiting: ARRAY_LIMIT" in explained
    for id in ("slow", "slow/2", "gang"):
        assert "quota allows 3600" in allotd(f"update {id} --time-limit 2h", status=1).stderr
    assert "update 'gang'" in allotd("update gang/rank/0 --priority 1", status=1).stderr
    assert "has not ended" in allotd("rerun slow", status=1).stderr
    allotd("cancel slow gang")
    assert "already ended" in allotd("update slow --priority 1", status=1).stderr
    assert "rerun that" in allotd("rerun gang/rank/0", status=1).stderr
    new = allotd("rerun gang").stdout.strip()
    assert ids(allotd(f"list --json {new}")) == [f"{new}/rank/0", f"{new}/rank/1"]
    allotd(f"cancel {new}")


@needs_root
def test_a_tenant_has_all_of_it_under_its_own_ids(allotd):
    done = allotd("submit --tenant ml --id own --array 0,1 --wait", "id -un; exit $TASK_INDEX", status=1)
    assert "[1] nobody" in done.stdout and "1 task (1)" in done.stderr and "ml:" not in done.stderr
    assert allotd("rerun --tenant ml own --failed --wait", status=1).stdout == "[1] nobody\n"
    assert "--tenant ml own" in allotd("rerun ml:own", status=1).stderr
    allotd("submit --id theirs --array 0-1%1", "sleep 600")
    allotd("submit --tenant ml --id held --array 0-1%1", "sleep 600")
    assert "the array held runs 1 at once" in allotd("explain --tenant ml held").stdout
    allotd("update --tenant ml held --priority 2")
    for line in ("rerun", "cancel", "explain", "update --priority 1"):
        assert "has no" in allotd(f"{line} --tenant ml theirs", status=1).stderr
    allotd("cancel ml:held theirs")


def test_a_client_follows_an_array(site):
    for index in range(2):
        site.client.submit(TaskSubmit(f"lib/{index}", {"cpu": 1}, meta={"command": "true"}, array=Array(2, 1)))
    assert site.client.get_array("lib").outcome(60).finished == 2
    assert site.client.get_array("lib/0") is None


@pytest.mark.parametrize("flags", ["--array 3-1", "--array 0-9%0", "--at-once 2", "--array 0-9 --count 2"])
def test_a_slip_in_the_options_sends_nothing(allotd, flags):
    assert "--array" in allotd(f"submit {flags}", "true", status=2).stderr

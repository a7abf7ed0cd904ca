"""`allotd submit` on a live pool. The command runs in the test's process, and two agents serve every test."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from allotd.cli.main import main
from allotd.client import RejectedError, SyncClient, TaskSubmit
from tests.agent.conftest import Site
from tests.agent.rig import SUCCESS
from tests.broker.processes import eventually

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a task as another user")


@pytest.fixture(scope="module")
def site(pool):
    """Unlike pytest's own directories, every user can enter its."""
    here = Path(tempfile.mkdtemp())
    here.chmod(0o755)
    pool.send(*({"type": "quota.set", "group": group, "max": {"cpu": 16}} for group in ("default", "vision", "ml")))
    pool.add_tenant("ml", user="nobody")
    with SyncClient(pool.connection, timeout=60) as client:
        opened = Site(pool, client, here)
        for host, ports in (("a", "23200-23209"), ("b", "23210-23219")):
            flags = "--ports", ports, "--address", "127.0.0.1", "--secrets", str(here / "secrets")
            opened.start_agent(*flags, host=host, resources={"cpu": 4, "gpu": 2})
        yield opened
        opened.close()
    shutil.rmtree(here)


@pytest.fixture
def allotd(site):
    def run(command, flags, *words):
        words = ["--", *words] if words else []
        return CliRunner().invoke(main, [command, *site.pool.flags, *flags.split(), *words], catch_exceptions=False)

    return run


@pytest.fixture
def project(site, monkeypatch):
    """The current directory, with an active environment that has the program `train`."""
    directory = Path(tempfile.mkdtemp(dir=site.here))
    (programs := directory / "venv/bin").mkdir(parents=True)
    (programs / "train").write_text('#!/bin/sh\necho "$(pwd -P) $VIRTUAL_ENV $(id -un) $CLOUD_KEY"\n')
    for path in (directory, directory / "venv", programs, programs / "train"):
        path.chmod(0o755)
    monkeypatch.chdir(directory)
    monkeypatch.setenv("VIRTUAL_ENV", str(directory / "venv"))
    monkeypatch.setenv("PATH", f"{programs}:/usr/bin:/bin")
    monkeypatch.setenv("CLOUD_KEY", "private")
    return directory


def test_a_projects_program_runs_with_here_and_is_missed_without(allotd, project):
    for words in (["train"], ["sh", "-c", "train"], ["sh", "venv/bin/train"]):
        missed = allotd("submit", "--wait", *words)
        assert missed.exit_code != 0 and missed.stderr.count("submit --here") == 1
    done = allotd("submit", "--here --wait", "train")
    assert (done.exit_code, done.stdout.split()[:2]) == (0, [str(project), f"{project}/venv"])
    assert "private" not in done.stdout
    assert "--here" not in allotd("submit", "--here --wait", "absent").stderr


@needs_root
def test_a_tenant_runs_here_only_where_its_user_could_go(allotd, site, project, monkeypatch):
    done = allotd("submit", "--tenant ml --here --wait", "train")
    assert done.stdout.split() == [str(project), f"{project}/venv", "nobody"]
    project.chmod(0o700)
    monkeypatch.chdir(project / "venv")
    refused = allotd("submit", f"--tenant ml --here --wait --require host={site.name}-a", "/bin/true")
    assert refused.exit_code == 1 and f"has no {project}/venv that the user nobody may use" in refused.stderr


async def test_a_host_that_lacks_what_a_task_needs_turns_it_away_and_stays_open(rig):
    await rig.start_agent()
    lacking = {
        f"has no {rig.here}/venv": {"directory": str(rig.here), "needs": [f"{rig.here}/venv"]},
        "has no secret TOKEN": {"secrets": ["TOKEN"]},
        "needs Podman or Docker": {"image": "shell"},
    }
    for cause, meta in lacking.items():
        rig.start(cause, "true", meta=meta)
        finish = await rig.finish(cause)
        assert finish.unsuited and cause in finish.result["error"] and rig.pool.fault is None
    (rig.here / "venv").mkdir()
    rig.start("t", "test -d venv", 3, meta={"directory": str(rig.here), "needs": [f"{rig.here}/venv"]})
    assert await rig.finish("t", 3) == SUCCESS


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--group visoin", "did you mean vision? (if so, give --group vision)"),
        ("--gpu 3", "is short of 1 gpu"),
        ("--cpu 17", "raise the limit on cpu to 17"),
        ("--nodes 3", "add 1 host"),
        ("--tenant ml --gpu 3", "is short of 1 gpu"),
        ("--tenant ml --nodes 3", "add 1 host"),
    ],
)
def test_submit_says_at_once_if_waiting_will_not_help(allotd, flags, words, monkeypatch):
    monkeypatch.setattr("allotd.cli.change.prospects._PATIENCE_SECONDS", 60)
    first = allotd("submit", flags, "true")
    id = first.stdout.strip()
    second = allotd("submit", f"{flags} --after {id}", "true")
    for done in (first, second):
        assert done.exit_code == 0 and words in done.stderr and "ml:" not in done.stderr
        assert f"`allotd cancel {done.stdout.strip()}`" in done.stderr


def test_work_that_waits_its_turn_gets_no_warning_and_a_running_task_can_be_found(allotd, site):
    assert allotd("submit", "--id full --nodes 2 --gpu 2 --ports 2", "sleep", "600").stderr == ""
    for flags in ("--gpu 1", "--nodes 2 --gpu 1", "--after full"):
        assert allotd("submit", flags, "true").stderr == ""
    assert "was submitted before" in allotd("submit", "--id full --nodes 2 --gpu 2 --ports 2", "sleep", "600").stderr
    listed = allotd("list", "--state running").stdout
    assert "127.0.0.1:23200,23201" in listed and "127.0.0.1:23210,23211" in listed
    assert "its address is 127.0.0.1:232" in allotd("explain", "full/rank/1 --no-timeline").stdout
    assert "full/rank/0 is at 127.0.0.1:232" in allotd("explain", "full --no-timeline").stdout
    site.client.cancel_job("full")


@needs_root
def test_a_tenant_finds_its_service(allotd):
    allotd("submit", "--tenant ml --id service --ports 1", "sleep", "600")
    running = json.loads(allotd("explain", "service --tenant ml --json --no-timeline").stdout)["running"]
    assert f"{running['address']}:{running['ports'][0]}" in allotd("list", "--tenant ml").stdout
    allotd("cancel", "--tenant ml service")


def test_a_word_that_is_not_text_is_refused(allotd):
    refused = allotd("submit", "", "cat", os.fsdecode(b"caf\xe9"))
    assert refused.exit_code == 1 and "is not UTF-8 text" in refused.stderr


def test_the_id_of_ended_work_is_refused(allotd):
    assert allotd("submit", "--id nightly --wait", "sh", "-c", "echo once").stdout == "once\n"
    for flags, script in [("", "echo once"), ("--wait", "echo once"), ("", "echo other work")]:
        again = allotd("submit", f"--id nightly {flags}", "sh", "-c", script)
        assert (again.exit_code, again.stdout) == (1, "") and "`allotd rerun nightly`" in again.stderr
    old = allotd("submit", "--id nightly --attach", "sh", "-c", "echo once")
    assert (old.exit_code, old.stdout) == (0, "once\n")


def test_the_client_warns_of_ended_work_or_refuses_it(site, monkeypatch):
    warnings = []
    monkeypatch.setattr("allotd.client.client._log.warning", lambda *words: warnings.append(words))
    work = TaskSubmit("once", {"cpu": 1}, meta={"command": "true"})
    site.client.submit(work, attach=False).outcome(60)
    assert site.client.submit(work, attach=True).had_past and not warnings
    assert site.client.submit(work).state == "ended" and len(warnings) == 1
    with pytest.raises(RejectedError, match="has ended"):
        site.client.submit(work, attach=False)


def test_a_node_is_told_what_torchrun_and_lightning_read(allotd):
    script = "echo $PET_NNODES $PET_NODE_RANK $PET_NPROC_PER_NODE $OMP_NUM_THREADS ${LOCAL_RANK-none} $TASK_HOST"
    done = allotd("submit", "--nodes 2 --gpu 2 --cpu 4 --wait", "sh", "-c", script)
    first, second = (line.split()[1:] for line in sorted(done.stdout.splitlines()))
    assert (first[:5], second[:5]) == (["2", "0", "2", "2", "none"], ["2", "1", "2", "2", "none"])
    assert first[5] != second[5]


@pytest.mark.parametrize(
    ("flags", "place"), [("", "groups/default"), pytest.param("--tenant ml", "tenants/ml", marks=needs_root)]
)
def test_a_secret_reaches_its_task_and_is_kept_nowhere_else(allotd, site, flags, place):
    missing = allotd("submit", f"{flags} --secret TOKEN --wait", "true")
    assert missing.exit_code == 1 and f"put it in {place}/TOKEN" in missing.stderr
    (file := site.here / "secrets" / place / "TOKEN").parent.mkdir(parents=True)
    file.touch(0o600)
    file.write_text("hunter2\n")
    done = allotd(
        "submit", f"{flags} --secret TOKEN --wait", "sh", "-c", 'echo "$TOKEN"; echo $TOKEN | tr a-z 0; echo $TOKEN >&2'
    )
    assert (done.stdout, done.stderr) == ("[secret TOKEN]\n0000002\n", "[secret TOKEN]\n")
    assert eventually(lambda: not any((site.here / "state").glob("*/live/*/*")))
    kept = [path for path in site.here.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert {path.name for path in kept} == {"TOKEN"} and "hunter2" not in str(site.pool.events())

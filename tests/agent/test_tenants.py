"""Tenants' tasks on a host. They use the accounts `nobody` and `daemon`."""

import asyncio
import os
import pwd
import shutil
import tempfile
from pathlib import Path

import pytest

from allotd.agent import processes
from allotd.agent.errors import CannotLaunchError
from allotd.agent.launching import Launcher
from allotd.agent.output_file import read_entries
from allotd.agent.shipping import Shipper
from allotd.messages.events import TaskAssigned
from tests.agent.rig import SUCCESS, Rig
from tests.agent.test_shipping import Run, Writer

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
ML = {"tenant": "ml", "user": "nobody"}
WEB = {"tenant": "web", "user": "daemon"}

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a task as another user")


@pytest.fixture
def here():
    """Unlike pytest's own directories, every user can enter it."""
    directory = Path(tempfile.mkdtemp())
    directory.chmod(0o1777)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
async def rig(here):
    yield (opened := Rig(here))
    await opened.close()


def printed(rig, id):
    attempt = rig.agent._attempts[id, 1]
    with attempt.files.output.open("rb") as file:
        return b"".join(entry.data for entry in read_entries(file, 1 << 20)).decode()


def mounts_of_proc():
    return [line for line in Path("/proc/mounts").read_text().splitlines() if line.split()[1] == "/proc"]


def plan(meta, launcher=None, **fields):
    task = TaskAssigned(1, 1, 0, "ml:t", "g", "h", 1, {}, meta=meta, **ML | fields)
    return (launcher or Launcher({}, 0, engine="podman")).plan(task, "name", Path("/work/name"))


async def test_a_task_runs_as_its_tenants_user_and_has_nothing_of_the_agents(rig, monkeypatch):
    monkeypatch.setenv("CLOUD_KEY", "the agent's")
    await rig.start_agent()
    script = "id -un > /dev/stdout; echo $TASK_ID $TASK_JOB $TRACEPARENT $CLOUD_KEY; cd; pwd"
    rig.start("ml:build/w/0", script, job="ml:build", traceparent=TRACE, **ML)
    assert await rig.finish("ml:build/w/0") == SUCCESS
    user, told, home = printed(rig, "ml:build/w/0").splitlines()
    assert (user, told) == ("nobody", f"build/w/0 build {TRACE}")
    assert Path(home).parent == rig.state.tenants_work


async def test_a_task_reads_nothing_of_another_tenants_or_of_the_agents(rig, here):
    await rig.start_agent()
    rig.start("web:site", f"echo x > own; echo x > {here}/left; echo $$ $TASK_DIR; exec sleep 100", **WEB)
    await rig.until(lambda: (here / "left").exists() and printed(rig, "web:site"))
    pid, directory = printed(rig, "web:site").split()
    (supervisor,) = rig.supervisor_processes()
    private = [f"{directory}/own", here / "left", f"/proc/{pid}/environ", f"/proc/{supervisor.pid}/environ"]
    private += rig.state.path.rglob("*")
    rig.start(
        "ml:look", ["sh", "-c", 'for path; do test -r "$path" && echo "$path"; done; :', "sh", *map(str, private)], **ML
    )
    assert await rig.finish("ml:look") == SUCCESS
    assert len(private) > 10 and printed(rig, "ml:look") == ""


async def test_a_task_sees_no_process_of_another_user(rig):
    if not processes.can_hide_other_users():
        pytest.skip("this process may not mount")
    mounts = mounts_of_proc()
    await rig.start_agent()
    rig.start("web:site", "echo up; exec sleep 100", **WEB)
    await rig.until(lambda: rig.agent._attempts and rig.agent._attempts["web:site", 1].was_run)
    rig.start("ml:look", "id -G; stat -c %U /proc/[0-9]*/ 2> /dev/null | sort -u", **ML)
    assert await rig.finish("ml:look") == SUCCESS
    assert printed(rig, "ml:look").split() == [str(pwd.getpwnam("nobody").pw_gid), "nobody"]
    assert mounts_of_proc() == mounts


async def test_removing_a_tasks_directory_follows_none_of_its_links(rig, here):
    (kept := here / "kept").mkdir()
    (kept / "file").touch()
    await rig.start_agent(keep_seconds=0)
    rig.start("ml:t", f"ln -s {kept} link; ln -s {kept}/file output", **ML)
    assert await rig.finish("ml:t") == SUCCESS
    rig.stop("ml:t", "FINISHED")
    await rig.until(lambda: not any(rig.state.tenants_work.iterdir()))
    assert (kept / "file").stat().st_uid == 0


@pytest.mark.parametrize(
    ("user", "cause"), [(None, "has no `user`"), ("no-such-user", "has no user"), ("root", "never runs as root")]
)
async def test_a_task_that_cannot_run_as_its_user_fails_and_says_why(rig, here, user, cause):
    await rig.start_agent()
    rig.start("ml:t", f"touch {here}/ran", tenant="ml", user=user)
    finish = await rig.finish("ml:t")
    assert finish.failed and not finish.host_fault and cause in finish.result["error"]
    assert not (here / "ran").exists()


def test_an_agent_that_is_not_root_runs_no_tenants_task(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: pwd.getpwnam("nobody").pw_uid)
    with pytest.raises(CannotLaunchError, match="is not root"):
        plan({"command": "true"})


def test_no_task_runs_as_a_user_who_could_read_the_agents_login(here):
    (password := here / "password").touch(0o644)
    launcher = Launcher({}, 0, login_files=[password])
    with pytest.raises(CannotLaunchError, match="could read the login"):
        plan({"command": "true"}, launcher)
    password.chmod(0o600)
    assert plan({"command": "true"}, launcher).user == "nobody"


def test_a_container_has_the_tenants_user_and_no_variable_on_its_command_line():
    launcher = Launcher({}, 0, engine="podman", engine_flags=["--user=0"])
    launch = plan({"image": "registry:5000/team/shell:1", "env": {"TOKEN": "hunter2"}}, launcher)
    account = pwd.getpwnam("nobody")
    assert [word for word in launch.command if word.startswith("--user")][
        -1
    ] == f"--user={account.pw_uid}:{account.pw_gid}"
    assert "hunter2" not in " ".join(launch.command) and "TOKEN=hunter2\n" in launch.container.variables
    assert launch.user is None and launch.environment.keys() == {"TASK_DIR"}  # these are the engine's


@pytest.mark.parametrize(
    "meta",
    [{"image": image} for image in ("docker-archive:/root/a.tar", "oci:images", "dir:../other", "/root/image")]
    + [
        {"image": "shell", "env": env}
        for env in ({"A": "1\nHTTPS_PROXY"}, {"HTTPS_PROXY\nA": "1"}, {"A": "x" * 70_000})
    ],
    ids=lambda meta: str(meta)[:50],
)
def test_the_engine_is_not_made_to_read_the_hosts_files_or_variables(meta):
    with pytest.raises(CannotLaunchError, match="tenant's"):
        plan(meta)


async def test_a_fault_that_only_a_tenants_task_meets_does_not_close_the_host(rig, here):
    engine = here / "podman"
    engine.write_text("#!/bin/sh\necho 'the registry says: no space left on device' >&2; exit 125\n")
    engine.chmod(0o755)
    await rig.start_agent(engine=str(engine))
    rig.start("ml:t", None, image="shell", **ML)
    assert (await rig.finish("ml:t")).host_fault
    assert rig.pool.fault is None


class Stuck(Writer):
    async def write(self, *records):
        await asyncio.Event().wait()


class Missing(Writer):
    async def partitions(self, _):
        return 0


async def test_output_goes_to_its_tenants_topic_whatever_becomes_of_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr("allotd.agent.shipping._LEAVE_SECONDS", 0.01)
    pools = Writer()
    writers = {"stuck": Stuck(), "missing": Missing(), "ml": Writer(), None: pools}
    pools.for_tenant = writers.get
    async with Shipper(pools) as shipper:
        shipping = {}
        for tenant in writers:
            (tmp_path / str(tenant)).mkdir()
            run = Run(tmp_path / str(tenant))
            run.task = TaskAssigned(1, 1, 0, f"{tenant}:t" if tenant else "t", "g", "h", 1, {}, tenant=tenant)
            run.capture.add("stdout", f"of {tenant}".encode())
            run.end()
            shipping[tenant] = shipper.ship(run)
        await asyncio.wait_for(asyncio.gather(shipping["missing"], shipping["ml"], shipping[None]), 30)
    assert (writers["ml"].printed(), pools.printed()) == (b"of ml", b"of None")
    assert {piece.id for piece in writers["ml"].pieces} == {"t"}

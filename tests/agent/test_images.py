"""Pulling images, with a script in the place of the engine. tests/containers and tests/systemd have real ones."""

import asyncio

import pytest

from allotd.agent import processes
from allotd.agent.errors import CannotLaunchError, HostFaultError
from allotd.agent.launching import Launcher
from allotd.messages.events import TaskAssigned
from tests.agent.rig import until

ENGINE = """#!/bin/sh
cd "$(dirname "$0")"
refuse() {{ echo 'a warning' >&2; echo "$1" >&2; exit 125; }}
case $1 in
    image) test -e pulled ;;
    pull) echo "$4" >> pulls; {pull}; touch pulled ;;
    container) {containers} ;;
esac
"""


@pytest.fixture
def prepare(tmp_path):
    def prepare(pull, containers="true", image="shell"):
        engine = tmp_path / "podman"
        if not engine.exists():
            engine.write_text(ENGINE.format(pull=pull, containers=containers))
            engine.chmod(0o755)
        launcher = Launcher({}, 0, engine=str(engine))
        task = TaskAssigned(1, 1, 0, "t", "g", "h", 1, {}, meta={"image": image})
        return launcher.prepare(launcher.plan(task, "name", tmp_path))

    return prepare


async def test_tasks_share_one_pull_and_a_short_name_is_docker_hubs(prepare, tmp_path):
    pull = """[ "$4" != shell ] || refuse 'short-name "shell" did not resolve to an alias'"""
    await asyncio.gather(*(prepare(pull) for _ in range(3)))
    assert (tmp_path / "pulls").read_text().split() == ["shell", "docker.io/shell"]


@pytest.mark.parametrize(
    ("pull", "containers", "error", "cause"),
    [
        ("refuse 'manifest unknown'", "true", CannotLaunchError, "'shell' could not be pulled: manifest unknown"),
        ("refuse 'write layer: no space left on device'", "true", HostFaultError, "cannot use its disk"),
        ("refuse 'no daemon'", "refuse 'no daemon'", HostFaultError, "is not working: no daemon"),
    ],
)
async def test_a_failed_pull_is_the_tasks_fault_or_the_hosts(prepare, tmp_path, pull, containers, error, cause):
    with pytest.raises(error, match=cause):
        await prepare(pull, containers)
    assert (tmp_path / "pulls").read_text() == "shell\n"


@pytest.mark.parametrize("image", ["", "a\0b", "no space left on device", "x" * 200_000], ids=len)
async def test_what_is_no_name_is_the_tasks_fault(prepare, image):
    with pytest.raises(CannotLaunchError, match=r"meta\.image"):
        await prepare("true", image=image)


async def test_a_stop_ends_the_pull(prepare, tmp_path):
    pulling = asyncio.create_task(prepare("echo $$ > draft; mv draft pid; exec sleep 100"))
    await until((tmp_path / "pid").exists)
    pulling.cancel()
    assert await until(lambda: not processes.is_alive(int((tmp_path / "pid").read_text())))

"""An agent whose disk is really full, or read-only."""

import os
import subprocess

import pytest

from tests.agent.rig import SUCCESS

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount a small disk")


@pytest.fixture
def disk(tmp_path):
    (path := tmp_path / "state").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,nr_inodes=200", "none", path], check=True)
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def fill(disk):
    subprocess.run(["cp", "/dev/zero", disk / "filler"], capture_output=True)


def use_up_files(disk):
    subprocess.run("for n in $(seq 200); do touch filler$n; done", shell=True, cwd=disk, capture_output=True)


def make_read_only(disk):
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)


def mend(disk):
    subprocess.run(["mount", "-o", "remount,rw", disk], check=True)
    for filler in disk.glob("filler*"):
        filler.unlink()


@pytest.mark.parametrize("damage", [fill, use_up_files, make_read_only])
async def test_an_agent_that_starts_on_a_bad_disk_says_so_and_recovers(disk, rig, damage):
    damage(disk)
    await rig.start_agent()
    assert str(disk) in rig.pool.fault
    rig.start("early", 'echo >> "$HERE/ran"')
    assert (await rig.finish("early")).host_fault and not rig.lines("ran")
    rig.stop("early")
    await rig.gone("early")
    mend(disk)
    await rig.until(lambda: rig.pool.fault is None)
    rig.start("late", "true")
    assert await rig.finish("late") == SUCCESS


async def test_the_task_that_filled_the_disk_is_blamed_and_costs_the_others_nothing(disk, rig):
    await rig.start_agent()
    await rig.start_gated("succeeds", after="echo result > file")
    os.mkfifo(rig.here / "slow-exit")
    await rig.start_gated("suffers", after='echo result > file; echo $? > "$HERE/met"; cat "$HERE/slow-exit"; exit 1')
    os.mkfifo(rig.here / "full")
    rig.start("fills", 'cp /dev/zero big; echo > "$HERE/filled"; cat "$HERE/full"; exit 1')
    await rig.until(lambda: rig.lines("filled"))
    rig.open_gate("suffers")
    assert await rig.until(lambda: rig.lines("met")) != ["0"]
    (rig.here / "full").write_text("")
    fills = await rig.finish("fills")
    assert fills.failed and not fills.host_fault
    assert "it wrote" in fills.result["error"] and "its directory was removed" in fills.result["error"]
    await rig.until(lambda: rig.pool.fault is None)

    (rig.here / "slow-exit").write_text("")
    suffers = await rig.finish("suffers")
    assert suffers.host_fault and "removed" not in suffers.result["error"]
    rig.open_gate("succeeds")
    assert await rig.finish("succeeds") == SUCCESS
    await rig.until(lambda: rig.pool.fault is None)
    rig.start("later", "false")
    assert not (await rig.finish("later")).host_fault


async def test_a_full_disk_costs_neither_a_successful_task_nor_a_neighbour_its_files(disk, rig):
    await rig.start_agent()
    os.mkfifo(rig.here / "go")
    rig.start("neighbour", 'echo saved > checkpoint; echo > "$HERE/saved"; cat "$HERE/go"; echo more > file')
    await rig.until(lambda: rig.lines("saved"))
    rig.start("hoards", "cp /dev/zero result; true")
    assert await rig.finish("hoards") == SUCCESS
    await rig.until(lambda: rig.pool.fault)
    (rig.here / "go").write_text("")
    assert (await rig.finish("neighbour")).host_fault
    assert list(rig.state.work.glob("*/result")) and list(rig.state.work.glob("*/checkpoint"))


async def test_a_result_outlasts_a_full_disk_and_a_killed_agent_together(disk, rig):
    await rig.start_agent()
    await rig.start_gated("t")
    await rig.kill_agent()
    fill(disk)
    rig.open_gate("t")
    await rig.start_agent()
    assert await rig.finish("t") == SUCCESS
    await rig.kill_agent()
    await rig.start_agent()
    assert await rig.finish("t") == SUCCESS and "is full" in rig.pool.fault

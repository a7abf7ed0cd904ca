"""What the agent tells the pool about real processes, whatever happens to it or to their supervisor."""

import asyncio
import os
import signal
import socket
import subprocess
import time

import msgspec
import psutil
import pytest

from allotd.agent import processes
from allotd.agent.channel import Ended, Inventory
from allotd.agent.link import Link, Supervisors
from allotd.agent.records import AttemptFiles, AttemptOutcome, Launch, save
from allotd.agent.supervisor import _STARTS_IN_A_ROW
from allotd.messages.events import TaskAssigned
from tests.agent.rig import SUCCESS, Finish, until

SAVES_AND_EXITS = "trap 'echo >> \"$HERE/saved\"; exit 0' TERM"
# It leaves its parent, its session and its environment, and ignores SIGTERM.
DAEMON = """(setsid env -i sh -c 'trap "" TERM; echo $$ > "$0"; exec sleep 600' "$HERE/$TASK_ID.daemon" &)"""

with_and_without_groups = pytest.mark.parametrize("control_groups", [True, False])


async def daemon_of(rig, id):
    return int(*await rig.until(lambda: rig.lines(f"{id}.daemon")))


async def test_a_task_waits_for_its_start_after(rig):
    await rig.start_agent()
    for id in ("late", "dropped"):
        rig.start(id, f'echo >> "$HERE/{id}"', start_after=time.time() + 600)
    rig.start("other", "true")
    await rig.finish("other")
    assert len(list(rig.state.work.iterdir())) == 1
    rig.stop("dropped")
    await rig.gone("dropped")
    rig.pool.may_go["late"].set()
    assert await rig.finish("late") == SUCCESS
    assert not rig.lines("dropped") and ("dropped", 1) not in rig.pool.finishes


async def test_an_attempt_that_was_given_back_never_starts(rig):
    await rig.start_agent()
    rig.start("t", "true", start_after=time.time() + 600)
    await rig.until(lambda: "t" in rig.pool.may_go)
    rig.pool.may_go["t"].set()
    rig.agent.leave()
    await rig.deliver_orders()
    assert rig.pool.given_back == [("t", 1)]
    assert not any(rig.state.work.iterdir())


async def test_a_stopped_tasks_exit_0_is_no_success(rig):
    await rig.start_agent()
    await rig.start_gated("t", before=SAVES_AND_EXITS)
    rig.stop("t", "HOST_LOST")
    await rig.gone("t")
    assert rig.lines("saved") and not rig.pool.finishes


async def test_a_stopped_tasks_exit_0_is_no_success_for_the_next_agent_either(rig):
    await rig.start_agent()
    await rig.start_gated("t", before=SAVES_AND_EXITS)
    (supervisor,) = rig.supervisor_processes()
    supervisor.suspend()
    rig.stop("t")
    await rig.deliver_orders()
    await rig.kill_agent()
    supervisor.resume()
    await until(lambda: not rig.supervisor_processes())
    await rig.start_agent()
    assert await rig.finish("t") == Finish({"exit": 0}, failed=True, host_fault=True)


async def test_success_that_crosses_a_stop_is_reported(rig):
    await rig.start_agent()
    pid = await rig.start_gated("t")
    assert rig.agent.is_running("t", 1)
    (supervisor,) = rig.supervisor_processes()
    supervisor.suspend()
    rig.open_gate("t")
    await rig.until(lambda: not processes.is_alive(pid))
    assert not rig.agent.is_running("t", 1)
    rig.stop("t", "TIME_LIMIT")
    await rig.deliver_orders()
    supervisor.resume()
    await rig.gone("t")
    assert rig.pool.finishes == {("t", 1): SUCCESS}


@pytest.mark.parametrize(("second_command", "runs"), [("echo a", ["a"]), ("echo b", ["a", "b"])])
async def test_an_unheard_success_stands_only_for_the_same_work(rig, second_command, runs):
    await rig.start_agent()
    rig.start("t", 'echo a >> "$HERE/runs"')
    await rig.finish("t")
    rig.stop("t", "HOST_LOST")
    rig.start("t", f'{second_command} >> "$HERE/runs"', attempt=2)
    assert await rig.finish("t", 2) == SUCCESS
    assert rig.lines("runs") == runs


async def test_only_the_latest_unheard_successes_are_remembered(rig, monkeypatch):
    monkeypatch.setattr("allotd.agent.agent._UNHEARD_REMEMBERED", 1)
    await rig.start_agent()
    command = 'echo $TASK_ID >> "$HERE/runs"'
    for id in ("old", "new"):
        rig.start(id, command)
        await rig.finish(id)
        rig.stop(id, "HOST_LOST")
    for id in ("old", "new"):
        rig.start(id, command, attempt=2)
        assert await rig.finish(id, 2) == SUCCESS
    assert rig.lines("runs") == ["old", "new", "old"]


async def test_waiting_for_a_stop_is_preparation_and_gone_means_gone(rig):
    await rig.start_agent()
    await rig.start_gated(
        "victim", before="""trap 'read _ < "$HERE/victim.gate"; exit' TERM""", resources={"cpu": 2}, grace=600
    )
    rig.stop("victim", "PREEMPTED")
    rig.start("urgent", "true", resources={"cpu": 1})
    await rig.until(lambda: "urgent" in rig.pool.preparations)
    assert not rig.pool.gone
    await asyncio.sleep(0.1)
    rig.open_gate("victim")
    assert await rig.finish("urgent") == SUCCESS
    await rig.gone("victim")


@with_and_without_groups
async def test_a_stop_or_an_exit_ends_a_tasks_own_daemons_and_no_others(rig, control_groups):
    await rig.start_agent(control_groups=control_groups)
    for id in ("stopped", "exits", "stays"):
        await rig.start_gated(id, before=DAEMON, grace=0.1)
    daemons = [await daemon_of(rig, id) for id in ("stopped", "exits", "stays")]
    rig.stop("stopped")
    await rig.gone("stopped")
    assert list(map(processes.is_alive, daemons)) == [False, True, True]
    rig.open_gate("exits")
    assert await rig.finish("exits") == SUCCESS
    assert list(map(processes.is_alive, daemons)) == [False, False, True]


@with_and_without_groups
async def test_a_killed_supervisors_tasks_are_ended_and_handed_back(rig, control_groups):
    await rig.start_agent(control_groups=control_groups)
    pid = await rig.start_gated("t", before=f"exec 2> /dev/null; {DAEMON}; {SAVES_AND_EXITS}", grace=0.5)
    daemon = await daemon_of(rig, "t")
    rig.supervisor_processes()[0].kill()
    finish = await rig.finish("t")
    assert finish.host_fault and "supervisor" in finish.result["error"]
    assert rig.lines("saved") and not processes.is_alive(pid) and not processes.is_alive(daemon)
    await rig.until(lambda: rig.pool.fault is None)
    rig.start("next", "true")
    assert await rig.finish("next") == SUCCESS


async def test_an_exit_0_as_the_machine_goes_down_is_the_hosts_fault(rig):
    await rig.start_agent()
    pid = await rig.start_gated("t", before=SAVES_AND_EXITS)
    await rig.kill_agent()
    processes.send_signal([rig.supervisor_processes()[0].pid, pid], signal.SIGTERM)  # as systemd does last
    await until(lambda: not rig.supervisor_processes())
    await rig.start_agent()
    finish = await rig.finish("t")
    assert rig.lines("saved") and finish.failed and finish.host_fault and rig.pool.fault is None


async def test_each_agent_has_its_own_supervisor_and_earlier_ones_leave_when_done(rig):
    for id in ("first", "second"):
        await rig.start_agent()
        await rig.start_gated(id, after="exit 5")
        await rig.kill_agent()
    await rig.start_agent()
    assert len(rig.supervisor_processes()) == 3 and sorted(rig.pool.have) == [("first", 1), ("second", 1)]
    rig.open_gate("first")
    rig.stop("second")
    assert await rig.finish("first") == Finish({"exit": 5}, failed=True)
    await rig.gone("second")
    await rig.until(lambda: len(rig.supervisor_processes()) == 1)
    assert [len(rig.lines(id)) for id in ("first", "second")] == [1, 1]


async def test_an_end_that_comes_right_behind_the_inventory_is_not_missed():
    ours, theirs = socket.socketpair()
    with theirs:
        link = Link(ours)
        outcome = AttemptOutcome({"exit": 0})
        theirs.send(msgspec.json.Encoder().encode_lines([Inventory({"t": 1}, {}), Ended("t", outcome)]))
        watches = await link.inventory
        assert await watches["t"].report == outcome
        link.channel.close()


async def test_an_attempt_that_was_recorded_but_never_started_is_left_for_the_pool_to_order_again(rig):
    rig.state.open()
    record(rig, "t")
    await rig.start_agent()
    assert rig.pool.have == []


@pytest.mark.parametrize("is_stopped", [False, True])
async def test_attempts_of_release_0_2_are_taken_over(rig, is_stopped):
    rig.state.open()
    files = record(rig, "t")
    os.mkfifo(control := files.directory / "control")
    script = """head -c 1 > /dev/null; echo '{"result":{"exit":0},"stopped":%s}' > outcome.json"""
    with open(control, "r+b", buffering=0) as pipe:
        old = subprocess.Popen(["sh", "-c", script % str(is_stopped).lower()], stdin=pipe, cwd=files.directory)
    await rig.start_agent()
    assert rig.pool.have == [("t", 1)] and rig.agent.is_running("t", 1)
    if is_stopped:
        rig.stop("t")
        await rig.gone("t")
        assert not rig.pool.finishes
    else:
        control.write_text("x")
        assert await rig.finish("t") == SUCCESS
    old.wait()


def record(rig, id):
    files = AttemptFiles(rig.state.live / "allotd-recorded")
    files.directory.mkdir()
    save(files.task, TaskAssigned(1, 1, 0, id, "g", "host", 1, {}))
    save(files.launch, Launch(["true"], {}, "/", time=0, grace=1, output_bytes=1))
    return files


async def test_a_supervisor_with_no_file_descriptors_left_hands_work_back_and_keeps_the_rest(rig):
    await rig.start_agent()
    await rig.start_gated("runs")
    (supervisor,) = rig.supervisor_processes()
    limits = supervisor.rlimit(psutil.RLIMIT_NOFILE)
    supervisor.rlimit(psutil.RLIMIT_NOFILE, (supervisor.num_fds() + 3, limits[1]))
    rig.start("refused", "true")
    assert (await rig.finish("refused")).host_fault and "Too many open files" in rig.pool.fault
    rig.open_gate("runs")
    assert await rig.finish("runs") == SUCCESS
    supervisor.rlimit(psutil.RLIMIT_NOFILE, limits)
    await rig.until(lambda: rig.pool.fault is None)


async def test_deep_and_read_only_directories_are_removed(rig):
    await rig.start_agent(keep_seconds=0)
    (rig.here / "outside").mkdir(mode=0o500)
    nest = "mkdir -p " + "/".join("d" * 1200)
    rig.start("t", f'{nest}; mkdir -p a/b; touch a/b/c; ln -s "$HERE/outside" a/b/link; chmod 0 a/b; chmod 500 a .')
    assert await rig.finish("t") == SUCCESS
    rig.stop("t", "FINISHED")
    await rig.until(lambda: not any(any(path.iterdir()) for path in (rig.state.work, rig.state.live, rig.state.ended)))
    assert (rig.here / "outside").stat().st_mode & 0o777 == 0o500


async def test_an_end_is_told_in_the_middle_of_a_long_run_of_starts(rig):
    rig.state.open()
    link = Supervisors(rig.state.supervisors, rig.state.live, os.environ).own()
    attempts = [AttemptFiles(rig.state.live / str(number)) for number in range(_STARTS_IN_A_ROW + 1)]
    for files in attempts:
        files.directory.mkdir()
    # The supervisor stands still as it opens each of these, until there is a reader.
    os.mkfifo(attempts[1].output)
    os.mkfifo(attempts[-1].output)
    launch = Launch(["sh", "-c", "echo $$ >> pids"], {}, str(rig.here), time=0, grace=1, output_bytes=1)
    watches = [link.run(files.directory.name, launch) for files in attempts]
    (first,) = await until(lambda: rig.lines("pids"))
    await until(lambda: not processes.is_alive(int(first)))
    os.close(os.open(attempts[1].output, os.O_RDONLY))
    await until(watches[0].report.done)
    os.close(os.open(attempts[-1].output, os.O_RDONLY))
    assert not any(outcome.failed for outcome in await asyncio.gather(*(watch.report for watch in watches)))
    link.channel.close()

"""`allotd agent`, with a real broker, a real worker and real processes."""

import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from allotd.agent import cgroups
from allotd.client import HostRemove, events
from tests.broker.processes import eventually

NVIDIA_SMI = """#!/bin/sh
for n in 0 1 2; do echo "$n, GPU-$n, NVIDIA H100 80GB HBM3, 550.163.01, 81559, Disabled"; done
"""


def gated(gate, status=0):
    """Notes each of its runs, and waits for the test's word."""
    return f'echo $$ >> "$HERE/{gate}"; until [ -e "$HERE/{gate}.go" ]; do sleep 0.05; done; exit {status}'


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_how_commands_end(site):
    site.start_agent("--engine", "none", resources={"cpu": 9})
    marker = site.here / "ran on the host"
    tasks = {
        "../words": site.submit("../words", ["sh", "-c", 'test "$A $B" = "x 2"'], meta={"env": {"A": "x", "B": 2}}),
        "status": site.submit("status", "exit 3"),
        "signal": site.submit("signal", "kill -9 0"),
        "missing": site.submit("missing", ["no-such-program"]),
        "nul": site.submit("nul", ["echo", "\0"]),
        "unfit": site.submit("unfit", 7),
        "none": site.submit("none", None),
        "image": site.submit("image", ["touch", str(marker)], meta={"image": "debian"}),
    }
    ends = {name: task.outcome(60) for name, task in tasks.items()}
    assert [name for name, end in ends.items() if end.reason != "FAILED"] == ["../words"]
    assert [ends[name].result["exit"] for name in list(ends)[:5]] == [0, 3, 137, 127, 126]
    causes = ["signal 9", "no-such-program", "null byte", "meta.command", "no meta.command", "Podman"]
    for name, cause in zip(list(ends)[2:], causes, strict=True):
        assert cause in ends[name].result["error"]
    assert not marker.exists()

    second = site.start_agent(wait=False)
    assert second.wait() == 2 and "another agent" in second.output()


def test_it_finds_the_machine_and_tells_a_task_its_share(site):
    (site.here / "nvidia-smi").write_text(NVIDIA_SMI)
    (site.here / "nvidia-smi").chmod(0o755)
    env = {"PATH": f"{site.here}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "2"}
    said = site.start_agent("--ports", "23000-23001", resources="found", env=env).output()
    assert f'"cpu": {len(os.sched_getaffinity(0))}' in said and '"gpu": 1' in said and '"model": "h100"' in said
    report = 'echo "$CUDA_VISIBLE_DEVICES $TASK_GPU_SHARE $TASK_PORTS $TASK_ID $TASK_ATTEMPT" > "$HERE/seen"'
    assert site.result("t", report, resources={"gpu": 0.25, "memory": "64Mi"}, ports=2) == {"exit": 0}
    assert site.lines("seen") == [f"2 0.25 23000,23001 {site.name}-t 1"]


def test_the_agents_password_does_not_reach_a_task(site):
    secret = f"secret-{site.name}"
    agent = site.start_agent(env={"ALLOTD_TLS_KEY_PASSWORD": secret, "COPY": secret})
    environments = f"cat /proc/$$/environ /proc/$PPID/environ /proc/{agent.process.pid}/environ"
    site.result("t", f'for text in HERE= {secret}; do {environments} | grep -ac $text; done > "$HERE/seen"')
    assert site.lines("seen") == ["1", "0"]


def test_tasks_run_as_another_user_or_the_agent_refuses(site):
    agent = site.start_agent("--user", "nobody", wait=os.geteuid() == 0)
    if os.geteuid() == 0:
        assert site.result("t", f'touch mine && test "$(id -u)" = {pwd.getpwnam("nobody").pw_uid}') == {"exit": 0}
    else:
        assert agent.wait() == 2 and "runs as root" in agent.output()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give --user")
def test_another_user_can_reach_its_directory_though_the_default_state_is_private(site):
    (home := site.here / "home").mkdir(mode=0o700)
    site.start_agent("--user", "nobody", "--state", str(home / "allotd"), env={"XDG_STATE_HOME": str(home)})
    (state,) = (home / "allotd").iterdir()
    try:
        assert site.result("t", 'cd / && touch "$TASK_DIR/mine" "$HOME/mine"') == {"exit": 0}
        assert home.stat().st_mode & 0o777 == 0o700
    finally:
        shutil.rmtree(Path("/var/lib/allotd", state.name))


def test_a_task_is_held_to_its_cpu_and_memory_or_the_agent_says_that_it_is_not(site):
    said, parents = site.start_agent(resources={"cpu": 1, "memory": "1Gi"}).output(), cgroups.find_parents()
    assert ("tasks are not held" in said) == (len(parents) < 2)
    if "memory" in parents:
        hog = f"{sys.executable} -c 'b\"x\" * (400 << 20)'; true"
        outcome = site.submit("hog", hog, resources={"memory": "64Mi"}).outcome(60)
        assert outcome.reason == "FAILED" and "killed for memory: its limit is 64 MiB" in outcome.result["error"]
    if "cpu" in parents:
        task = site.submit("slow", gated("slow"), resources={"cpu": 0.25})
        (pid,) = site.await_lines("slow")
        name = Path(psutil.Process(int(pid)).cwd()).name
        (limit,) = (path for file in ("cpu.max", "cpu.cfs_quota_us") if (path := parents["cpu"] / name / file).exists())
        assert limit.read_text().split()[0] == "25000" and pid in (limit.parent / "cgroup.procs").read_text().split()
        (site.here / "slow.go").touch()
        task.outcome(60)
        assert not limit.parent.exists()


def test_stopping_ends_the_whole_tree_before_its_room_is_used_again(site):
    site.start_agent(resources={"cpu": 3, "gpu": 1})
    daemon = """(setsid env -i sh -c 'trap "" TERM; echo $$ > "$0"; exec sleep 600' "$HERE/daemon" &); sleep 600"""
    victim = site.submit("victim", daemon, resources={"gpu": 1}, grace=1)
    (pid,) = site.await_lines("daemon")
    following = site.submit("following", f"! kill -0 {pid}", resources={"gpu": 1})
    site.client.cancel(victim.id)
    assert following.outcome(60).result == {"exit": 0}

    assert site.result("straggler", 'setsid sleep 600 & echo $! > "$HERE/straggler"') == {"exit": 0}
    assert not alive(*site.lines("straggler"))


def test_victims_are_signalled_at_once_and_hold_up_nothing_else(site):
    site.start_agent()
    stubborn = f"""trap 'echo $TASK_ID >> "$HERE/signalled"' TERM; {gated("victims")}"""
    victims = [site.submit(id, stubborn, grace=600) for id in "ab"]
    pids = site.await_lines("victims", 2)
    for victim in victims:
        site.client.cancel(victim.id)
    site.await_lines("signalled", 2)
    large = site.submit("large", 'touch "$HERE/large"', resources={"cpu": 2})
    assert site.result("small", "true") == {"exit": 0}
    assert large.state == "running" and not (site.here / "large").exists() and all(map(alive, pids))
    (site.here / "victims.go").touch()
    assert large.outcome(60).result == {"exit": 0}


def test_a_killed_agent_neither_reruns_work_nor_leaks_capacity(site):
    agent = site.start_agent()
    ends, lasts, cancelled = [site.submit(gate, f"echo before; {gated(gate, 5)}") for gate in "abc"]
    pids = [site.await_lines(gate)[0] for gate in "abc"]
    agent.kill()
    (site.here / "a.go").touch()
    assert eventually(lambda: not alive(pids[0]))
    site.client.cancel(cancelled.id)
    missed = site.submit("missed", "true", max_attempts=1)
    assert alive(pids[2])

    site.start_agent()
    assert ends.outcome(60).result == {"exit": 5}
    assert missed.outcome(60).result == {"exit": 0}
    assert alive(pids[1]) and not alive(pids[2])
    (site.here / "b.go").touch()
    assert lasts.outcome(60).result == {"exit": 5}
    assert [len(site.lines(gate)) for gate in "abc"] == [1, 1, 1]
    assert site.allotd("logs", lasts.id).stdout == b"before\n"
    assert site.result("whole", "true", resources={"cpu": 3}, timeout=0) == {"exit": 0}


def test_work_that_finished_while_the_lease_ran_out_is_not_rerun(site):
    agent = site.start_agent("--lease", "3")
    task = site.submit("t", gated("t"))
    (pid,) = site.await_lines("t")
    agent.kill()
    (site.here / "t.go").touch()
    assert eventually(lambda: isinstance(task.latest, events.TaskPending) and not alive(pid))
    site.start_agent()
    assert task.outcome(60).result == {"exit": 0}
    assert (task.placed().attempt, len(site.lines("t"))) == (2, 1)


def test_work_that_went_down_with_the_machine_is_placed_again(site):
    agent = site.start_agent()
    task = site.submit("t", gated("t"))
    process = psutil.Process(int(*site.await_lines("t")))
    agent.kill()
    for each in (process.parent(), process):
        each.kill()
    site.start_agent()
    site.await_lines("t", 2)
    (site.here / "t.go").touch()
    assert (task.outcome(60).reason, task.placed().attempt) == ("FINISHED", 2)


def test_tasks_run_on_through_a_move_to_another_pool(site, allotd_idle_pool):
    agent = site.start_agent()
    task = site.submit("t", gated("t"))
    site.await_lines("t")
    agent.stop()
    moving = [sys.executable, "-m", "allotd", "import", "-", *allotd_idle_pool.flags]
    subprocess.run(moving, input=site.allotd("export", "--state-only").stdout, check=True, timeout=120)
    site.start_agent(*allotd_idle_pool.flags, wait=False)
    allotd_idle_pool.start_worker()
    (site.here / "t.go").touch()
    assert allotd_idle_pool.wait_for("task.released", id=task.id)["result"] == {"exit": 0}
    assert len(site.lines("t")) == 1


def test_it_leaves_on_a_signal_and_stops_when_its_host_is_removed(site):
    agent = site.start_agent()
    task = site.submit("t", gated("t"))
    (pid,) = site.await_lines("t")
    agent.stop()
    assert agent.process.returncode == 0 and alive(pid)
    later = site.submit("later", "true")
    assert later.state == "waiting"

    agent = site.start_agent("--lease", "6")
    assert later.outcome(60).result == {"exit": 0} and task.placed().attempt == 1
    site.client.apply(HostRemove(f"{site.name}-a"))
    assert agent.wait() == 3 and "removed from the pool" in agent.output()
    assert eventually(lambda: not alive(pid))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--resources", '{"cpus": 1}'], "cpu"),
        (["--resources", "cpu=1"], "JSON object"),
        (["--ports", "9-1"], "ports"),
        (["--state", "/dev/null/state"], "cannot keep state"),
    ],
)
def test_bad_settings_are_named(site, flags, words):
    done = site.allotd("agent", "--state", str(site.here), *flags)
    assert done.returncode == 2 and words in done.stderr.decode() and b"Traceback" not in done.stderr

"""Runs the lines of docs/slurm.md on two agents, with scripts in the place of the team's programs.

tests/pytorch runs the recipe for several nodes with the real ones.
"""

import re
import shlex
import socket
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from allotd.cli.main import main
from tests.agent.conftest import pool  # noqa: F401
from tests.broker.processes import eventually
from tests.docs.slurm_page import PAGE, block, two_hosts

FILES = {
    "job.sh": 'echo "$SEED ${#HF_TOKEN} $TASK_HOST" >> jobs; echo training; exec sleep 600',
    "secrets/groups/vision/HF_TOKEN": "hunter2",
    "resumable.py": block("Checkpointing", "python"),
    "venv/bin/python": f"""#!/bin/sh
        case "$*" in
            resumable.py) exec {sys.executable} -S resumable.py ;;
            "train.py --seed 5") [ -e failed ] || {{ touch failed; exit 3; }} ;;
            prepare.py) mkdir scratch ;;
        esac
        echo "$*" >> ran""",
    "venv/bin/torchrun": '#!/bin/sh\necho "$PET_NODE_RANK of $PET_NNODES, with $PET_NPROC_PER_NODE"',
    "venv/bin/jupyter": f"""#!{sys.executable} -S
import socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[-1])))
print("listening", flush=True)
server.accept()[0].send(b"notebook")""",
}


@pytest.fixture(scope="module")
def team(pool, tmp_path_factory):  # noqa: F811
    here = tmp_path_factory.mktemp("project")
    for name, text in FILES.items():
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(text)
        (here / name).chmod(0o700)
    pool.send({"type": "quota.set", "group": "vision", "max": {"gpu": 8}})
    with two_hosts(pool, here, here / "venv") as opened:
        yield opened


@pytest.fixture
def run(team, monkeypatch):
    """Runs one line in the test's own process, which is quicker than a shell."""
    monkeypatch.chdir(team.here)
    (team.here / "ran").unlink(missing_ok=True)

    def run(line):
        command, _, file = line.partition(" > ")
        done = CliRunner().invoke(main, shlex.split(command)[1:], env=team.env, catch_exceptions=False)
        assert done.exit_code == 0, f"{line}\n{done.output}"
        if file:
            Path(file).write_text(done.stdout)
        return done.stdout

    return run


def test_the_everyday_commands(team, run):
    printed = {}
    for slurm, line in re.findall(r"^\| `([^`]*)`.* \| `(allotd .*)` \|$", PAGE, re.MULTILINE):
        if line.startswith("allotd logs"):
            team.await_lines("jobs", 3)
            assert eventually(lambda line=line: run(line))
        printed[slurm] = run(line)
    assert len(printed) == PAGE.count(" | `allotd ")
    assert {"1 7 gpu-1", "1 7 gpu-2"} & set(team.lines("jobs")) and " 0 gpu-2" in team.lines("jobs")
    assert printed["srun -w gpu-1 hostname"].strip() == socket.gethostname()
    assert printed["srun -n 2 hostname"].count(socket.gethostname()) == 2
    assert printed["cat slurm-42.out"] == "training\n" and "train is running" in printed["scontrol show job 42"]
    assert printed["scontrol requeue 42"].strip() in printed["scancel -A vision"].split()
    assert "train" in printed["squeue -A vision"] and "train" in printed["sacct -P"]
    assert "gpu-2" in printed["sinfo -N"] and "vision" in printed["sacctmgr dump"]


def test_a_sweep(team, run):
    for line in block("A sweep").splitlines():
        run(line)
    *first, report, again = team.lines("ran")
    assert sorted(first) == [f"train.py --seed {seed}" for seed in range(8) if seed != 5]
    assert (report, again) == ("report.py", "train.py --seed 5")


def test_a_pipeline(team, run):
    team.shell(block("A pipeline"))
    assert team.lines("ran") == ["prepare.py", "train.py"] and not (team.here / "scratch").exists()


def test_checkpointing(team, run):
    run(block("Checkpointing"))
    assert eventually(lambda: "starting at step 0" in run("allotd logs long"))
    run("allotd submit --priority 1 --nodes 2 --gpu 4 --wait -- true")
    step = (team.here / "checkpoint").read_text()
    assert int(step) > 0 and eventually(lambda: f"starting at step {step}" in run("allotd logs long"))
    run("allotd update long --time-limit 0.1s")
    assert team.client.get("long").outcome(60).reason == "TIME_LIMIT"
    assert eventually(lambda: (team.here / "checkpoint").read_text() not in ("", step))
    step = (team.here / "checkpoint").read_text()
    again = run(re.search(r"`(allotd rerun long)`", PAGE)[1]).strip()
    assert eventually(lambda: f"starting at step {step}" in run(f"allotd logs {again}"))
    run(f"allotd cancel {again}")


def test_several_nodes(team, run):
    with_torchrun, with_lightning = block("Several nodes").splitlines()
    assert sorted(run(with_torchrun).splitlines()) == ["[rank/0] 0 of 2, with 2", "[rank/1] 1 of 2, with 2"]
    run(with_lightning)
    assert team.lines("ran") == ["fit.py", "fit.py"]


def test_a_notebook(run):
    start, find = block("A notebook").splitlines()
    run(start)
    assert eventually(lambda: "listening" in run("allotd logs notebook"))
    address, port = re.search(r"notebook .* (\S+):(\d+)$", run(find), re.MULTILINE).groups()
    with socket.create_connection((address, int(port)), 60) as connection:
        assert connection.recv(100) == b"notebook"

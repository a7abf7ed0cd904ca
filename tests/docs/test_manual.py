"""Runs the code blocks of the README and the manual, and checks their links."""

import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from allotd.broker.processes import ChildProcess

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md")))}
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

# Pages whose blocks need more than a shell, and the tests that read and run them.
RUN_ELSEWHERE = {
    "agent": "tests/agent/test_commands.py",
    "capacity": "tests/answers/test_docs.py",
    "commands": "tests/answers/test_docs.py",
    "questions": "tests/answers/test_docs.py",
    "runbook": "tests/answers/test_docs.py",
    "submitting": "tests/agent/test_commands.py",
    "README": "tests/docs/test_tutorial.py",
    "tutorial": "tests/docs/test_tutorial.py",
    "client": "tests/client",
    "deploy": "tests/containers",
    "executors": "tests/client/test_executor.py",
    "kubernetes": "tests/kubernetes/test_setup.py",
    "plugins": "tests/engine/test_plugins.py",
    "renting": "tests/provisioner/test_command.py",
    "slurm": "tests/docs/test_slurm.py",
    "testing": "tests/broker/test_fixtures.py",
}
SELF_CONTAINED = sorted(PAGES.keys() - RUN_ELSEWHERE.keys() - {"running"})


def blocks(page):
    found = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in found if language != "text"]


def shell(code, cwd=ROOT, variables=(), **options):
    command = ["bash", "-euo", "pipefail", "-c", code]
    env = ENVIRONMENT | dict(variables)
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=180, **options)
    assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"
    return done.stdout


def start(stack, log, command, sign):
    process = ChildProcess(["bash", "-c", f"exec {command}"], log, ENVIRONMENT)
    stack.callback(process.stop)
    deadline = time.monotonic() + 180
    while sign not in process.output():
        assert process.running and time.monotonic() < deadline, process.output()
        time.sleep(0.1)


@pytest.mark.parametrize("block", [block for page in SELF_CONTAINED for block in blocks(page)], ids=lambda b: b[1][:50])
def test_a_block_runs(block):
    language, code = block
    assert language in ("sh", "json"), "nothing runs this kind of block"
    assert shell(code) if language == "sh" else shell("allotd simulate -", input=code)


def test_the_page_on_running_a_worker_holds(tmp_path, allotd_idle_pool):
    (_, command), (_, settings) = blocks("running")
    command = command.strip().replace("localhost:9092", allotd_idle_pool.brokers)
    with ExitStack() as stack:
        start(stack, tmp_path / "log", command.replace("default", allotd_idle_pool.name) + " --http off", "leading")
    # Its brokers are made up, so they are left out.
    (tmp_path / "allotd.toml").write_text(re.sub(r"brokers = .*", "", settings))
    assert "allotd.gpu.tasks" in shell(f"allotd topics --json --config {tmp_path / 'allotd.toml'}")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_map_of_the_code_names_what_exists_and_every_package():
    named = set(re.findall(r"`([\w/]+(?:/|\.py))`", PAGES["code"].read_text()))
    source = ROOT / "worker/allotd"
    assert [name for name in named if not (source / name).exists() and not (ROOT / name).exists()] == []
    assert {f"{init.parent.relative_to(source)}/" for init in source.glob("*/**/__init__.py")} <= named

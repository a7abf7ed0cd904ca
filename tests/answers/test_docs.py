"""Runs every command on the pages about commands, in order, and compares any output that is shown after it."""

import json
import re
import shlex
from typing import get_args

import pytest

from allotd.messages.codes import WaitReason
from tests.docs.test_manual import ROOT, shell

PAGES = ("commands", "questions", "runbook", "capacity")
NEEDS_A_SHELL = re.compile(r"[|<>]|\$\(")


def blocks(page, *, live):
    found = re.findall(r"```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", (ROOT / f"docs/{page}.md").read_text(), re.S)
    return [
        (commands, shown)
        for commands, shown in found
        if live == any("--file" not in line for line in commands.splitlines())
    ]


@pytest.fixture
def run(allotd, tmp_path, monkeypatch):
    """In this process where it can, since each new one loads the kernels again."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)

    def run(commands, shown, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        for command in commands.splitlines():
            if NEEDS_A_SHELL.search(command):
                printed = shell(command, cwd=tmp_path, variables=variables)
                continue
            program, *words = shlex.split(re.sub(r"\$(\w+)", lambda found: variables[found[1]], command))
            result = allotd(*words)
            assert program == "allotd" and result.output, command
            printed = result.stdout
        assert printed == shown or not shown

    return run


@pytest.mark.parametrize(
    "block", [block for page in (*PAGES, "renting") for block in blocks(page, live=False)], ids=lambda b: b[0][:60]
)
def test_a_block_about_a_file_runs_as_shown(block, run):
    run(*block)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, live=True)])
def test_a_pages_blocks_run_on_a_live_pool(page, run, allotd_pool):
    pool, lines = allotd_pool, map(json.loads, (ROOT / "examples/cluster.jsonl").read_text().splitlines())
    pool.send(*({name: value for name, value in line.items() if name not in ("at", "duration")} for line in lines))
    pool.wait_for("task.pending", id="report-2")
    addresses = {"ALLOTD_BROKERS": pool.brokers, "ALLOTD_POOL": pool.name}
    for block in blocks(page, live=True):
        run(*block, **addresses, NEW_BROKERS=pool.brokers, NEW_POOL=f"{pool.name}.new")


def test_the_runbook_has_every_alert_and_every_reason():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text())
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert {*alerts, *get_args(WaitReason)} <= set(rows)

"""Runs every command in the runbook and the page on capacity, and compares any output that follows it."""

import json
import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCKS = [
    block
    for page in ("runbook", "capacity")
    for block in re.findall(r"```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", (ROOT / f"docs/{page}.md").read_text(), re.S)
]


@pytest.mark.parametrize(("commands", "shown"), BLOCKS, ids=[commands.split("\n")[0] for commands, _ in BLOCKS])
def test_a_block_runs_as_shown(commands, shown, allotd, request, monkeypatch):
    monkeypatch.chdir(ROOT)
    if "$BROKERS" in commands:
        pool = request.getfixturevalue("allotd_pool")
        lines = map(json.loads, Path("examples/cluster.jsonl").read_text().splitlines())
        pool.send(*({name: value for name, value in line.items() if name not in ("at", "duration")} for line in lines))
        pool.wait_for("task.pending", id="report-2")
        commands = commands.replace("$BROKERS", pool.brokers).replace("$POOL", pool.name)
    for command in commands.splitlines():
        program, *words = shlex.split(command)
        result = allotd(*words)
        assert program == "allotd" and result.output
    if shown:
        assert result.stdout == shown

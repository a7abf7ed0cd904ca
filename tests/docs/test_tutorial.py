"""Follows the README and the tutorial from top to bottom, and compares what is printed with what they show."""

import re
from contextlib import ExitStack

import pytest

from allotd.broker import free_port
from allotd.broker.processes import ChildProcess
from tests.docs.test_manual import ENVIRONMENT, PAGES, ROOT, start

# tests/demo runs the demo, and tests/packaging installs with pip.
RUN_ELSEWHERE = ("make ", "python3 -m venv", "sudo apt-get")
SEPARATOR = "=== the next block ==="


def steps(page):
    """Each shell block, with the output that is shown below it."""
    return re.findall(
        r"^```sh\n(.*?)\n```\n(?:\n```text\n(.*?)```)?", PAGES[page].read_text(), re.DOTALL | re.MULTILINE
    )


def shape(line):
    """Times and use differ from run to run, and with them the widths of columns."""
    return " ".join(re.sub(r"\d{4}-\d\d-\d\dT\S+|[\d.]+ (s|min)\b|\d+\.\d+", "#", line).split())


@pytest.mark.integration
@pytest.mark.parametrize("page", ["README", "tutorial"])
def test_a_newcomer_can_follow(page, tmp_path):
    settings = f"ALLOTD_BROKERS= XDG_STATE_HOME={tmp_path} XDG_CONFIG_HOME={tmp_path}"
    typed = []
    with ExitStack() as stack:
        for code, shown in steps(page):
            code = code.replace("/tmp/", f"{tmp_path}/").replace(". .venv/bin/activate", "")
            if code.startswith(("allotd dev", "make dev")):
                command = f"env {settings} {code.replace('make', 'allotd')} --page-port {free_port()}"
                start(stack, tmp_path / "first terminal.log", command, "is ready")
            elif not code.startswith(RUN_ELSEWHERE):
                typed.append((code, shown))
        script = f"\necho '{SEPARATOR}'\n".join(code for code, _ in typed)
        script = f"cd {ROOT}; export {settings}; trap 'kill $(jobs -p); sleep 2' ERR\n{script}\nwait"
        terminal = ChildProcess(
            ["timeout", "--foreground", "300", "bash", "-ec", script],
            tmp_path / "terminal.log",
            ENVIRONMENT,
        )
        assert terminal.wait() == 0, terminal.output()
    for (code, shown), printed in zip(typed, terminal.output().split(SEPARATOR), strict=True):
        missing = {*map(shape, shown.splitlines())} - {*map(shape, printed.splitlines()), "...", ""}
        assert not missing, f"{code}\n{printed}"


def test_the_packages_that_the_tutorial_installs_are_those_that_the_tests_run_on():
    (command,) = (code for code, _ in steps("tutorial") if code.startswith("sudo apt-get install"))
    installed = re.findall(r"([\w.-]+):", (ROOT / ".ci/install-tools").read_text())
    assert set(command.split()[3:]) - {"python3-venv"} <= set(installed)

"""Follows the README and the tutorial from top to bottom, and compares what is printed with what they show."""

import re
from contextlib import ExitStack

import pytest

from allotd.broker import free_port
from allotd.broker.processes import ChildProcess
from tests.docs.test_manual import ENVIRONMENT, PAGES, ROOT, start

ADDRESS = "127.0.0.1:9092"
# A command that has a terminal to itself, and what it prints once the reader may go on.
SERVERS = {"allotd run": "leading", "allotd agent": "ready"}
# tests/demo runs the demo, and tests/packaging installs with pip.
RUN_ELSEWHERE = ("make ", "python3 -m venv", "sudo apt-get")
CLEAN_UP = "allotd cancel --group research; allotd cancel --group web; sleep 2"  # tasks outlive their agents
SEPARATOR = "=== the next block ==="


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    port = free_port()
    with ExitStack() as stack:
        start(stack, tmp_path_factory.mktemp("broker") / "log", f"allotd broker --port {port}", "is ready")
        yield f"127.0.0.1:{port}"


def steps(page):
    """Each shell block, with the output that is shown below it."""
    return re.findall(
        r"^```sh\n(.*?)\n```\n(?:\n```text\n(.*?)```)?", PAGES[page].read_text(), re.DOTALL | re.MULTILINE
    )


def shape(line):
    """Times and use differ from run to run, and with them the widths of columns."""
    return " ".join(re.sub(r"\d{4}-\d\d-\d\dT\S+|[\d.]+ (s|min)\b|\d+\.\d+", "#", line).split())


@pytest.mark.parametrize("page", ["README", "tutorial"])
def test_a_newcomer_can_follow(page, address, tmp_path):
    settings = f"ALLOTD_POOL={page.lower()} ALLOTD_HTTP=off XDG_STATE_HOME={tmp_path}"
    typed = []
    with ExitStack() as stack:
        for code, shown in steps(page):
            code = (
                code.replace(ADDRESS, address).replace("/tmp/", f"{tmp_path}/").removeprefix(". .venv/bin/activate\n")
            )
            if code in SERVERS:
                command = f"env ALLOTD_BROKERS={address} {settings} {code}"
                start(stack, tmp_path / f"{code}.log", command, SERVERS[code])
            elif code != "allotd broker" and not code.startswith(RUN_ELSEWHERE):
                typed.append((code, shown))
        script = f"\necho '{SEPARATOR}'\n".join(code for code, _ in typed)
        script = f"cd {ROOT}; export {settings}; trap '{CLEAN_UP}' ERR\n{script}\nwait"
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

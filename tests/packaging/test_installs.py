"""What users install works away from the checkout, with only its declared dependencies."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.packaging.installation import Installation

# Root writes to anything, unless it gives up this capability.
OBEYING_PERMISSIONS = ["setpriv", "--inh-caps=-all", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    home = tmp_path_factory.mktemp("installation")
    yield Installation(home)
    shutil.rmtree(home)


def test_a_wheel_runs_the_demo_on_kafka_from_a_read_only_install(installation):
    installation.run(sys.executable, "-m", "pip", "wheel", "--no-deps", installation.source)
    installation.install(next(installation.home.glob("allotd-*-py3-none-any.whl")))
    installation.run("chmod", "-R", "a-w", installation.venv)
    try:
        assert subprocess.run([*OBEYING_PERMISSIONS, "touch", installation.venv / "new"]).returncode != 0
        shown = installation.run(*OBEYING_PERMISSIONS, installation.venv / "bin/allotd", "demo", "--seconds=1")
    finally:
        installation.run("chmod", "-R", "u+w", installation.venv)
    assert "on Apache Kafka" in shown
    assert "task.assigned" in shown


def test_an_install_from_git_runs_the_demo_and_loads_every_command(installation):
    installation.install(f"git+file://{installation.source}")
    shown = installation.run(installation.venv / "bin/allotd", "demo", "--seconds=1", PATH="")
    assert "task.assigned" in shown
    load = "from allotd.cli.main import *; print(*(main.get_command(None, name).help for name in COMMANDS))"
    assert "standby" in installation.run(installation.venv / "bin/python", "-c", load)

"""What users install works away from the checkout, with only its declared dependencies."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Root writes to anything, unless it gives up this capability.
OBEYING_PERMISSIONS = ["setpriv", "--inh-caps=-all", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


class Installation:
    """One environment for both ways of installing, so that they share their dependencies and compiled kernels."""

    def __init__(self, home):
        self.home, self.source, self.venv = home, home / "source", home / "venv"
        shutil.copytree(ROOT / "worker", self.source / "worker", ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
            shutil.copy(ROOT / name, self.source)
        git = ["git", "-C", self.source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "--message=source"]):
            self.run(*git, *step)
        self.run(sys.executable, "-m", "venv", "--without-pip", self.venv)

    def run(self, *command, **env):
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        env = inherited | {"NUMBA_CACHE_DIR": str(self.home / "kernels")} | env
        done = subprocess.run(command, cwd=self.home, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, requirement):
        pip = [sys.executable, "-m", "pip", "--python", self.venv / "bin/python"]
        self.run(*pip, "uninstall", "--yes", "allotd")
        self.run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", requirement)
        (installed,) = self.venv.glob("lib/*/site-packages/allotd")
        assert files_in(installed) == files_in(self.source / "worker/allotd")
        self._lend_kernels(installed)

    def _lend_kernels(self, installed):
        """Numba files compiled code under its source's directory. Without this loan the test takes a minute longer."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "allotd/kernels"
        for compiled in cache.glob(f"*/{shelf_of(ROOT / 'worker/allotd')}"):
            lent = self.home / "kernels" / compiled.parent.name / shelf_of(installed)
            shutil.copytree(compiled, lent, dirs_exist_ok=True)


def shelf_of(package):
    return f"kernels_{hashlib.sha1(str(package / 'kernels').encode()).hexdigest()}"


def files_in(directory):
    return {path.relative_to(directory) for path in directory.rglob("*") if "__pycache__" not in path.parts}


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

"""A copy of the source in a repository of its own, and an empty environment to install it in."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


class Installation:
    """One environment for both ways of installing, so that they share their dependencies and compiled kernels."""

    def __init__(self, home):
        self.home, self.source, self.venv = home, home / "source", home / "venv"
        shutil.copytree(ROOT / "worker", self.source / "worker", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copytree(ROOT / "client", self.source / "client", symlinks=True)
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

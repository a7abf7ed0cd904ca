"""The two wheels, installed with pip away from the checkout: alone, one over the other, and from git."""

import shutil
import sys

import pytest

from tests.packaging.installation import ROOT, Installation, files_in
from tests.packaging.light import ADVICE, MOST_BYTES, check_everyday_work, run


class Environment(Installation):
    def pip(self, *words):
        """With the versions that a user would get, and not those of constraints.txt."""
        return self.run(sys.executable, "-m", "pip", "--python", self.venv / "bin/python", *words)

    def allotd(self, *words, status=0):
        return run(self.venv / "bin/allotd", *words, status=status, cwd=self.home)

    def wheel_of(self, project):
        """By way of the source archive, as `python -m build` makes it."""
        built = self.home / "dist" / project.name
        self.run(sys.executable, "-m", "build", "--outdir", built, project)
        return next(built.glob("*.whl"))

    def is_whole(self):
        (installed,) = self.venv.glob("lib/*/site-packages/allotd")
        return files_in(installed) == files_in(self.source / "worker/allotd")

    def has_engine(self):
        return "need the full allotd" not in self.allotd("--help") and "Usage" in self.allotd("run", "--help")


@pytest.fixture
def environment(tmp_path):
    yield Environment(tmp_path)
    shutil.rmtree(tmp_path / "venv")


def test_the_light_wheel_is_small_and_does_everyday_work(environment, allotd_idle_pool, tmp_path):
    environment.pip("install", environment.wheel_of(environment.source / "client"))
    size = int(run("du", "-s", "--block-size=1", environment.venv).split()[0])
    print(f"{size / 1e6:.1f} MB on disk")
    assert size < MOST_BYTES

    worker = allotd_idle_pool.start_worker()
    check_everyday_work([environment.venv / "bin/allotd"], allotd_idle_pool, tmp_path)
    worker.kill()
    assert "no worker leads" in environment.allotd("status", *allotd_idle_pool.flags, status=2)


def test_from_git_the_full_install_goes_over_the_light_one_and_either_outlives_the_other(environment):
    url = f"git+file://{environment.source}"
    light = f"{url}#subdirectory=client"
    environment.pip("install", light)
    assert environment.is_whole()
    assert ADVICE in environment.allotd("simulate", ROOT / "examples/quotas.jsonl", status=2)

    environment.pip("install", "--no-compile", url)
    assert environment.is_whole() and environment.has_engine()

    # Removing one takes the files of both, and the manual says how to bring them back.
    environment.pip("uninstall", "--yes", "allotd-client")
    environment.pip("install", "--force-reinstall", "--no-deps", environment.wheel_of(environment.source))
    assert environment.is_whole() and environment.has_engine()

    environment.pip("install", light)
    assert environment.is_whole() and environment.has_engine()
    environment.pip("check")

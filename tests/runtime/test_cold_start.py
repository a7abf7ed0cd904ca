"""A worker whose kernels are not cached."""

import subprocess
import sys

from tests.runtime.messages import host, task


def test_it_says_that_it_compiles_and_places_work_meanwhile(allotd_idle_pool, tmp_path):
    worker = allotd_idle_pool.start_worker(env={"NUMBA_CACHE_DIR": str(tmp_path)})
    allotd_idle_pool.send(host("h", 1), task("t"))
    allotd_idle_pool.wait_for("task.assigned")
    assert "compiling the kernels" in worker.output() and "compiled the kernels" not in worker.output()


def test_interpreted_kernels_decide_as_compiled_ones_do():
    command = [sys.executable, "-m", "tests.runtime.interpreted"]
    interpreted, compiled = (
        subprocess.check_output([*command, mode], text=True) for mode in ("interpreted", "compiled")
    )
    assert "task.assigned" in compiled
    assert interpreted.splitlines() == compiled.splitlines()

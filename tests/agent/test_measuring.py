"""What an attempt really used."""

import sys

import pytest

MIB = 2**20
# It holds 60 MiB until it has had 0.3 s of a cpu.
BUSY = f"{sys.executable} -S -c 'import time; held = b\"x\" * (60 << 20)\nwhile time.process_time() < 0.3: pass'"


@pytest.mark.parametrize("control_groups", [True, False])
async def test_an_orphan_counts_too_and_a_written_file_is_no_memory(rig, control_groups):
    await rig.start_agent(control_groups=control_groups)
    rig.start("a", f"( ({BUSY}; touch done) & ); until [ -e done ]; do sleep 0.05; done; head -c 100M /dev/zero > big")
    await rig.finish("a")
    used = rig.pool.used["a", 1]
    assert 0.3 <= used.cpu_seconds < 2
    assert 60 * MIB <= used.peak_memory < 95 * MIB
    assert used.directory.startswith(str(rig.here))


async def test_an_attempt_that_is_stopped_is_measured(rig):
    await rig.start_agent()
    await rig.start_gated("a", before=f"{BUSY};")
    rig.stop("a", "TIME_LIMIT")
    await rig.gone("a")
    assert rig.pool.used["a", 1].cpu_seconds >= 0.3

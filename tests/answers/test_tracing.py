"""A timeline that begins several snapshots ago."""

import contextlib
import math

import pytest

from allotd.analysis.timeline import Timeline
from allotd.cli.ask.tracing import through_journal
from allotd.cli.common.progress import Progress
from allotd.runtime.recovery.history import History
from tests.engine.kit import host, many, task
from tests.runtime.sites import MemorySite, until


async def moments(site, id):
    timeline = Timeline(id)
    await through_journal(await History.open(site.log), math.inf, timeline, Progress())
    return [moment.what for moment in timeline.moments]


@pytest.mark.parametrize(("settings", "kept"), [({}, ["submitted", "pending"]), ({"history_seconds": 0}, [])])
async def test_a_timeline_goes_back_as_far_as_the_history(settings, kept):
    async with contextlib.aclosing(MemorySite()) as site:
        running = site.start(snapshot_bytes=6_000, **settings)
        await until(lambda: running.status.role == "leader")
        await site.send("tasks", [task("old", gpu=1)])
        batches = 0
        while running.status.snapshots < 5:
            batches += 1
            await site.send("tasks", many(20, task, f"t{batches}-", meta="x" * 100))
            await site.wait_for("task.pending", id=f"t{batches}-19")
        await site.send("hosts", [host("h", gpu=1)])
        await site.wait_for("task.assigned", id="old")
        await running.stop()
        assert await moments(site, "old") == [*kept, "assigned"]
        assert (await moments(site, f"t{batches}-0"))[0] == "submitted"

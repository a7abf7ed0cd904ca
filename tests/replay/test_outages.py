"""What the questions say of a time at which no worker led."""

import asyncio
import math

import pytest

from allotd.analysis.queries import Source, answer
from allotd.analysis.timeline import Timeline
from allotd.answers.questions import AskList
from allotd.cli.ask.tracing import through_journal
from allotd.cli.common.loading import played_back
from allotd.engine.plugins import Plugins
from allotd.runtime.recovery.history import History
from allotd.runtime.replay import passes
from allotd.runtime.replay.past import state_at
from tests.replay.histories import compare, export, in_file, journal, lead, quiet, verify
from tests.runtime.messages import task
from tests.runtime.virtual import virtually


@virtually
async def test_a_time_inside_an_outage_has_no_leader(site):
    before = site.clock()
    await asyncio.sleep(1)
    first = await lead(site, name="first")
    await asyncio.sleep(20)
    await first.kill()
    killed = site.clock()
    await asyncio.sleep(32)
    await lead(site, name="second")
    await asyncio.sleep(20)

    async def leader_at(time):
        playback = await state_at(await History.open(site.log), time, quiet)
        leader = played_back(playback, time, site.clock()).leader
        return leader and (leader.worker, leader.state)

    assert await leader_at(before) is None
    assert await leader_at(killed - 5) == ("first", "leading")
    assert await leader_at(killed + 2) == await leader_at(killed + 30) == ("first", "silent")
    assert await leader_at(site.clock() - 5) == ("second", "leading")


@virtually
async def test_time_spent_unread_in_an_outage_counts_as_waiting_and_is_exported(site, tmp_path):
    site.broker.timestamps = iter(lambda: round(site.clock() * 1_000), None)
    first = await lead(site)
    await asyncio.sleep(5)
    await first.kill()
    await asyncio.sleep(3)
    sent = site.clock()
    await site.send("tasks", [task("late")])
    await asyncio.sleep(32)
    await lead(site)
    await site.wait_for("task.pending")

    timeline = Timeline("late")
    pool = (await through_journal(await History.open(site.log), math.inf, timeline, quiet)).replica.pool
    assert [moment.what for moment in timeline.moments] == ["sent", "submitted", "pending"]
    [listed] = answer(AskList(), Source(pool, Plugins(), pool.time)).work
    assert [timeline.moments[0].time, listed.since] == pytest.approx([sent, sent], abs=0.01)
    assert (await passes.verify(in_file(await export(await journal(site), tmp_path / "export")), Plugins())).verified
    assert (await verify(site)).verified and (await compare(await journal(site))).first_difference is None

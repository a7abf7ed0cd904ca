"""What the questions say of a time at which no worker led."""

import asyncio

from allotd.cli.subject import Subject
from allotd.runtime.recovery.history import History
from allotd.runtime.replay.past import state_at
from tests.replay.histories import lead, quiet
from tests.runtime.virtual import virtually


def now():
    return 1_800_000_000 + asyncio.get_running_loop().time()


@virtually
async def test_a_time_inside_an_outage_has_no_leader(site):
    before = now()
    await asyncio.sleep(1)
    first = await lead(site, name="first")
    await asyncio.sleep(20)
    await first.kill()
    killed = now()
    await asyncio.sleep(32)
    await lead(site, name="second")
    await asyncio.sleep(20)

    async def leader_at(time):
        playback = await state_at(await History.open(site.log), time, quiet)
        leader = Subject(None, None, time).loaded(playback, now()).leader
        return leader and (leader.worker, leader.state)

    assert await leader_at(before) is None
    assert await leader_at(killed - 5) == ("first", "leading")
    assert await leader_at(killed + 2) == await leader_at(killed + 30) == ("first", "silent")
    assert await leader_at(now() - 5) == ("second", "leading")

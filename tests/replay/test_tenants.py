"""A history that has tenants' messages in it is exported, verified, changed and imported like any other."""

import asyncio
import json

from allotd.engine.plugins import Plugins
from allotd.journal.snapshot import digest
from allotd.runtime.log import TenantTopic
from allotd.runtime.recovery.history import History
from allotd.runtime.replay import passes
from tests.engine.kit import cancel, finish, host, job, part, quota, sync, task, tenant, untenant
from tests.replay.histories import compare, decisions, export, in_file, journal, lead, verify
from tests.replay.test_import import state_in
from tests.runtime.sites import until
from tests.runtime.virtual import virtually
from tests.workload.running import simulate

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


async def with_tenants(site):
    running = await lead(site)
    await site.send("hosts", [host("oak", cpu=3), sync("oak", executor="x")])
    await site.send("tasks", [task("ml:early")])
    await site.wait_for("task.assigned", id="ml:early")
    await site.send("quotas", [tenant("ml", group="research/ml", user="mlsvc"), tenant("web"), quota("*")])
    await until(lambda: len(running.status.tenants) == 2)
    await asyncio.sleep(2)
    awkward = [b"\xff junk", host("mine"), task("x", group="other"), task("y", tenant="web"), cancel("early")]
    for id in ("ml", "web"):
        work = [task("a", traceparent=TRACE), {"type": "question"}, job("j", part("p"), after=["a"])]
        await site.send(TenantTopic(id, "tasks"), [*work, *awkward])
        await site.wait_for("task.assigned", id=f"{id}:a")
    await asyncio.sleep(5)
    await site.send(TenantTopic("ml", "tasks"), [finish("a")])
    await site.wait_for("job.assigned", id="ml:j")
    await site.send("quotas", [untenant("ml")])
    await site.send("hosts", [finish("ml:j/p/0")])
    await site.wait_for("job.released", id="ml:j")
    await running.stop()


@virtually
async def test_an_export_says_which_tenant_sent_each_message_and_replays_exactly(site, tmp_path):
    await with_tenants(site)
    events = await site.events()
    path = await export(await journal(site), tmp_path / "history")
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert [line["tenant"] for line in lines if line["type"] == "job.submit"] == ["ml", "web"]
    assert "question" not in {line["type"] for line in lines}

    assert decisions(simulate(path.read_bytes())) == decisions(events)
    for verdict in await verify(site), await passes.verify(in_file(path), Plugins()):
        assert (verdict.verified, verdict.confirmed_events) == (True, len(events))
    assert digest(state_in(path.read_bytes())) == digest((await (await History.open(site.log)).state()).pool)


@virtually
async def test_other_settings_bear_on_tenants_work_and_the_same_ones_change_nothing(site):
    await with_tenants(site)
    assert (await compare(await journal(site), quota("*"))).first_difference is None
    changed = await compare(await journal(site), quota("research", max={"cpu": 0}), id="ml:a")
    assert changed.first_difference is not None

"""A pool with the tenants `ml` and `web`."""

from allotd.runtime.log import TenantTopic
from allotd.runtime.status import TenantInput
from tests.runtime.messages import host, task
from tests.runtime.sites import ALL_TOPICS, until

ML, WEB = TenantTopic("ml", "tasks"), TenantTopic("web", "tasks")


def hasten_verdicts(monkeypatch):
    monkeypatch.setattr("allotd.runtime.inputs.tenants.watch._BELIEVED_SECONDS", 0.2)
    monkeypatch.setattr("allotd.runtime.inputs.tenants.watch._SURVEY_SECONDS", 0.1)
    monkeypatch.setattr("allotd.runtime.kafka.log._SETTLE_SECONDS", 0.1)


async def set_up(site, tenants=("ml", "web"), cpu=100):
    await site.log.create([*ALL_TOPICS, *(TenantTopic(id, kind) for id in tenants for kind in ("tasks", "events"))])
    await site.send("hosts", [host("h", cpu)])
    await site.send("quotas", [{"type": "tenant.set", "id": id} for id in tenants])


async def run(site, topic, id, partition=0):
    await site.send(topic, [task(id)], partition)
    return await site.wait_for("task.assigned", id=f"{topic.tenant}:{id}")


async def trouble_of(running, tenant, trouble):
    await until(lambda: running.status.tenants.get(tenant, TenantInput()).trouble == trouble)
    return running.status.tenants[tenant].cause

"""A tenant's topic that the worker has no right to read."""

import contextlib

import pytest
from confluent_kafka import admin as kafka

from allotd.connection import Connection
from allotd.runtime.kafka.log import open_log
from tests.runtime.messages import task
from tests.runtime.sites import kafka_site_of
from tests.runtime.two_tenants import ML, WEB, hasten_verdicts, run, set_up, trouble_of
from tests.security.secured import PASSWORDS

ALLOW, DENY = kafka.AclPermissionType.ALLOW, kafka.AclPermissionType.DENY
TOPIC = kafka.ResourceType.TOPIC


def acl(resource, prefix, operation, permission, kind=kafka.AclBinding):
    return kind(resource, prefix, kafka.ResourcePatternType.PREFIXED, "User:worker", "*", operation, permission)


@pytest.mark.parametrize("denied", [kafka.AclOperation.READ, kafka.AclOperation.ALL], ids=["reading", "all"])
async def test_it_stops_its_tenant_alone_until_the_right_is_granted(broker, pool, monkeypatch, denied):
    hasten_verdicts(monkeypatch)
    admin = kafka.AdminClient({"bootstrap.servers": broker.address})
    resources = (TOPIC, kafka.ResourceType.GROUP, kafka.ResourceType.TRANSACTIONAL_ID)
    rights = [acl(resource, f"allotd.{pool.name}.", kafka.AclOperation.ALL, ALLOW) for resource in resources]
    login = Connection(broker.address_of("SASL"), pool.name, sasl_username="worker", sasl_password=PASSWORDS["worker"])
    async with kafka_site_of(pool) as site, open_log(login) as log, contextlib.aclosing(site):
        refusal = (TOPIC, log.name(ML), denied, DENY)
        for created in admin.create_acls([acl(*refusal), *rights]).values():
            created.result(60)
        await set_up(site)
        await site.send(ML, [task("held")])
        running = site.start(log)
        assert "the broker's ACLs refuse it" in await trouble_of(running, "ml", "missing")
        await run(site, WEB, "calm")

        for deleted in admin.delete_acls([acl(*refusal, kind=kafka.AclBindingFilter)]).values():
            deleted.result(60)
        await site.wait_for("task.assigned", id="ml:held")
        assert running.status.terms == 1

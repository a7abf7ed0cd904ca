"""A tenant's topic that the ACLs keep the worker from costs only that tenant its events."""

import asyncio

import pytest
from confluent_kafka import admin as kafka

from allotd.client import Connection
from allotd.runtime.kafka.log import open_log
from tests.kafka.test_tenant_events import CALM, CARELESS, Commits
from tests.runtime.sites import ALL_TOPICS, kafka_site_of
from tests.security.secured import PASSWORDS


def acl(resource, name, pattern, operation, permission):
    kinds = kafka.ResourceType[resource], kafka.ResourcePatternType[pattern]
    right = kafka.AclOperation[operation], kafka.AclPermissionType[permission]
    return kinds[0], name, kinds[1], "User:worker", "*", *right


async def finished(futures):
    await asyncio.gather(*map(asyncio.wrap_future, futures.values()))


@pytest.mark.parametrize("denied", ["WRITE", "ALL"])
async def test_events_are_left_out_while_the_acls_refuse_them(broker, pool, denied):
    allowed = [acl(kind, f"allotd.{pool.name}.", "PREFIXED", "ALL", "ALLOW") for kind in ("TOPIC", "TRANSACTIONAL_ID")]
    login = Connection(broker.address_of("SASL"), pool.name, sasl_username="worker", sasl_password=PASSWORDS["worker"])
    async with kafka_site_of(pool) as site, open_log(login) as log, asyncio.timeout(60):
        await finished(site.admin.create_acls([kafka.AclBinding(*each) for each in allowed]))
        await site.log.create([*ALL_TOPICS, "orders", CALM, CARELESS])
        commits = Commits(site, await log.writer())
        assert await commits.next(b"before") is None

        denial = acl("TOPIC", log.name(CARELESS), "LITERAL", denied, "DENY")
        await finished(site.admin.create_acls([kafka.AclBinding(*denial)]))
        while (reason := await commits.next(b"until the broker knows")) is None:
            pass
        written = commits.made[:-1]
        assert (reason, await commits.next(b"refused")) == ("refused", "refused")

        await finished(site.admin.delete_acls([kafka.AclBindingFilter(*denial)]))
        await commits.until_written(b"again")
        assert await commits.careless_has() == [*written, b"again"]

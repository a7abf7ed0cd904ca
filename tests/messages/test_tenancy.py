"""Messages from a tenant's topic, and the copies of events that go back to it."""

import pytest
from msgspec.structs import replace

from allotd.messages import commands, events, wire
from allotd.messages.decode import Decoder
from allotd.messages.tenancy import as_tenant_sees, own_id, pool_id, work_id
from tests.messages.samples import SAMPLES, TRACE, decode, encoded, job, sample, task


def from_tenant(message):
    return Decoder().decode(encoded(message), "tasks", "ml")


@pytest.mark.parametrize("kind", wire.FORMS)
def test_a_tenant_may_send_what_the_tasks_topic_carries_and_its_ids_become_the_pools(kind):
    command = from_tenant(SAMPLES[kind])
    if wire.FORMS[kind] in wire.CARRIED["tasks"]:
        assert command.id == "ml:" + SAMPLES[kind]["id"]
    else:
        assert command.reason == "WRONG_TOPIC"


@pytest.mark.parametrize("message", [task(), task(priority=3.0), task(group=None), job({}), job({}, priority=3.0)])
def test_no_group_is_told_from_the_group_default_however_it_is_decoded(message):
    assert from_tenant(message).group == commands.TENANTS_GROUP
    assert from_tenant(message | {"group": "default"}).group == "default"


def test_one_decoder_keeps_senders_apart():
    decoder, value = Decoder(), encoded(task(priority=1, after=["a"]))
    found = [decoder.decode(value, "tasks", tenant) for tenant in ("ml", None, "web", "ml")]
    assert [(each.terms.tenant, each.terms.after) for each in found] == [
        (tenant, (pool_id(tenant, "a"),)) for tenant in ("ml", None, "web", "ml")
    ]


@pytest.mark.parametrize(
    "message",
    [
        *(sample("tenant.set", id=id) for id in ("", "a.b", "a:b", "a/b", "é", "a\n")),
        *(sample("tenant.set", user=user) for user in ("", "-u", "a b", "a:b")),
        sample("tenant.set", group="*"),
        *(task(traceparent=text) for text in ("", TRACE.upper(), TRACE + "\n", "ff" + TRACE[2:], 1)),
        task(traceparent=f"00-{'0' * 32}-b7ad6b7169203331-01"),
        task(tenant="ml"),
    ],
)
def test_what_is_invalid(message):
    assert decode(message).reason == "INVALID"


def test_a_question_is_kept_whole():
    value = b'{"type":"question","about":{"a":1}}'
    assert from_tenant(value) == commands.Question(value)


def test_a_tenant_sees_its_own_ids_even_those_that_have_its_prefix():
    stamp = 1, 1, 0.0
    waits = events.TaskPending(*stamp, "ml:ml:j/p/0", "g", "DEPENDENCY", "it starts after ml:html:x", job="ml:ml:j")
    waits.tenant = "ml"
    (seen,) = as_tenant_sees([waits])
    assert (seen.id, seen.job, seen.message, seen.tenant) == ("ml:j/p/0", "ml:j", "it starts after html:x", None)
    assert own_id("ml", work_id(waits)) == seen.id


@pytest.mark.parametrize(("by_tenant", "shown"), [("ml", "x"), (None, None)])
def test_it_is_told_who_evicted_it_by_the_record_and_not_by_the_id(by_tenant, shown):
    evicted = events.TaskEvicted(1, 1, 0.0, "ml:t", "h", 1, "PREEMPTED", "ml:x", by_tenant=by_tenant, tenant="ml")
    assert as_tenant_sees([evicted]) == [replace(evicted, id="t", by=shown, by_tenant=None, tenant=None)]

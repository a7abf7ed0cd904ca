"""`allotd config`"""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.json import encode

from allotd.messages import limits
from allotd.messages.commands import SetQuota
from allotd.messages.configuration import written
from allotd.messages.decode import Decoder
from tests.engine.kit import quota, tenant


def printed(allotd, *words):
    return list(map(json.loads, allotd("config", *words).stdout.splitlines()))


def test_what_was_set_reads_back(allotd):
    limited = {"max": {"cpu": 0.1, "memory": "768Gi", "disk": "2T", "gpu[model=h100]": 0, "tasks": 7}, "weight": 1.5}
    settings = [
        quota("*"),
        quota("a/*", guaranteed={"gpu": 2}, tier=-1, max_waiting=0, time_limit=60, grace=0, **limited),
        {"type": "tenant.set", "id": "ml"},
        {"type": "tenant.set", "id": "web", "group": "a/web", "user": "www"},
    ]
    policies = [{"type": "policy.set", "spares": 1}, {"type": "policy.set", "half_life": 0.5}]
    file = allotd.file(policies, quota("gone"), settings[::-1], {"type": "quota.delete", "group": "gone"})
    policy, *rest = printed(allotd, "--file", file)
    assert rest == settings and (policy["spares"], policy["half_life"], policy["hold_after"]) == (1, 0.5, 600)
    assert printed(allotd, "--file", allotd.file(policy, rest)) == [policy, *rest]
    assert allotd.json("config", "--file", file)["messages"] == [policy, *rest]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, limits.QUOTA_AMOUNT), st.integers(10**6, 2**22), st.integers(0, 40), st.integers(1, 10**9))
def test_every_amount_reads_back_exactly(cpu, memory, shift, weight):
    command = SetQuota("g", max=(("cpu", cpu), ("memory", memory << shift)), weight=weight)
    assert Decoder().decode(encode(written(command)), "quotas") == command


def test_a_tenant_sees_only_what_bears_on_it(allotd):
    groups = ("*", "org", "org/*", "org/web", "org/ml/a", "org/ml/lab", "other")
    file = allotd.file(tenant("ml", group="org/ml"), tenant("lab", group="org/ml/lab"), list(map(quota, groups)))
    _, *quotas, own = printed(allotd, "--file", file, "--tenant", "ml")
    assert [each["group"] for each in quotas] == ["org", "org/*", "org/ml/a"] and own["id"] == "ml"

"""`config.change`: several settings that take effect together, or not at all."""

import pytest

from allotd.messages import limits
from tests.engine.kit import Bench, host, policy, quota, task, tenant, unquota


def change(*messages):
    return {"type": "config.change", "messages": list(messages)}


def settings(bench):
    return dict(bench.pool.groups.quotas), bench.pool.policy, dict(bench.pool.tenants)


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (quota("z", max={"gres/gpu": 1}), "quota 'z'"),
        (quota("z", weight=0), "quota z"),
        (quota("z", wieght=1), 'did you mean "weight"'),
        (policy(weights={"nothing": 1}), "no cost is named"),
        (quota("old"), "two about"),
        (task("t"), "expected a quota.set"),
        (change(), "expected a quota.set"),
    ],
)
def test_one_wrong_part_changes_nothing(wrong, complaint):
    bench = Bench(host("h", gpu=1), quota("old"))
    before = settings(bench)
    sound = [quota("new"), unquota("old"), tenant("ml")]
    for parts in ([*sound, wrong], [wrong, *sound]):
        bench.send(change(*parts))
        assert complaint in bench.last("message.rejected")["message"] and settings(bench) == before
    assert len(bench.of("message.rejected")) == 2


def test_limits_hold_for_the_outcome_and_not_on_the_way(monkeypatch):
    for limit in ("QUOTAS", "TENANTS", "LABELLED_KEYS"):
        monkeypatch.setattr(limits, limit, 1)
    bench = Bench(quota("a", max={"gpu[model=a]": 1}), tenant("a"))
    new = [quota("b", max={"gpu[model=b]": 1}), tenant("b")]
    old = [unquota("a"), {"type": "tenant.delete", "id": "a"}]
    for too_many in (new + old[:1], new + old[1:]):
        bench.send(change(*too_many))
    assert [event["reason"] for event in bench.of("message.rejected")] == ["TOO_LARGE"] * 2
    bench.send(change(*new, *old, unquota("never")))
    assert (list(bench.pool.groups.quotas), list(bench.pool.tenants)) == (["b"], ["b"])


def test_no_work_starts_between_the_parts():
    bench = Bench(host("h", cpu=4), quota("*"), quota("a", max={"cpu": 0}), task("t", group="a/x"))
    bench.send(change(unquota("a"), quota("a/x", max={"cpu": 0})))
    assert not bench.of("task.assigned")
    bench.send(change(unquota("a/x")))
    assert bench.of("task.assigned")

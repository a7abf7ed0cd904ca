"""What a pool may hold, and events that would pass the size of a record."""

import msgspec
import pytest

from allotd.messages import limits
from tests.engine.kit import (
    Bench,
    adopt,
    cancel,
    finish,
    host,
    job,
    many,
    part,
    quota,
    remove,
    resize,
    sync,
    task,
    unquota,
    update,
)

RECORD_BYTES = 900_000
TOO_LARGE = ["rejected: TOO_LARGE"]


@pytest.mark.parametrize(
    ("limit", "lowered", "build", "undo"),
    [
        ("HOSTS", 2, host, remove),
        ("QUOTAS", 2, quota, unquota),
        ("LABEL_NAMES", 3, lambda name: host(name, labels={name: "x"}), remove),
        ("TAINT_NAMES", 2, lambda name: host(name, taints=[name]), lambda name: update(name, taints=[])),
        ("RESOURCE_NAMES", 7, lambda name: host(name, resources={name: 1}), host),
    ],
)
def test_a_pools_limit_refuses_one_more_until_one_has_gone(monkeypatch, limit, lowered, build, undo):
    monkeypatch.setattr(limits, limit, lowered)
    pool = Bench(build("ash"), build("elm"))
    assert pool.send(build("oak")) == TOO_LARGE
    assert str(lowered) in pool.last("message.rejected")["message"]
    assert pool.send(build("elm")) == []
    assert pool.send(undo("ash"), build("oak")) == []


def test_a_resource_name_is_kept_while_a_task_is_charged_for_it(monkeypatch):
    monkeypatch.setattr(limits, "RESOURCE_NAMES", 6)
    pool = Bench(host("oak"), adopt("old", on="oak", resources={"dongles": 1}))
    assert pool.send(host("elm", seats=1)) == TOO_LARGE
    pool.send(finish("old"), host("elm", seats=1), task("a", resources={"dongles": 1}), task("b", seats=1))
    assert (pool.running, pool.waiting) == ({"b": "elm"}, {"a": "NO_HOST_LARGE_ENOUGH"})


def test_submissions_cannot_use_up_the_resource_names():
    pool = Bench([task(f"t{n}", resources={f"r{n}": 1}) for n in range(2 * limits.RESOURCE_NAMES)])
    assert "t100 starts on oak" in pool.send(host("oak", resources={"r100": 1}))


def test_waiting_work_is_limited_in_bytes(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_BYTES", 25_000)
    pool = Bench(many(2, task, "t", meta="x" * 10_000))
    assert (
        pool.send(task("a", meta="x" * 10_000), job("j", part("p", 10, meta="x" * 1000)))
        == ["rejected: QUEUE_FULL"] * 2
    )
    assert pool.send(cancel("t0"), task("a", meta="x" * 10_000))[-1] == "a waits: NO_MATCHING_HOST"


def test_the_bytes_that_may_wait_are_shared_among_groups(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_BYTES", 25_000)
    pool = Bench()
    pool.send([many(9, task, group, group=group, meta="x" * 5_000) for group in "ab"])
    assert set(pool.waiting) == {"a0", "a1", "a2", "a3", "b0", "b1"}


def test_only_the_latest_ended_ids_are_remembered(monkeypatch):
    monkeypatch.setattr(limits, "ENDED_IDS", 2)
    pool = Bench(host("oak", cpu=9), many(3, task, "t"))
    pool.send(finish("t0"), finish("t1"), finish("t2"))
    assert pool.send(task("t1"), task("t0")) == ["rejected: DUPLICATE_ID", "t0 starts on oak"]


def test_a_resize_cannot_pass_a_jobs_limits():
    pool = Bench(job("j", part("p", 1), part("q", 1, meta="x" * 16_000), part("r", 1, ports=1000)))
    assert pool.send(resize("j", name="p", count=limits.JOB_TASKS - 1)) == TOO_LARGE
    assert pool.send(resize("j", name="q", count=2100)) == TOO_LARGE
    assert pool.send(resize("j", name="r", count=6000)) == TOO_LARGE


def test_adoption_cannot_overflow_a_hosts_books():
    pool = Bench(host("oak"))
    assert pool.send(many(70, adopt, "t", on="oak", memory=limits.AMOUNT)).count("rejected: TOO_LARGE") == 5
    assert pool.send(task("a", memory="1G")) == ["a waits: NO_HOST_LARGE_ENOUGH"]


def test_the_largest_amounts_are_placed_and_counted_exactly():
    hosts = many(3, host, "h", cpu=limits.AMOUNT // 1000, memory=limits.AMOUNT)
    pool = Bench(hosts, many(4, task, "t", cpu=limits.AMOUNT // 1000, memory=limits.AMOUNT - 1), task("a", memory="1M"))
    assert pool.waiting == {"t3": "INSUFFICIENT_RESOURCES", "a": "INSUFFICIENT_RESOURCES"}


def assert_split(events):
    assert [event.get("more", False) for event in events] == [True] * (len(events) - 1) + [False]
    assert len(events) > 1
    assert max(len(msgspec.json.encode(event)) for event in events) < RECORD_BYTES


def test_a_long_list_of_a_hosts_tasks_is_split():
    pool = Bench(host("oak", cpu=200), many(150, task, "t", meta="x" * 15_000))
    pool.send(sync("oak", nonce="n"))
    assert_split(parts := pool.of("host.tasks"))
    assert [listed["id"] for part in parts for listed in part["tasks"]] == list(pool.running)
    assert {part["nonce"] for part in parts} == {"n"}


@pytest.mark.parametrize("letter", ["h", '"', "木"])
def test_so_is_a_long_list_of_a_jobs_hosts(letter):
    name = letter * (limits.ID_BYTES // len(letter.encode()))
    pool = Bench(host(name, cpu=5000), job("j", part("p", 3000), part("q", 1000)))
    assert_split(parts := pool.of("job.assigned"))
    for part_name, count in (("p", 3000), ("q", 1000)):
        assert [id for part in parts for id in part["hosts"].get(part_name, ())] == [name] * count

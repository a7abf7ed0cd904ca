"""`allotd apply` and `allotd cordon`, on a real broker."""

import json

import pytest
from confluent_kafka import Producer

from allotd.cli.change import apply
from tests.engine.kit import host, policy, quota, task, tenant, unquota


def config(allotd, pool):
    return list(map(json.loads, allotd("config", *pool.flags).stdout.splitlines()))


def test_a_file_is_applied_whole_or_not_at_all(allotd, allotd_pool, monkeypatch):
    pool, flags = allotd_pool, allotd_pool.flags
    pool.send(host("h", gpu=1), quota("ml", max={"cpu": 1}), tenant("web"), policy(spares=1, move_gap=5))
    producer = Producer({"bootstrap.servers": pool.brokers, "transactional.id": pool.name})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(pool.topic("quotas"), json.dumps(quota("old")))
    producer.commit_transaction()  # its marker is no unread message
    pool.settle()
    before = config(allotd, pool)
    lines = [quota("ml", max={"cpu": "8000m", "memory": 2**30}), quota("ml/*"), policy(spares=2), policy(half_life=0)]
    file = allotd.file(lines, quota("ml/*", weight=1))

    assert allotd("apply", file, "--prune", "--dry-run", *flags).stdout.splitlines() == [
        "~ policy",
        "    spares: 1 -> 2",
        "    half_life: 604800 -> 0",
        "    move_gap: 5 -> 30",
        "~ quota ml",
        '    max: {"cpu":1} -> {"cpu":8,"memory":"1Gi"}',
        "+ quota ml/*",
        "- quota old",
        "- tenant web",
    ]
    refused = allotd.file(lines, quota("z", max={"nvidia.com/gpu": 1}))
    for dry_run in ([], ["--dry-run"]):
        assert "quota 'z'" in allotd("apply", refused, "--prune", *dry_run, *flags, status=1).stderr
    assert config(allotd, pool) == before

    assert "made 3 changes" in allotd("apply", file, *flags).stderr
    policy_now, *rest = config(allotd, pool)
    assert (policy_now["spares"], policy_now["move_gap"], len(rest)) == (2, 5, 4)
    assert allotd("apply", allotd.file(unquota("old"), unquota("never")), *flags).stdout == "- quota old\n"
    allotd("apply", file, "--prune", *flags)
    assert [message.get("group") for message in config(allotd, pool)] == [None, "ml", "ml/*"]
    assert allotd("apply", file, "--prune", *flags).stderr == "nothing differs\n"
    assert "leaves no quota" in allotd("apply", allotd.file(policy()), "--prune", "--dry-run", *flags).stderr

    monkeypatch.setattr(apply, "MESSAGE_BYTES", 100)
    assert "can be made at once" in allotd("apply", allotd.file(before), *flags, status=2).stderr
    monkeypatch.setattr(apply, "MESSAGE_BYTES", 10_000)
    allotd("apply", allotd.file(before), "--prune", *flags)
    assert config(allotd, pool) == before

    pool.workers[0].stop()
    monkeypatch.setattr(apply, "SILENCE_SECONDS", 0.1)
    assert "nothing was sent: no worker leads" in allotd("apply", file, *flags, status=2).stderr
    assert allotd.json("status", *flags)["lag"]["quotas"] == 0
    allotd("replay", "--verify", *flags)


@pytest.mark.parametrize(
    ("lines", "status", "complaint"),
    [
        ([], 2, "would delete everything"),
        (["# only a comment"], 2, "would delete everything"),
        ([quota("a"), quota("a", tier=1)], 1, ":2: quota a is given twice"),
        ([quota("a"), unquota("a")], 1, ":2: quota a is given twice"),
        ([policy(spares=1), policy(spares=2)], 1, ":2: policy is given twice"),
        ([quota("a"), host("h")], 1, ":2: only quota.set"),
        ([quota("a", mx={})], 1, ":1: INVALID"),
        ([quota("a") | {"tenant": "ml"}], 1, ":1: WRONG_TOPIC"),
    ],
)
def test_a_wrong_file_is_refused_before_any_broker_is_asked(allotd, allotd_idle_pool, lines, status, complaint):
    assert complaint in allotd("apply", allotd.file(lines), "--prune", *allotd_idle_pool.flags, status=status).stderr


def test_a_cordon_leaves_what_runs_and_outlasts_the_executors_registration(allotd, allotd_pool):
    pool, flags = allotd_pool, allotd_pool.flags
    hosts = [host("a1", cpu=2, rack="a"), host("a2", rack="a", state="down"), host("a3", rack="a", state="draining")]
    allotd("send", allotd.file(hosts, task("stays")), *flags)
    assert "nothing was changed" in allotd("cordon", "a1", "typo", *flags, status=1).stderr
    assert allotd("cordon", "rack=a", *flags).stdout.splitlines() == [
        "a1 is cordoned, and still runs 1 task",
        "a2 stays down",
        "a3 stays draining",
    ]
    allotd("send", allotd.file(host("a1", cpu=4, rack="a"), task("waits")), *flags)
    (a1,) = allotd.json("hosts", "a1", *flags)["hosts"]
    assert (a1["state"], a1["tasks"]) == ("cordoned", 1)

    undone = allotd("cordon", "--undo", "rack=a", *flags).stdout
    assert undone == "a1 was cordoned, and is ready now\na2 stays down\na3 stays draining\n"
    pool.wait_for("task.assigned", id="waits")

    assert "removed a2, a3" in allotd("drain", "--remove", "a2", "a3", *flags).stdout
    assert [each["id"] for each in allotd.json("hosts", *flags)["hosts"]] == ["a1"]

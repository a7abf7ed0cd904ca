"""The questions, put to a worker on a real broker."""

from tests.engine.kit import adopt, finish, flat, host, job, many, part, policy, quota, rule, task, update

OPENING = [
    quota("*", max={"cpu": 12}),
    policy(spares=1),
    [host(f"h{n}", cpu=4, gpu=1, rack=f"r{n % 3}", lease=3_600) for n in range(5)],
    adopt("legacy", "h1"),
    many(3, task, "low", cpu=4, preemptible=True, group="batch"),
    task("over", cpu=4, group="batch", priority=-1),
]
# For each, one topic's messages in one batch, which the worker reads in one round.
CHANGES = [
    [task("boss", cpu=4, group="batch", priority=5), task("share", gpu=0.5), finish("nobody"), task("huge", cpu=11)],
    [job("db", part("x", 2, rules=[rule("diversity", "rack")]), group="web")],
    [update("h1", state="draining")],
    [update("h0", state="down")],
]


def decisions(events):
    return [{k: v for k, v in event.items() if k not in ("round", "time", "start_after", "source")} for event in events]


def settle(pool, allotd):
    """The events, once the worker has read all that was sent."""
    while any(allotd.json("status", *pool.flags)["lag"].values()):
        assert pool.workers[0].running
    return pool.events()


def test_the_answers_of_a_live_pool(allotd, allotd_pool):
    pool = allotd_pool
    pool.send(*flat(OPENING))
    opened = pool.wait_for("task.pending", id="over")["time"]
    seen = settle(pool, allotd)

    for messages in CHANGES:
        file, refused = allotd.file(messages), any(message["id"] == "nobody" for message in messages)
        planned = allotd.json("plan", file, *pool.flags, status=int(refused))["events"]
        assert pool.events() == seen
        allotd("send", file, *pool.flags, status=int(refused))
        before, seen = seen, settle(pool, allotd)
        assert decisions(seen[len(before) :]) == decisions(planned) != []

    status = allotd.json("status", *pool.flags)
    assert (status["leader"]["state"], status["hosts"]["states"]["down"]) == ("leading", 1)
    assert allotd.json("status", *pool.flags, "--at", opened)["hosts"]["states"]["down"] == 0

    victim = pool.wait_for("task.evicted", reason="PREEMPTED")["id"]
    timeline = allotd.json("explain", victim, *pool.flags)["timeline"]
    assert [(m["what"], m.get("by")) for m in timeline[:2]] == [("assigned", None), ("evicted", "boss")]
    timeline = allotd.json("explain", victim, "--timeline", *pool.flags)["timeline"]
    assert [(m["what"], m.get("by")) for m in timeline[:3]] == [
        ("submitted", None),
        ("assigned", None),
        ("evicted", "boss"),
    ]
    assert allotd.json("explain", "legacy", *pool.flags, "--at", opened)["running"]["why"]["ground"] == "adopted"
    assert allotd.json("capacity", *pool.flags, "--at", opened)["survives"] == {"at_least": 1, "at_most": 1}

    pool.workers[0].stop()
    pool.send(task("unread"))
    assert "NO LEADER" in allotd("status", *pool.flags).stdout
    assert allotd.json("status", *pool.flags)["lag"] == {"quotas": 0, "hosts": 0, "tasks": 1}
    assert "leaves out 1 message" in allotd("plan", allotd.file(task("next")), *pool.flags).stderr


def test_a_pool_that_does_not_exist_is_an_error_and_is_not_made(allotd, allotd_idle_pool):
    for _ in range(2):
        assert "there is no pool" in allotd("status", *allotd_idle_pool.flags, status=2).stderr

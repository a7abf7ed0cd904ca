"""Holds, kept room, remembered shares and drains, on the page and in the metrics."""

import time

import pytest

from tests.engine.kit import Bench, host, quota, task, update
from tests.http.served import served_bench

HOUR = 3_600


@pytest.fixture
def start():
    return time.time() // 1 - 6 * HOUR


async def test_a_hold_is_shown_with_its_start_time(tab, start):
    bench = Bench(host("oak", cpu=4))
    bench.send(task("small", cpu=1, time_limit=9.5 * HOUR), at=start)
    bench.send(task("large", cpu=4, time_limit=60, group="ml"))
    bench.wait(start + 6 * HOUR)
    async with served_bench(bench) as worker:
        await tab.go(worker.client.make_url("/"))
        assert "Within 4 h. Holding 1 host for ml." in await tab.text("holds", "large")
        await tab.click("#holds a", "large")
        assert "within 4 h" in await tab.text("found", "It will start by")
        await tab.look_up("oak")
        await tab.text("found", "It is held for large.")
        metrics = await worker.metrics()
    assert (metrics["allotd_holds",], metrics["allotd_held_hosts",]) == (1, 1)
    assert metrics["allotd_hold_starts_by_timestamp_seconds", "ml"] == start + 9.5 * HOUR


async def test_a_group_shows_its_remembered_share_a_ceiling_on_a_model_and_the_room_kept_for_it(tab, start):
    bench = Bench(
        {"type": "policy.set", "half_life": 6 * HOUR},
        *(host(model, cpu=16, gpu=4, labels={"model": model}) for model in ("a100", "h100")),
        quota("ml", max={"gpu[model=h100]": 2}),
        quota("web", guaranteed={"gpu[model=a100]": 1}),
    )
    bench.send(task("runs", gpu=2, group="ml", require={"model": "h100"}), at=start)
    bench.send(task("over", gpu=1, group="ml", require={"model": "h100"}), at=start + 6 * HOUR)
    async with served_bench(bench) as worker:
        await tab.go(worker.client.make_url("/#group=web"))
        groups = await tab.text("groups", "ml")
        assert "share 25%, remembered 13%" in groups and "gpu[model=h100]\n2 of 2 GPUs" in groups
        assert "Kept for it: 4 cores, 1 GPU, on 1 host: a100." in await tab.text("found", "Kept")
        await tab.click("#found a", "a100")
        await tab.text("found", "It keeps 4 cores, 1 GPU for the guarantee of web.")
        await tab.look_up("over")
        assert "quota:" not in await tab.text("found", "gpu[model=h100]")
        metrics = await worker.metrics()
    expected = {
        ("allotd_group_share", "ml"): 0.25,
        ("allotd_group_remembered_share", "ml"): 0.125,
        ("allotd_group_remembered", "ml", "gpu"): 1,
        ("allotd_group_used", "ml", "gpu[model=h100]"): 2,
        ("allotd_group_limit", "ml", "gpu[model=h100]"): 2,
        ("allotd_group_kept", "web", "gpu"): 1,
    }
    assert {key: metrics.get(key) for key in expected} == expected


async def test_a_draining_host_says_why_each_task_is_still_there(tab, start):
    bench = Bench(host("oak", cpu=3))
    bench.send(task("batch", time_limit=9 * HOUR), task("once", max_attempts=1), task("service"), at=start)
    bench.send(update("oak", state="draining"))
    async with served_bench(bench) as worker:
        await tab.go(worker.client.make_url("/#id=oak"))
        text = await tab.text("found", "still here")
        assert [words for words in ("left to finish", "its last attempt", "nowhere to go") if words not in text] == []
        await tab.click("#found a", "service")
        await tab.text("found", "It is still there because it has nowhere to go")
        metrics = await worker.metrics()
    assert [metrics["allotd_draining_tasks", cause] for cause in ("finishing", "last_attempt", "must_move")] == [
        1,
        1,
        1,
    ]

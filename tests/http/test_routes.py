import asyncio
import base64
import json

import numpy as np
import pytest

from allotd.runtime.http import host_map
from tests.runtime.messages import host, task


async def status_of(worker, path, **options):
    return (await worker.client.get(path, **options)).status


async def test_health_follows_the_loops_progress_and_readiness_its_role(worker):
    assert (await status_of(worker, "/healthz"), await status_of(worker, "/readyz")) == (200, 200)
    await worker.running.kill()
    assert (await status_of(worker, "/healthz"), await status_of(worker, "/readyz")) == (200, 503)
    worker.status.progress = asyncio.get_running_loop().time() - 61
    assert await status_of(worker, "/healthz") == 503


@pytest.mark.parametrize("path", ["/", "/page.js", "/metrics", "/api/overview", "/api/lookup", "/nothing"])
async def test_every_answer_has_safe_headers_and_only_get_is_allowed(worker, path):
    headers = (await worker.client.get(path)).headers
    assert (
        "default-src 'none'" in headers["Content-Security-Policy"]
        and "unsafe" not in headers["Content-Security-Policy"]
    )
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert (await worker.client.post(path)).status in (404, 405)


@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("127.0.0.1", 200),
        ("allotd.test", 403),
        ("127.0.0.1.test", 403),
        ("[", 403),
    ],
)
async def test_on_loopback_the_pool_is_shown_only_under_a_loopback_name(worker, name, status):
    assert await status_of(worker, "/api/overview", headers={"Host": name}) == status
    assert await status_of(worker, "/readyz", headers={"Host": name}) == 200


async def test_meta_is_in_no_answer(worker):
    secret = {"meta": {"password": "hunter2"}}
    parts = [{"name": "n", "resources": {"cpu": 1}, **secret}]
    await worker.send(host("oak", 2), task("runs", **secret), {"type": "job.submit", "id": "j", "tasks": parts})
    await worker.send(task("waits", **secret))
    answers = [await worker.json("/api/lookup", id=id) for id in ("runs", "waits", "j", "j/n/0", "oak")]
    assert all(answer["work"] or answer["host"] for answer in answers)
    answers += [await worker.json(f"/api/{path}") for path in ("overview", "map", "waiting", "running", "groups")]
    answers.append(list(await worker.metrics()))
    assert "hunter2" not in json.dumps(answers)


async def test_the_map_has_each_hosts_rack_state_and_load_over_several_steps(worker, monkeypatch):
    def column(heat, name, kind):
        return np.frombuffer(base64.b64decode(heat[name]), kind)[:5].tolist()

    def adopt(id, **resources):
        return {"type": "task.adopt", "id": f"on-{id}", "host": id, "resources": resources}

    monkeypatch.setattr(host_map, "_HOSTS_PER_STEP", 2)
    await worker.send(
        host("half", 4, labels={"rack": "a"}),
        host("gpus", 4, labels={"rack": "b"}, resources={"cpu": 4, "gpu": 2}),
        host("gone", 4),
        host("over", 1, labels={"rack": "a"}, state="draining"),
        host("down", 1, state="down"),
        *(adopt("half", cpu=2), adopt("gpus", cpu=1, gpu=2), adopt("over", cpu=9)),
        {"type": "host.remove", "id": "gone"},
    )
    heat = await worker.json("/api/map")
    assert [heat["domains"][code] for code in column(heat, "codes", "<i4")] == ["a", "b", "", "a", ""]
    assert (column(heat, "states", "i1"), column(heat, "loads", "i1")) == ([0, 0, -1, 3, 4], [50, 100, -1, 101, 0])
    assert column(await worker.json("/api/map", resource="gpu"), "loads", "i1") == [-1, 100, -1, -1, -1]
    found = [await worker.json("/api/slot", slot=slot) for slot in ("1", "2", "99999", "-1")]
    assert found == ["gpus", None, None, None]
    assert await status_of(worker, "/api/slot", params={"slot": "one"}) == 400

"""A job whose ranks really connect, on two agents."""

import sys
from pathlib import Path

from allotd.client import JobSubmit, Part
from tests.broker.processes import eventually


def test_two_ranks_get_through_a_crash_a_preemption_and_a_killed_agent(site):
    agents = {
        host: site.start_agent("--ports", ports, host=host, resources={"cpu": 1})
        for host, ports in (("a", "23100"), ("b", "23101"))
    }
    meta = {"command": [sys.executable, str(Path(__file__).with_name("rank.py"))]}
    ranks = Part("rank", {"cpu": 1}, count=2, ports=1, require={"site": site.name}, meta=meta)
    job = site.client.submit(JobSubmit(site.name, [ranks], restart="job", max_attempts=5, preemptible=True, grace=3))

    def await_meeting(times):
        assert site.await_lines("met-0", times) == site.await_lines("met-1", times)

    await_meeting(1)
    (site.here / "crash-1").touch()
    await_meeting(2)
    assert site.result("urgent", "true", priority=1) == {"exit": 0}
    await_meeting(3)
    agents["a"].kill()
    site.start_agent("--ports", "23100", host="a", resources={"cpu": 1})
    (site.here / "finish").touch()

    assert job.outcome(60).reason == "FINISHED"
    first, second, third = map(int, site.lines("met-0"))
    assert first == 0 and second < third == int((site.here / "checkpoint").read_text())
    evictions = [e["reason"] for e in site.pool.events() if e["type"] == "task.evicted" and e["id"].endswith("/1")]
    assert evictions == ["FAILED", "PREEMPTED"]
    assert eventually(lambda: site.allotd("logs", job.id).stdout.count(b"goes on from") == 6)

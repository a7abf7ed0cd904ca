"""On random histories, a change is blamed for nothing that it did not do."""

import pytest

from tests.engine.kit import Bench, host, quota, task
from tests.engine.traffic import EVERYTHING, Traffic
from tests.replay.histories import compare, in_file
from tests.seeds import seeds
from tests.workload.running import text

# Only the change gives this task a host, so the courses part at once, and nothing else is touched.
ODD = task("odd", group="odd", resources={"odd": 1}, tolerate=["odd"], duration=1)
ODD_HOST = host("odd", resources={"odd": 1}, taints=["odd"])


def history(seed, features, path):
    """Returns its messages, and its end."""
    traffic = Traffic(seed, features, hosts=4)
    bench, lines = Bench(), [*traffic.opening(), quota("odd")]
    bench.send(lines, at=0)
    lines.append(ODD)
    for _ in range(25):
        messages = traffic.next_round(bench.pool)
        bench.send(messages, at=traffic.now)
        lines += [message | {"at": traffic.now} for message in messages]
    path.write_bytes(text(*lines))
    return lines, traffic.now


@pytest.mark.parametrize("seed", seeds(4))
async def test_settings_that_change_nothing_give_no_difference(seed, tmp_path):
    lines, end = history(seed, [name for name in EVERYTHING if name != "lulls"], tmp_path / "history")
    about = [line.get("group" if line["type"].startswith("quota") else "id") for line in lines]
    settings = [line for line in lines if line["type"] in ("quota.set", "host.set") and "at" not in line]
    restated = [line for line in settings if about.count(line.get("group") or line["id"]) == 1]
    unused = quota("odd/nobody", max={"cpu": 1})
    for period in ((None, end), (end / 3, end * 0.8)):
        found = await compare(in_file(tmp_path / "history", *period), *restated, unused)
        assert (found.first_difference, found.late_tasks) == (None, 0)
        assert found.recorded == found.changed


@pytest.mark.parametrize("seed", seeds(10))
async def test_work_that_a_change_does_not_touch_waits_and_fails_as_it_did(seed, tmp_path):
    features = "limits", "ceilings", "priorities", "timeouts", "dependencies", "updates", "labels", "jobs"
    _, end = history(seed, features, tmp_path / "history")
    found = await compare(in_file(tmp_path / "history", end=end), ODD_HOST)
    then, now = found.recorded, found.changed
    assert found.first_difference == 0 and (then.evictions, then.failures) == (now.evictions, now.failures)
    assert {**then.groups, "odd": None} == {**now.groups, "odd": None}

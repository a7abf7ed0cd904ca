import json

import pytest
from msgspec.structs import replace

from allotd.messages.containers_only import CONTAINERS_ONLY
from allotd.messages.decode import Decoder
from allotd.state import fingerprints
from allotd.state.shapes import Shape


@pytest.mark.parametrize(
    ("resources", "meta", "fits"),
    [
        ({"cpu": 1}, {"image": "python"}, True),
        ({"gpu": 2}, {"image": "python", "command": "true", "needs": []}, True),
        ({"gpu": 0.5}, {"image": "python"}, False),
        ({"amd.com/gpu": 0.5}, {"image": "python"}, False),
        ({"amd.com/gpu": 2, "cpu": 0.5}, {"image": "python"}, True),
        ({"cpu": 1}, {"command": "true"}, False),
        ({"cpu": 1}, {"image": "python", "directory": "/home"}, False),
        ({"cpu": 1}, {"image": 3}, False),
        ({"cpu": 1}, {"env": {"image": "cat.png"}}, False),
        ({"cpu": 1}, ["image"], False),
    ],
)
@pytest.mark.parametrize("tenant", [None, "ml"])
def test_only_a_container_on_whole_gpus_tolerates_the_taint(resources, meta, fits, tenant):
    asked = {"resources": resources, "meta": meta, "tolerate": ["spot"]}
    task, job = (
        Decoder().decode(json.dumps(message).encode(), "tasks", tenant)
        for message in (
            {"type": "task.submit", "id": "t", **asked},
            {"type": "job.submit", "id": "j", "tasks": [{"name": "rank", **asked}]},
        )
    )
    assert task.request.tolerate == job.parts[0].request.tolerate == ((CONTAINERS_ONLY, "spot") if fits else ("spot",))


def test_a_retry_is_still_the_same_as_what_an_earlier_release_accepted():
    part = {"name": "rank", "resources": {"cpu": 1}, "meta": {"image": "python"}}
    job = Decoder().decode(json.dumps({"type": "job.submit", "id": "j", "tasks": [part]}).encode(), "tasks")
    (now,) = job.parts
    earlier = replace(now, request=replace(now.request, tolerate=()))
    assert fingerprints.of_job(job) == fingerprints.of_job(replace(job, parts=(earlier,)))
    tasks = {fingerprints.of_task("g", Shape(each.request), job.terms, each.meta) for each in (now, earlier)}
    assert len(tasks) == 1

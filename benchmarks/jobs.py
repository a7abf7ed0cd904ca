"""What jobs cost beside single tasks, in whole rounds on 10,000 hosts."""

import random
import statistics
from collections.abc import Iterator

from allotd.messages.codes import WaitReason
from benchmarks import workload
from benchmarks.figures import Figure
from benchmarks.in_process import Bench
from benchmarks.workload import GIB, Message, finish, submission

_HOSTS = 10_000
_LIKE = {"cpu": 2, "memory": 8 * GIB}


def _job(id: str, parts: list[Message]) -> Message:
    return {"type": "job.submit", "id": id, "group": "g0", "tasks": parts}


def _singles(bench: Bench, prefix: str, requests: list[Message]) -> float:
    """The seconds of a round that places these. They then finish, so that the pool is as it was."""
    ids, before = [f"{prefix}-{number}" for number in range(len(requests))], bench.placed
    seconds = bench.feed([submission(id, "g0", each) for id, each in zip(ids, requests, strict=True)], len(ids))
    assert bench.placed - before == len(ids)
    bench.feed([finish(id) for id in ids])
    return seconds


def _whole(bench: Bench, id: str, parts: list[Message], reason: WaitReason | None = None) -> float:
    """Likewise for a job, which must be placed, or wait for the given reason."""
    seconds = bench.feed([_job(id, parts)])
    assert bench.engine.pool.jobs[id].reason == reason, bench.engine.pool.jobs[id].reason
    bench.feed([{"type": "job.cancel", "id": id}])
    return seconds


def _undecidable() -> list[Message]:
    """Tasks that each want a rack to themselves, with one rack too few to choose from. No count of room shows that."""
    racks = [f"r{number}" for number in range(200, 224)]
    return [
        {
            "name": f"p{number}",
            "resources": {"cpu": 1 + number / 10},
            "require": {"rack": racks},
            "rules": [{"kind": "exclusivity", "name": f"own{number}", "level": "rack"}],
        }
        for number in range(len(racks) + 1)
    ]


def measure() -> Iterator[Figure]:
    draw = random.Random(0)
    bench = Bench(workload.fleet(_HOSTS, draw))
    shapes = [workload.request(draw) for _ in range(500)]
    plain = [draw.choice(shapes) for _ in range(10_000)]
    apart = [{"name": "w", "count": 1_000, "resources": _LIKE, "rules": [{"kind": "diversity"}]}]
    like = [_whole(bench, f"apart{n}", apart) / _singles(bench, f"like{n}", [_LIKE] * 1_000) for n in range(25)]
    limited = [
        _whole(bench, f"hard{n}", _undecidable(), "SEARCH_LIMIT") / _singles(bench, f"plain{n}", plain)
        for n in range(5)
    ]
    yield Figure("a job of 1,000 with host diversity, over 1,000 single tasks", statistics.median(like), "x", at_most=1)
    yield Figure("a job that ends in SEARCH_LIMIT, over 10,000 placements", statistics.median(limited), "x", at_most=1)

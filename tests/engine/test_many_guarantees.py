"""Room for many like guarantees is chosen once, and divided."""

import pytest

from allotd.analysis.status import kept_room
from tests.engine.kit import Bench, host, many, quota, task

SIZES = {f"team{n}": 1 + n % 3 for n in range(12)}


@pytest.mark.parametrize("resource", ["cpu", "gpu"])
def test_each_owner_has_its_own_amount_kept_and_can_use_it(resource):
    owners = [quota(team, guaranteed={resource: size}) for team, size in SIZES.items()]
    pool = Bench(*many(4, host, "h", cpu=8, gpu=8), quota("*"), *owners)
    one = {"cpu": 1} | {resource: 1}
    pool.send(*many(32, task, "guest", group="guest", **one))
    assert len(pool.of("task.assigned")) == 32 - sum(SIZES.values())
    assert {team: kept.amounts[resource] for team, kept in kept_room(pool.pool).items()} == SIZES
    for team, size in SIZES.items():
        pool.send(*many(size, task, f"{team}-", group=team, **one))
    assert len(pool.of("task.assigned")) == 32
    assert not pool.of("task.evicted")

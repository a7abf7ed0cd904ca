"""Spares, holds and plug-ins, and the search for hosts to hold."""

import numpy as np
import pytest

from allotd.engine.constraints import Block
from allotd.engine.fit.finder import ROOM_ONLY, WITH_RULES
from allotd.engine.plugins import Plugins
from allotd.engine.search import search, search_emptied
from allotd.kernels.rows import ALL_FENCES, SPARE
from allotd.state.changes import Hold
from tests.engine.kit import adopt, host, job, many, part, policy, rule
from tests.search.test_exactness import books
from tests.search.worlds import world_of


def hosts_for(world, fences=ALL_FENCES, tasks=None, **options):
    found = search(world.finder, tasks or world.tasks, fences, **options)
    assert found.proven
    return found.places and sorted(place[0] for place in world.named(found.places))


def test_a_spare_is_open_only_without_that_fence_or_to_a_displaced_task():
    world = world_of(
        [policy(spares=1), *many(3, host, "h", cpu=2)], [job("j", part("w", 3, rules=[rule("diversity")]))]
    )
    assert hosts_for(world) is None
    assert hosts_for(world, ALL_FENCES & ~SPARE) == hosts_for(world, WITH_RULES) == ["h0", "h1", "h2"]
    assert len(set(hosts_for(world, ROOM_ONLY))) == 2
    world.tasks[1].displaced = True
    assert hosts_for(world) == ["h0", "h1", "h2"]


def test_a_held_host_is_open_to_its_holder_alone():
    world = world_of(many(3, host, "h"), [job("holder", part("w", 3)), job("other", part("w", 3))])
    world.pool.apply(Hold("holder", ("h0",), ()))
    holder, other = world.tasks[:3], world.tasks[3:]
    assert hosts_for(world, tasks=holder) == ["h0", "h1", "h2"]
    assert hosts_for(world, tasks=other) is None
    assert hosts_for(world, tasks=[*other[:2], holder[0]]) == ["h0", "h1", "h2"]


def half_empty(hosts, request):
    yield Block("busy", 2 * hosts.free("cpu") < hosts.capacity("cpu"))


@pytest.mark.parametrize("cheapest", [False, True])
def test_a_plugin_that_reads_load_is_asked_at_each_placement(cheapest):
    world = world_of(many(10, host, "h", cpu=10), [job("j", part("w", 20, cpu=3))], Plugins({"busy": half_empty}))
    assert hosts_for(world, cheapest=cheapest) == sorted(2 * [f"h{n}" for n in range(10)])


def test_an_order_is_found_that_such_a_plugin_allows_or_it_is_proven_that_none_does():
    def world(*parts):
        return world_of(many(2, host, "h", cpu=10), [job("j", *parts)], Plugins({"busy": half_empty}))

    assert hosts_for(world(part("large", 2, cpu=6), part("small", 2, cpu=4))) == ["h0", "h0", "h1", "h1"]
    assert hosts_for(world(part("w", 5, cpu=3))) is None


def emptied(world, **reluctance):
    by_slot = np.full(world.pool.hosts.slots, 50)
    for id, amount in reluctance.items():
        by_slot[world.pool.hosts.by_id[id].slot] = amount
    before = books(world.pool)
    found = search_emptied(world.finder, world.tasks, by_slot)
    assert books(world.pool) == before
    return found.places and sorted(place[0] for place in world.named(found.places))


def full_racks(**fields):
    hosts = [host(f"{rack}{n}", cpu=4, gpu=1, rack=rack) for rack in "abc" for n in range(2)]
    return [*hosts, *(adopt(f"on-{each['id']}", each["id"], cpu=4, gpu=1, **fields) for each in hosts)]


def test_hosts_to_hold_are_the_least_reluctant_and_few():
    world = world_of(
        full_racks(rules=[rule("exclusivity")]), [job("j", part("w", 4, cpu=2, gpu=0.5), strategy="spread")]
    )
    assert emptied(world, b1=1, c0=2) == ["b1", "b1", "c0", "c0"]


def test_hosts_to_hold_obey_the_tasks_rules_and_other_holds():
    together = part("w", 2, cpu=3, rules=[rule("affinity", "rack")])
    world = world_of(full_racks(), [job("j", together)])
    assert emptied(world, a0=0, b0=10, b1=10) == ["b0", "b1"]
    assert emptied(world_of(full_racks(), [job("j", together | {"count": 3})])) is None
    world = world_of(full_racks(), [job("j", together), job("other", part("w"))])
    world.pool.apply(Hold("other", ("b1",), ()))
    del world.waiting[2:]
    assert emptied(world, a0=0, b0=10, b1=10) == ["a0", "a1"]


def test_hosts_to_hold_are_near_the_members_that_run():
    near = [rule("affinity", "rack", name="near")]
    world = world_of([*full_racks(), adopt("member", "c0", rules=near)], [job("j", part("w", 2, cpu=3, rules=near))])
    assert emptied(world, a0=0, a1=0) == ["c0", "c1"]

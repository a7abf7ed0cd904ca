"""Which of the valid placements the search chooses, and that nothing but the state decides it."""

import random
from collections import Counter
from itertools import accumulate

import numpy as np
import pytest

from allotd.engine.search import domains, gang, like, search, solver
from allotd.kernels.rows import ALL_FENCES
from allotd.kernels.search import fill
from tests.engine.kit import Bench, adopt, host, job, many, part, remove, resize, rule, task
from tests.search.test_exactness import SEEDS
from tests.search.worlds import random_messages, world_of


def one_by_one(world):
    finder, places = world.finder, []
    for each in world.tasks:
        if (slot := finder.best(each)) < 0:
            break
        places.append((slot, finder.seat(each, slot)))
        world.pool.occupy([each], places[-1:])
    for each in world.tasks[: len(places)]:
        world.pool.vacate([each])
    return places


@pytest.mark.parametrize("hosts_per_task", [1, 1_000], ids=["by the finder", "in one pass"])
def test_like_tasks_land_where_they_would_one_by_one(hosts_per_task, monkeypatch):
    monkeypatch.setattr(like, "_HOSTS_PER_TASK_WITH_RULES", hosts_per_task)
    compared = 0
    for seed in range(SEEDS):
        opening, (first, *_) = random_messages(seed, most_hosts=60)
        alike = first["tasks"][0] | {"count": 2 + seed % 40}
        alike["rules"] = [each for each in alike["rules"] if each["kind"] != "affinity"]
        world = world_of(opening, [first | {"tasks": [alike]}])
        if len(expected := one_by_one(world)) == alike["count"]:
            assert search(world.finder, world.tasks, ALL_FENCES).places == expected, seed
            compared += 1
    assert compared > SEEDS // 4


@pytest.mark.parametrize("strategy", ["pack", "spread"])
@pytest.mark.parametrize(
    "rules",
    [
        [rule("balance", "zone"), rule("diversity", "rack", soft=True), rule("diversity", max=2)],
        [rule("quorum", "zone", soft=True), rule("balance", "rack", max=2)],
        [rule("balance", soft=True), rule("exclusivity", "rack", soft=True)],
    ],
)
def test_so_do_hundreds_under_rules_at_several_levels(rules, strategy):
    draw = random.Random(0)
    hosts = [host(f"h{n}", cpu=draw.randint(2, 9), rack=f"r{n // 3}", zone=f"z{n // 3 % 3}") for n in range(270)]
    world = world_of(
        [*hosts, adopt("old", "h100", rules=rules)], [job("j", part("w", 300, rules=rules), strategy=strategy)]
    )
    assert search(world.finder, world.tasks, ALL_FENCES).places == one_by_one(world)


def test_slots_codes_columns_and_caches_change_neither_the_answer_nor_its_steps():
    ghosts = [host(f"g{n}", resources={f"odd{n % 3}": 1, "gpu": 9}, rack=f"x{n}", zone=f"y{n}") for n in range(40)]
    for seed in range(SEEDS // 3):
        size = (8, 40)[seed % 2]
        opening, jobs = random_messages(seed, most_hosts=size, most_tasks=size)
        hosts = [message for message in opening if message["type"] == "host.set"]
        others = [message for message in opening if message not in hosts]
        history = [*ghosts, *hosts[::-1], *(remove(ghost["id"]) for ghost in ghosts)]
        plain, used = world_of(hosts + others, jobs), world_of(history + others, jobs)
        answers = []
        for world in (plain, used, used):
            found = search(world.finder, world.tasks, ALL_FENCES, cheapest=seed % 3 == 0, steps=1_000)
            answers.append((world.named(found.places), found.proven, found.steps))
        assert answers[0] == answers[1] == answers[2], seed


def test_the_task_that_wants_most_of_what_is_scarce_chooses_first():
    pool = Bench(host("a", cpu=8, seats=1), host("b", cpu=8, seats=1, cost=2), host("c", cpu=500))
    apart = {"rules": [rule("diversity")], "prefer": {"host": "a"}}
    pool.send(job("j", part("busy", cpu=6, **apart), part("licensed", cpu=1, seats=1, **apart)))
    assert pool.running["j/licensed/0"] == "a"


def test_tasks_go_home_before_a_heavier_one_can_take_it():
    world = world_of(many(3, host, "h", cpu=4), [job("j", part("heavy", cpu=4), part("light", 2, cpu=3))])
    slots = {id: each.slot for id, each in world.pool.hosts.by_id.items()}
    found = search(world.finder, world.tasks, ALL_FENCES, homes={"j/light/0": slots["h1"], "j/light/1": slots["h0"]})
    assert [place[0] for place in world.named(found.places)] == ["h2", "h1", "h0"]


def test_a_job_returns_to_the_domain_that_it_ran_in():
    hosts = [host(f"{rack}{n}", cpu=1, rack=rack) for rack in "ab" for n in range(2)]
    world = world_of(hosts, [job("j", part("w", 2, rules=[rule("affinity", "rack")]))])
    world.tasks[0].last_host = "b1"
    assert [place[0] for place in world.named(search(world.finder, world.tasks, ALL_FENCES).places)] == ["b1", "b0"]


def test_the_domain_that_meets_most_preferences_is_chosen():
    fast = {"a0", "b0", "b1"}
    ids = [rack + n for rack in "ab" for n in "012"]
    pool = Bench([host(id, rack=id[0], labels={"disk": "ssd" if id in fast else "hdd"}) for id in ids])
    pool.send(job("j", part("w", 3, prefer={"disk": "ssd"}, rules=[rule("affinity", "rack")])))
    assert set(pool.by_host()) == {"b0", "b1", "b2"}


def test_the_domain_in_which_soft_rules_can_hold_is_chosen():
    pool = Bench(host("lone", cpu=3, rack="a"), many(3, host, "b", cpu=9, rack="b"))
    pool.send(job("j", part("w", 3, rules=[rule("affinity", "rack"), rule("diversity", soft=True)])))
    assert pool.by_host() == {"b0": 1, "b1": 1, "b2": 1}


def test_soft_affinity_takes_a_domain_that_holds_all_if_there_is_one():
    near = [rule("affinity", "rack", soft=True)]
    pool = Bench(host("small", cpu=2, rack="a"), host("large", cpu=5, rack="b"), host("other", cpu=1, rack="c"))
    pool.send(job("whole", part("w", 4, rules=near)))
    assert pool.by_host() == {"large": 4}
    assert pool.send(job("split", part("w", 4, rules=near)))[-1] == "split is placed"


@pytest.mark.parametrize("seed", range(30))
def test_a_soft_affinity_that_cannot_be_met_uses_as_few_domains_as_it_can(seed):
    draw, near = random.Random(seed), [rule("affinity", "rack", soft=True)]
    hosts = [host(f"h{n}", cpu=draw.randint(1, 4), rack=f"r{draw.randrange(9)}") for n in range(25)]
    rack_of, room = {each["id"]: each["labels"]["rack"] for each in hosts}, Counter()
    for each in hosts:
        room[rack_of[each["id"]]] += each["resources"]["cpu"]
    pool, first = Bench(hosts), draw.randint(1, room.total() - 1)
    used = set()
    for count, message in [
        (first, job("j", part("w", first, rules=near))),
        (n := draw.randint(first + 1, room.total()), resize("j", name="w", count=n)),
    ]:
        pool.send(message)
        others = sorted((size for rack, size in room.items() if rack not in used), reverse=True)
        totals = accumulate(others, initial=sum(room[rack] for rack in used))
        fewest = len(used) + next(more for more, total in enumerate(totals) if total >= count)
        used = {rack_of[id] for id in pool.running.values()}
        assert (len(pool.running), len(used)) == (count, fewest)


def test_so_do_members_that_come_as_single_tasks():
    pool = Bench([host(id, cpu=cpu, rack=id) for id, cpu in {"a": 1, "b": 2, "c": 4, "d": 5, "e": 3}.items()])
    pool.send(many(8, task, "t", rules=[rule("affinity", "rack", name="near", soft=True)]))
    assert pool.by_host() == {"d": 5, "e": 3}


def test_unlike_parts_share_the_few_domains_and_keep_their_preferences():
    near = {"rules": [rule("affinity", "rack", soft=True)], "prefer": {"disk": "ssd"}}
    sizes = {"a": 2, "b": 3, "c": 8, "d": 8, "slow": 12}
    pool = Bench(
        [host(id, cpu=cpu, rack=id, labels={"disk": "ssd"} if id != "slow" else {}) for id, cpu in sizes.items()]
    )
    pool.send(job("j", part("large", 5, cpu=2, **near), part("small", 5, **near)))
    assert set(pool.by_host()) == {"c", "d"}


def test_the_quick_choice_of_a_domain_is_the_surveys(monkeypatch):
    chosen = Counter()
    quick = domains._best_without_a_miss
    monkeypatch.setattr(solver, "place_near_best_host", lambda _: None)
    for seed in (*range(SEEDS), 2269):  # in the last, the best host lacks another rule's label
        opening, jobs = random_messages(seed, most_hosts=60)
        for each in jobs[0]["tasks"]:
            each["rules"] = [*each["rules"], rule("affinity", ("rack", "zone")[seed % 2], name="together")]
        world = world_of(opening, jobs[:1])
        monkeypatch.setattr(domains, "_best_without_a_miss", lambda *_: None)
        expected = search(world.finder, world.tasks, ALL_FENCES).places
        monkeypatch.setattr(
            domains, "_best_without_a_miss", lambda *given: chosen.update([bool(quick(*given))]) or quick(*given)
        )
        assert search(world.finder, world.tasks, ALL_FENCES).places == expected, seed
    assert chosen[True] > SEEDS // 10


def test_a_gang_that_is_tried_near_the_best_host_gets_a_descents_places_and_steps(monkeypatch):
    was_placed = Counter()

    def counted(problem):
        places = gang.place_near_best_host(problem)
        was_placed[bool(places)] += problem.has_tried_best_host
        return places

    for seed in range(2 * SEEDS):
        opening, (first, *_) = random_messages(seed, most_hosts=60)
        only = first["tasks"][0]
        together = rule("affinity", ("rack", "zone", "host")[seed % 3], name="together")
        world = world_of(
            opening, [first | {"tasks": [only | {"count": 2 + seed % 5, "rules": [*only["rules"], together]}]}]
        )
        monkeypatch.setattr(solver, "place_near_best_host", lambda _: None)
        expected = search(world.finder, world.tasks, ALL_FENCES)
        monkeypatch.setattr(solver, "place_near_best_host", counted)
        assert search(world.finder, world.tasks, ALL_FENCES) == expected, seed
    assert min(was_placed[True], was_placed[False]) > SEEDS // 10


def test_a_gang_waits_if_no_host_near_the_best_has_the_label_of_its_balance():
    nothing = np.empty(0, np.int64)
    offered = fill.Candidates(nothing, nothing, nothing, np.zeros(2, np.int64), nothing.reshape(0, fill.HEAP_ROW))
    assert fill._best_host.py_func(offered, None, 0, False) == (fill.NOWHERE, 0)  # Python checks each index

    pool = Bench(many(3, host, "h", cpu=8, rack="r"))
    pool.send(job("j", part("p", 3, rules=[rule("affinity", "rack"), rule("balance", "zone", max=2)])))
    assert pool.by_host() == {}


def test_a_placement_that_took_backtracking_still_follows_preferences():
    pool = Bench(host("a", cpu=6), host("b", cpu=7), many(2, host, "seat", seats=1))
    pool.send(job("j", part("three", cpu=3), part("two", 5, cpu=2), part("x", seats=1, prefer={"host": "seat1"})))
    assert pool.by_host() == {"a": 3, "b": 3, "seat1": 1}

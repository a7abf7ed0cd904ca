"""As few members move as will mend the rules of a job that has shrunk."""

import pytest

from allotd.engine.place.mending import must_move
from tests.engine.kit import adopt, host, rule
from tests.search.worlds import world_of


def movers(zones, *rules, pool="abc"):
    """`zones` has a letter for each member. Each zone has the racks 0 and 1, which its members take in turn."""
    hosts = [host(f"{zone}{n}", cpu=64, zone=zone, rack=f"{zone}{n}") for zone in pool for n in range(2)]
    members = [adopt(f"t{n}", f"{zone}{n % 2}", rules=list(rules)) for n, zone in enumerate(zones)]
    world = world_of([*hosts, *members], [])
    return [task.id for task in must_move(world.finder, list(world.pool.tasks.values()))]


@pytest.mark.parametrize(
    ("zones", "kind", "fields", "expected"),
    [
        ("abc", "balance", {}, []),
        ("bcb", "balance", {}, ["t2"]),
        ("aaaaaa", "balance", {}, ["t5", "t4", "t3", "t2"]),
        ("aaaab", "balance", {"max": 2}, ["t3"]),
        ("aaa", "balance", {"soft": True}, []),
        ("aab", "quorum", {}, ["t1"]),
        ("aabbc", "quorum", {}, []),
        ("aaaab", "quorum", {}, ["t3", "t2"]),
        ("aab", "diversity", {}, []),
    ],
)
def test_the_last_members_of_the_fullest_domains_move(zones, kind, fields, expected):
    assert movers(zones, rule(kind, "zone", name="r", **fields)) == expected


def test_nothing_moves_where_no_domain_could_take_it():
    assert movers("aab", rule("quorum", "zone", name="r"), pool="ab") == []


def test_one_move_mends_two_rules():
    assert movers("abaacb", rule("quorum", "zone", name="r"), rule("balance", "rack", name="r")) == ["t2", "t5"]

"""Each kind of rule, through the engine."""

from collections import Counter

from tests.engine.kit import Bench, adopt, finish, host, job, many, part, rule, task


def racks(**sizes):
    """racks(a=[2, 3]) is hosts a0 and a1 in rack a, with so many cpu."""
    return [host(f"{rack}{n}", cpu=cpu, rack=rack) for rack, cpus in sizes.items() for n, cpu in enumerate(cpus)]


def by_rack(pool):
    return Counter(id[0] for id in pool.running.values())


def test_a_named_rule_counts_the_members_of_earlier_requests():
    apart = [rule("diversity", "rack", name="db", max=2)]
    pool = Bench(racks(a=[9], b=[9, 9]), job("first", part("w", 3, rules=apart)))
    assert pool.send(job("second", part("w", 2, rules=apart))) == ["second waits: RULES_UNSATISFIED"]
    pool.send(task("last", rules=apart))
    assert by_rack(pool) == {"a": 2, "b": 2}


def test_a_name_is_shared_within_a_top_level_group_and_no_further():
    apart = [rule("diversity", name="db")]
    pool = Bench(host("oak", cpu=9), [job(group[-1], part("w", rules=apart), group=group) for group in ("x/a", "y/b")])
    assert pool.send(job("c", part("w", rules=apart), group="x/c")) == ["c waits: RULES_UNSATISFIED"]
    assert pool.by_host() == {"oak": 2}


def test_a_rule_without_a_name_spans_its_jobs_parts_and_no_other_job():
    apart = [rule("diversity")]
    pool = Bench(
        many(3, host, "h", cpu=9), [job(id, part("a", 2, rules=apart), part("b", cpu=2, rules=apart)) for id in "xy"]
    )
    assert pool.by_host() == {"h0": 2, "h1": 2, "h2": 2}


def test_a_host_that_lacks_the_label_is_in_no_domain():
    pool = Bench(host("bare", cpu=9), racks(a=[9]))
    assert pool.send(job("j", part("w", 2, rules=[rule("diversity", "rack")]))) == ["j waits: RULES_UNSATISFIED"]


def test_affinity_passes_over_a_fuller_rack_that_cannot_hold_everyone():
    pool = Bench(racks(a=[3, 3, 3], b=[7, 7]), job("j", part("w", 4, cpu=3, rules=[rule("affinity", "rack")])))
    assert by_rack(pool) == {"b": 4}


def test_affinity_backs_out_of_a_rack_that_only_seems_large_enough():
    near = [rule("affinity", "rack")]
    decoys = {f"{letter}": [7, 5] for letter in "abcdefghij"}
    pool = Bench(racks(**decoys, z=[8, 9]))
    pool.send(
        job("j", part("big", 2, cpu=4, rules=near), part("odd", cpu=3.5, rules=near), part("x", cpu=0.5, rules=near))
    )
    assert by_rack(pool) == {"z": 4}


def test_later_members_join_the_first_or_wait():
    near = [rule("affinity", "rack", name="cache")]
    pool = Bench(racks(a=[9], b=[3, 2]), adopt("first", "b0", rules=near))
    assert pool.send(job("large", part("w", 5, rules=near))) == ["large waits: RULES_UNSATISFIED"]
    pool.send(job("small", part("w", 4, rules=near)))
    assert by_rack(pool) == {"b": 5}


def test_an_inner_affinity_holds_inside_the_outer_one():
    outer = rule("affinity", "rack")
    trio = job("j", part("trio", 3, rules=[outer, rule("affinity")]), part("guard", cpu=2, rules=[outer]))
    pool = Bench(racks(a=[2, 2, 2], b=[4]))
    assert pool.send(trio) == ["j waits: RULES_UNSATISFIED"]
    pool.send(racks(c=[2, 3]))
    assert pool.by_host() == {"c0": 1, "c1": 3}


def test_affinity_by_rack_and_diversity_by_host_combine():
    both = [rule("affinity", "rack"), rule("diversity")]
    pool = Bench(racks(a=[1, 1, 30], b=[5, 5, 5, 5]), job("j", part("w", 4, rules=both)))
    assert pool.by_host() == {"b0": 1, "b1": 1, "b2": 1, "b3": 1}


def test_quorum_leaves_a_majority_outside_every_rack_and_spreads_where_it_can():
    seven = job("j", part("w", 7, rules=[rule("quorum", "rack")]))
    assert by_rack(Bench(racks(a=[9], b=[9], c=[1]), seven)) == {"a": 3, "b": 3, "c": 1}
    assert sorted(by_rack(Bench(racks(a=[9], b=[9], c=[9], d=[9]), seven)).values()) == [1, 2, 2, 2]
    assert Bench(racks(a=[9], b=[9]), seven).waiting == {"j": "RULES_UNSATISFIED"}


def test_exclusivity_keeps_out_the_jobs_own_other_tasks_and_ends_with_its_members():
    pool = Bench(many(2, host, "h", cpu=5))
    pool.send(job("j", part("secret", 2, rules=[rule("exclusivity")]), part("public", 2, cpu=2), strategy="spread"))
    assert pool.running["j/secret/0"] == pool.running["j/secret/1"] != pool.running["j/public/0"]
    assert pool.send(task("outsider", cpu=2)) == ["outsider waits: RULES_UNSATISFIED"]
    pool.send(finish("j/secret/0"), finish("j/secret/1"))
    assert "outsider" in pool.running


def test_one_stranger_anywhere_in_a_rack_rules_it_out_for_exclusivity():
    pool = Bench(racks(a=[2, 2, 1], b=[6, 6]), adopt("stranger", "a2"))
    pool.send(job("j", part("w", 2, rules=[rule("exclusivity", "rack")])), many(9, task, "t"))
    assert by_rack(pool) == {"a": 5, "b": 2}


def test_balance_leaves_out_a_domain_that_the_task_may_not_use_but_not_one_that_is_full():
    even = job("j", part("w", 8, rules=[rule("balance", "rack")]))
    usable = racks(a=[9], b=[9], c=[9])
    assert sorted(by_rack(Bench(usable, host("d0", cpu=9, rack="d", state="cordoned"), even)).values()) == [2, 3, 3]
    assert Bench(usable, host("d0", cpu=0.5, rack="d"), even).waiting == {"j": "RULES_UNSATISFIED"}


def test_balance_holds_when_parts_must_take_turns():
    even = [rule("balance", "rack")]
    pool = Bench(host("a0", cpu=30, rack="a"), host("b0", seats=30, rack="b"))
    assert pool.send(job("j", part("x", 20, rules=even), part("y", 20, seats=1, rules=even)))[-1] == "j is placed"


def test_soft_rules_and_preferences_yield_when_they_must():
    pool = Bench(racks(a=[9], b=[9], c=[1]))
    pool.send(job("j", part("w", 7, rules=[rule("diversity", "rack", soft=True)], prefer={"rack": "none"})))
    assert by_rack(pool) == {"a": 3, "b": 3, "c": 1}

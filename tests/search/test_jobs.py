"""Jobs, seats and `cheapest`, through the engine."""

import pytest

from tests.engine.kit import Bench, adopt, cancel_job, finish, host, job, many, part, quota, rule, task


def test_a_job_with_room_for_all_but_one_task_starts_none_until_there_is_more():
    pool = Bench(many(5, host, "h", cpu=2), job("first", part("w", 2, cpu=2)))
    assert pool.send(job("second", part("w", 4, cpu=2))) == ["second waits: INSUFFICIENT_RESOURCES"]
    assert pool.send(cancel_job("first"))[-1] == "second is placed"
    assert sorted(pool.running) == [f"second/w/{index}" for index in range(4)]


def test_a_quota_counts_all_of_a_jobs_tasks_together():
    pool = Bench(host("oak", cpu=50), quota("default", max={"cpu": 10}))
    assert pool.send(job("j", part("a", 2, cpu=4), part("b", cpu=3))) == ["j waits: QUOTA_TOO_SMALL"]


@pytest.mark.parametrize("as_job", [True, False])
def test_a_fit_that_best_fit_misses_is_found(as_job):
    pool = Bench(host("even", cpu=8), host("odd", cpu=9))
    pool.send(
        job("j", part("five", cpu=5), part("four", 3, cpu=4))
        if as_job
        else [task("five", cpu=5), *many(3, task, "t", cpu=4)]
    )
    assert pool.by_host() == {"even": 2, "odd": 2}


def test_a_task_that_could_go_anywhere_leaves_the_only_host_that_another_can_use():
    pool = Bench(host("a", cpu=3, zone="north"), host("b", cpu=3))
    pool.send(job("j", part("easy", cpu=3), part("fussy", cpu=2, require={"zone": "north"})))
    assert pool.running == {"j/easy/0": "b", "j/fussy/0": "a"}


def test_spread_gives_way_when_only_packing_fits_the_job():
    pool = Bench(many(20, host, "h", cpu=4, seats=4))
    parts = part("wide", 40, cpu=2, seats=1), part("tall", 10, seats=2), part("rest", 20, seats=1)
    assert pool.send(job("j", *parts, strategy="spread"))[-1] == "j is placed"


def test_a_perfect_packing_of_dozens_of_unlike_tasks_is_found():
    thirds = [(26 + n, 31 + n % 4, 43 - n - n % 4) for n in range(10)]
    pool = Bench(many(10, host, "h", cpu=100))
    parts = [part(f"p{n}-{i}", cpu=cpu) for n, sizes in enumerate(thirds) for i, cpu in enumerate(sizes)]
    assert pool.send(job("j", *parts))[-1] == "j is placed"


def test_a_task_takes_the_cell_that_has_both_its_cpu_and_its_memory():
    cells = [{"cpu": 2, "memory": "40Gi"}, {"cpu": 9, "memory": "4Gi"}, {"cpu": 5, "memory": "20Gi"}]
    pool = Bench(host("oak", cpu=16, memory="64Gi", numa=cells))
    pool.send(job("j", part("w", cpu=3, memory="10Gi", numa=1)), job("wide", part("w", cpu=10, numa=1)))
    assert pool.last("task.assigned")["numa"] == [2]
    assert pool.waiting == {"wide": "NO_HOST_LARGE_ENOUGH"}


@pytest.mark.parametrize("hosts", [1, 300])
def test_tasks_that_span_cells_take_turns_among_them(hosts):
    pool = Bench(many(hosts, host, "h", cpu=12, numa=[{"cpu": 4}] * 3))
    pool.send(job("j", part("w", 3 * hosts, cpu=4, numa=2)))
    assert sorted(pool.last("task.assigned", id)["numa"] for id in pool.running if pool.running[id] == "h0") == [
        [0, 1],
        [0, 2],
        [1, 2],
    ]


def test_shares_of_gpus_are_dealt_so_that_all_fit():
    pool = Bench(host("oak", gpu=2))
    pool.send(job("j", part("large", 2, gpu=0.4), part("small", 4, gpu=0.3)))
    assert sorted(pool.last("task.assigned", f"j/large/{n}")["gpus"] for n in range(2)) == [[0], [1]]


def test_no_port_is_given_twice_and_a_job_waits_for_enough():
    pool = Bench(host("oak", cpu=9, ports=[[80, 82], [90, 93]]), adopt("old", "oak", ports=1, using={"ports": [81]}))
    pool.send(job("j", part("a", 2, ports=2), part("b", cpu=2, ports=1)))
    assert sorted(port for event in pool.of("task.assigned")[1:] for port in event["ports"]) == [80, 82, 90, 91, 92]
    assert pool.send(job("next", part("w", 2, ports=1))) == ["next waits: INSUFFICIENT_RESOURCES"]
    assert pool.send(finish("old"))[-1] == "next is placed"


def cheapest(*parts):
    return job("j", *parts, strategy="cheapest")


@pytest.mark.parametrize("copies", [1, 12])
def test_cheapest_needs_fewer_hosts_than_largest_first(copies):
    pool = Bench(many(4 * copies, host, "h", cpu=13))
    pool.send(cheapest(part("five", 2 * copies, cpu=5), part("four", 4 * copies, cpu=4)))
    assert len(pool.running) == 6 * copies
    assert len(pool.by_host()) == 2 * copies


def test_cheapest_weighs_cost_and_not_the_number_of_hosts():
    hosts = [*many(3, host, "small", cpu=3, cost=2), host("large", cpu=9, cost=5), host("dear", cpu=20, cost=9)]
    assert Bench(hosts, cheapest(part("w", 3, cpu=3))).by_host() == {"large": 3}
    assert Bench(hosts, cheapest(part("w", 2, cpu=3))).by_host() == {"small0": 1, "small1": 1}


def test_a_host_that_already_runs_something_is_free():
    pool = Bench(host("cheap", cpu=4), host("dear", cpu=50, cost=90), adopt("old", "dear"))
    pool.send(cheapest(part("w", 4)))
    assert pool.by_host() == {"dear": 5}


def test_cheapest_obeys_rules_in_a_large_job_and_takes_the_cheap_rack():
    pool = Bench(many(30, host, "dear", cpu=6, cost=5, rack="a"), many(30, host, "cheap", cpu=8, cost=2, rack="b"))
    near = rule("affinity", "rack")
    pool.send(
        cheapest(part("apart", 12, cpu=5, rules=[near, rule("diversity")]), part("filler", 12, cpu=3, rules=[near]))
    )
    assert list(pool.by_host().values()) == [2] * 12
    assert all(id.startswith("cheap") for id in pool.by_host())

import asyncio
import time
from types import SimpleNamespace

import pytest

from allotd.runtime.http.counters import MOST_GROUPS, ArrivalClock
from allotd.runtime.http.metrics import MOST_TENANTS
from allotd.runtime.status import Status, TenantInput, TenantOutput
from allotd.state.pool import Pool
from tests.engine import kit
from tests.http.served import served, served_bench, served_status
from tests.runtime.messages import finish, host, quota, task, tasks
from tests.runtime.sites import until


async def test_it_counts_hosts_use_reasons_and_events(worker):
    await worker.send(
        host("oak", 4),
        host("elm", 2, state="provisioning"),
        host("ash", 8, state="cordoned"),
        quota("ml", max={"cpu": 3}, guaranteed={"cpu": 1}),
        task("runs", 2.5, group="ml/vision"),
    )
    await worker.send(
        task("over", 1, group="ml"),
        task("stray", 1, group="web"),
        task("late", 1, group="ml", timeout=0),
        {
            "type": "job.submit",
            "id": "db",
            "group": "ml",
            "tasks": [{"name": "n", "count": 5, "resources": {"cpu": 1}}],
        },
        {"type": "nonsense"},
    )
    expected = {
        ("allotd_leader",): 1,
        ("allotd_leaderships_total",): 1,
        ("allotd_input_lag_messages", "tasks"): 0,
        ("allotd_input_lag_seconds", "tasks"): 0,
        ("allotd_input_open_transaction_seconds", "hosts"): 0,
        ("allotd_queue_messages", "hosts"): 0,
        ("allotd_hosts", "ready"): 1,
        ("allotd_hosts", "provisioning"): 1,
        ("allotd_hosts", "cordoned"): 1,
        ("allotd_hosts", "down"): 0,
        ("allotd_resource_capacity", "cpu"): 14,
        ("allotd_resource_used", "cpu"): 2.5,
        ("allotd_running_tasks",): 1,
        ("allotd_waiting_tasks", "QUOTA_EXCEEDED"): 1,
        ("allotd_waiting_tasks", "NO_QUOTA"): 1,
        ("allotd_waiting_tasks", "QUOTA_TOO_SMALL"): 5,
        ("allotd_waiting_tasks", "UNDECIDED"): 0,
        ("allotd_group_used", "ml", "cpu"): 2.5,
        ("allotd_group_limit", "ml", "cpu"): 3,
        ("allotd_group_guaranteed", "ml", "cpu"): 1,
        ("allotd_group_waiting_tasks", "ml"): 6,
        ("allotd_events_total", "task.assigned"): 1,
        ("allotd_rejections_total", "INVALID"): 1,
        ("allotd_rejections_total", "INTERNAL_ERROR"): 0,
        ("allotd_failures_total", "QUOTA_EXCEEDED"): 1,
    }
    await until(lambda: not any(backlog.lag for backlog in worker.status.inputs.values()))  # sampled now and then
    metrics = await worker.metrics()
    assert {key: metrics.get(key) for key in expected} == expected
    assert metrics["allotd_round_seconds_count",] == metrics["allotd_round",]


async def test_a_host_whose_lease_ran_out_is_down_and_later_gone(worker, monkeypatch):
    await worker.send(host("oak", 1, lease=0.3), task("a"))
    await worker.site.wait_for("task.evicted")
    metrics = await worker.metrics()
    assert (metrics["allotd_hosts", "down"], metrics["allotd_evictions_total", "HOST_LOST"]) == (1, 1)
    assert metrics["allotd_gone_hosts",] == 0
    monkeypatch.setattr("allotd.runtime.http.metrics._GONE_SECONDS", -1)
    assert (await worker.metrics())["allotd_gone_hosts",] == 1
    await worker.send(host("oak", 1))
    assert (await worker.metrics())["allotd_gone_hosts",] == 0


async def test_a_wait_runs_from_submission_to_the_first_assignment_only(worker):
    await worker.send(host("oak", 1))
    await worker.send(task("first"), task("second"))
    await asyncio.sleep(0.15)
    await worker.send(finish("first"))
    await worker.send(host("elm", 1), {"type": "host.remove", "id": "oak"})
    waited = (await worker.site.wait_for("task.assigned", id="second"))["time"]
    waited -= (await worker.site.wait_for("task.pending", id="second"))["time"]
    await worker.site.wait_for("task.assigned", id="second", attempt=2)
    metrics = await worker.metrics()
    assert (metrics["allotd_wait_seconds_count",], metrics["allotd_wait_seconds_bucket", "0.1"]) == (2, 1)
    assert metrics["allotd_wait_seconds_sum",] == pytest.approx(waited)


async def test_a_standby_shows_the_pool_and_as_leader_times_the_waits_that_it_inherited(worker):
    await worker.send(host("oak", 1), task("first"), task("second"))
    async with served(worker.site, role="standby") as standby:
        metrics = await standby.metrics()
        assert (metrics["allotd_leader",], metrics["allotd_running_tasks",]) == (0, 1)
        assert not [key for key in metrics if key[0] == "allotd_waiting_tasks"]
        await worker.running.stop()
        while not (await standby.metrics())["allotd_round_seconds_count",]:
            await asyncio.sleep(0.02)
        await standby.send(finish("first"))
        started = await worker.site.wait_for("task.assigned", id="second")
        submitted = await worker.site.wait_for("task.pending", id="second")
        assert (await standby.metrics())["allotd_wait_seconds_sum",] == pytest.approx(
            started["time"] - submitted["time"]
        )


def test_arrival_times_stay_within_a_hundredth_of_their_age_in_bounded_memory():
    pool = Pool()
    clock = ArrivalClock(pool)
    for pool.turn in range(1, 50_001):
        pool.time = pool.turn * 0.5
        clock.mark(pool)
    arrivals = [1, 777, 25_000, 49_000, 50_000]
    ages = [pool.time - arrival * 0.5 for arrival in arrivals]
    assert (pool.time - clock.times(arrivals)).tolist() == pytest.approx(ages, rel=0.011)


async def test_label_sets_are_bounded_whatever_producers_send(worker):
    many = 3 * MOST_GROUPS
    await worker.send(
        host("oak", 1),
        quota("*"),
        quota("zoo/last", max={"cpu": 1}),
        *(task(f"t{n}", group=f"g{n}") for n in range(many)),
    )
    metrics = await worker.metrics()
    groups = {key[1] for key in metrics if key[0] == "allotd_group_used"}
    assert len(groups) == MOST_GROUPS and "zoo/last" in groups
    assert metrics["allotd_groups",] == many + 2
    await worker.send(host("elm", many))
    counts = {key[1]: n for key, n in (await worker.metrics()).items() if key[0] == "allotd_group_wait_seconds_count"}
    assert len(counts) <= MOST_GROUPS + 1
    await worker.send(*(task(f"t{n}", 2, group=f"g{n}") for n in range(many)))
    rejected = {key[1]: n for key, n in (await worker.metrics()).items() if key[0] == "allotd_group_rejections_total"}
    assert (len(rejected), sum(rejected.values())) == (MOST_GROUPS + 1, many) and "*" in rejected


async def test_waits_rejections_and_evictions_are_counted_by_top_level_group(worker, monkeypatch):
    ahead = worker.site.clock() - time.time()
    monkeypatch.setattr("allotd.runtime.status.time", SimpleNamespace(time=lambda: time.time() + ahead + 100))
    await worker.send(host("oak", 3))
    await worker.send(task("a", group="ml/vision"), task("b", group="ml/speech"), task("c", group="web"))
    await worker.send(task("big", 9, group="ml/vision"), task("a", 2, group="web/shop"), {"type": "nonsense"})
    metrics = await worker.metrics()
    assert [metrics["allotd_group_wait_seconds_count", group] for group in ("ml", "web")] == [2, 1]
    assert [key[1:] for key in metrics if key[0] == "allotd_group_rejections_total"] == [("web", "DUPLICATE_ID")]
    assert metrics["allotd_group_oldest_waiting_seconds", "ml"] >= 99
    assert metrics["allotd_group_oldest_waiting_seconds", "web"] == 0
    await worker.send({"type": "host.remove", "id": "oak"})
    evictions = {key[1]: n for key, n in (await worker.metrics()).items() if key[0] == "allotd_group_evictions_total"}
    assert evictions == {"ml": 2, "web": 1}


async def test_tenants_in_trouble_have_series_however_many_others_there_are():
    status = Status(role="leader", tenants={f"t{n}": TenantInput() for n in range(2 * MOST_TENANTS)})
    status.tenants |= {"late": TenantInput(70, 9.0, 8.0), "lost": TenantInput(trouble="lost")}
    status.tenant_events["deleted"] = TenantOutput(3, "missing")
    async with served_status(status) as worker:
        metrics = await worker.metrics()
    names = ("lag_messages", "lag_seconds", "open_transaction_seconds", "stopped", "events_left_out_total")
    assert [metrics[f"allotd_tenant_{name}", "late"] for name in names] == [70, 9, 8, 0, 0]
    assert (metrics["allotd_tenant_stopped", "lost"], metrics["allotd_tenant_events_left_out_total", "deleted"]) == (
        1,
        3,
    )
    assert len({key[1] for key in metrics if key[0].startswith("allotd_tenant_")}) == MOST_TENANTS


async def test_names_stay_text(worker):
    name = 'a"} 1 \\n # é<b>'
    await worker.send(host("oak", 1), quota(name, max={"cpu": 1}), task("a", group=name))
    assert (await worker.metrics())["allotd_group_used", name, "cpu"] == 1


async def test_reasons_are_true_further_back_than_changes_are_announced(worker):
    await worker.send(*tasks(1_500))
    await worker.send(host("oak", 1))
    metrics = await worker.metrics()
    assert metrics["allotd_waiting_tasks", "INSUFFICIENT_RESOURCES"] == 1_499
    assert metrics["allotd_waiting_tasks", "NO_MATCHING_HOST"] == 0


async def test_a_large_rounds_waits_are_sampled_but_all_counted(worker):
    await worker.send(*tasks(700))
    await asyncio.sleep(0.15)
    await worker.send(host("oak", 1_000))
    await worker.send(*tasks(300, "prompt"))
    metrics = await worker.metrics()
    assert (metrics["allotd_wait_seconds_count",], metrics["allotd_wait_seconds_bucket", "0.1"]) == (1_000, 300)


async def test_a_draining_host_is_not_empty_while_an_attempt_is_stopping_there(worker, monkeypatch):
    ahead = worker.site.clock() - time.time()
    monkeypatch.setattr("allotd.runtime.status.time", SimpleNamespace(time=lambda: time.time() + ahead))
    await worker.send(host("oak", 2), task("saves", grace=600), task("brief", grace=0.05))
    await worker.send(*({"type": "task.cancel", "id": id} for id in ("saves", "brief")))
    await worker.send({"type": "host.update", "id": "oak", "state": "draining"})
    await asyncio.sleep(0.1)
    metrics = await worker.metrics()
    assert metrics["allotd_draining_tasks", "stopping"] == metrics["allotd_stopping_attempts",] == 1
    assert [row["tasks"] for row in (await worker.json("/api/hosts"))["rows"]] == [1]
    assert [stop["id"] for stop in (await worker.json("/api/lookup", id="oak"))["host"]["stopping"]] == ["saves"]
    await worker.send({"type": "task.stopped", "id": "saves"})
    assert (await worker.metrics())["allotd_draining_tasks", "stopping"] == 0


async def test_it_counts_faults_and_attempts_that_are_late(worker):
    confirms = {"type": "host.sync", "id": "oak", "executor": "e", "confirms_limits": True}
    await worker.send(host("full", 1, fault="no space"), host("new", 1, state="provisioning"), host("oak", 1), confirms)
    await worker.send(task("late", time_limit=0.01), task("early"))
    await worker.site.wait_for("task.overdue")
    metrics = await worker.metrics()
    assert (metrics["allotd_hosts", "faulty"], metrics["allotd_hosts", "probation"]) == (1, 0)
    assert (metrics["allotd_unbegun_tasks",], metrics["allotd_overdue_tasks",]) == (1, 1)


async def test_it_counts_what_is_rented_and_what_has_not_been_stopped():
    bench = kit.Bench()
    templates = kit.template("spot", cost=1), kit.template("sure", cpu=2, cost=2.5, min=2)
    bench.send(*templates, kit.task("a", cpu=2), kit.task("b", cpu=2), kit.task("c"), at=time.time() - 1_000)
    bench.wait(1)
    first, _, spot = (event["id"] for event in bench.of("host.wanted"))
    bench.send(kit.host(first, cpu=1.5), kit.unavailable(spot))
    async with served_bench(bench) as worker:
        metrics = await worker.metrics()
    expected = {
        ("allotd_rented_hosts", "busy"): 1,
        ("allotd_rented_hosts", "booting"): 1,
        ("allotd_rented_hourly_cost",): 5,
        ("allotd_unstopped_machines",): 1,
        ("allotd_template_hourly_cost", "sure"): 5,
        ("allotd_template_mismatch", "sure"): 1,
        ("allotd_template_failures", "spot"): 1,
        ("allotd_hosts", "booting"): None,
    }
    assert {key: metrics.get(key) for key in expected} == expected
    assert 900 < metrics["allotd_unstopped_seconds",] < 1_200

"""The `orders` topic, on both logs."""

import json

from allotd.messages.orders import partition_of_host
from allotd.runtime.leader import term
from allotd.runtime.recovery.loss import accept_loss
from allotd.runtime.settings import Settings
from tests.runtime.checks import check_orders
from tests.runtime.messages import host, task, tasks
from tests.runtime.sites import ALL_TOPICS, read_all, until


async def orders_in(site, partition):
    return [json.loads(value) for value in (await read_all(site.log, "orders", partition)).values()]


async def test_a_host_is_sent_only_what_its_executor_needs(site):
    await site.log.create(ALL_TOPICS)
    await site.create("orders", 1)
    await site.send("hosts", [host("h", 1), {"type": "host.heartbeat", "id": "stranger"}])
    await site.send("tasks", [*tasks(2), {"type": "task.cancel", "id": "unknown"}])
    site.start()
    await site.wait_for("task.pending", id="t1")
    await site.send("tasks", [{"type": "task.cancel", "id": id} for id in ("t1", "t0")])
    await site.wait_for("task.released", id="t0")
    await site.send("hosts", [{"type": "host.sync", "id": "h"}])
    await site.wait_for("host.tasks")
    assert [(order["type"], order.get("id")) for order in await orders_in(site, 0)] == [
        ("orders.layout", None),
        ("message.rejected", "stranger"),
        ("task.assigned", "t0"),
        ("task.released", "t0"),
        ("host.tasks", "h"),
    ]


async def test_a_worker_creates_the_topic_for_a_pool_with_a_past(site):
    await site.run_once(tasks(1))
    await site.delete("orders")
    site.start()
    await site.send("hosts", [host("h", 1)])
    await site.wait_for("task.assigned", id="t0")
    partition = partition_of_host(b"h", await site.log.partitions("orders"))
    assert [order["type"] for order in await orders_in(site, partition)] == ["orders.layout", "task.assigned"]


async def test_a_loss_can_be_accepted_in_a_pool_without_the_topic(site):
    await site.run_once(tasks(1))
    await site.send("tasks", tasks(2, "lost"))
    await site.expire("tasks", 3)
    await site.delete("orders")
    assert not await accept_loss(site.log, Settings(), lambda gaps: False)
    assert await site.log.partitions("orders") == 0, "a dry run changes nothing"
    assert await accept_loss(site.log, Settings(), lambda gaps: True)


async def test_a_running_worker_takes_up_new_partitions(site, monkeypatch):
    monkeypatch.setattr(term, "_LOOK_FOR_ORDERS_SECONDS", 0.1)
    await site.log.create(ALL_TOPICS)
    await site.create("orders", 2)
    running = site.start()
    await site.send("tasks", [task("early", require={"host": "none"})])
    await site.wait_for("task.pending", id="early")
    await site.add_partitions("orders", 3)
    await until(lambda: running.status.terms == 2)
    await site.send("hosts", [host(f"hôte-{number}", 1) for number in range(12)])
    await site.send("tasks", tasks(12))
    await site.wait_for("task.assigned", id="t11")
    await check_orders(site.log, await site.events(), 3)
    assert [order["partitions"] for order in await orders_in(site, 0) if "partitions" in order] == [2, 3]

"""Remakes docs/images/status-page.png: python -m tests.page.screenshot [OUTPUT]"""

import asyncio
import random
import sys
from pathlib import Path

from allotd.engine.engine import warm_up
from tests.http.served import served
from tests.page.browser import chromium, open_tab
from tests.runtime.messages import finish, quota, task

IMAGE = Path(__file__).parents[2] / "docs/images/status-page.png"
GENERAL = {"cpu": 64, "memory": "256Gi"}
WITH_GPUS = {"cpu": 96, "memory": "768Gi", "gpu": 8}
QUOTAS = [
    quota("batch", max={"cpu": 17_000}, tier=1),
    quota("ml", max={"gpu": 1_280}, guaranteed={"cpu": 6_000, "gpu": 800}),
    quota("ml/speech", max={"gpu": 320}, guaranteed={"gpu": 160}),
    quota("ml/vision", max={"gpu": 1_100}, guaranteed={"gpu": 480}),
    quota("search", max={"cpu": 12_000, "memory": "64Ti"}, guaranteed={"cpu": 8_000, "memory": "32Ti"}),
    quota("web", max={"cpu": 18_000, "memory": "48Ti"}, guaranteed={"cpu": 10_000, "memory": "24Ti"}),
]
# A group, how many tasks it has, what each asks for, and the share of them that has finished.
WORK = [
    ("web", 4_200, {"cpu": 4, "memory": "12Gi"}, 0.2),
    ("search", 1_650, {"cpu": 8, "memory": "40Gi"}, 0.15),
    ("batch", 1_600, {"cpu": 16, "memory": "24Gi"}, 0.25),
    ("ml/speech", 250, {"cpu": 16, "memory": "96Gi", "gpu": 2}, 0.15),
    ("ml/vision", 620, {"cpu": 8, "memory": "64Gi", "gpu": 1}, 0.2),
]


def hosts():
    for zone in "abc":
        for number in range(1, 15):
            rack, has_gpus = f"{zone}{number:02}", number > 11
            for slot in range(16 if has_gpus else 24):
                description = {"resources": WITH_GPUS if has_gpus else GENERAL, "labels": {"zone": zone, "rack": rack}}
                yield {"type": "host.set", "id": f"{rack}-{slot:02}", "taints": ["gpu"] * has_gpus, **description}


async def fill(worker):
    chance, tasks, ends = random.Random(1), [], []
    for group, count, resources, finished in WORK:
        for number in range(count):
            id = f"{group.rpartition('/')[2]}-{number}"
            tasks.append(task(id, resources=resources, group=group, tolerate=["gpu"] * ("gpu" in resources)))
            ends += [finish(id)] * (chance.random() < finished)
    await worker.send(*QUOTAS, *hosts())
    await worker.send(*tasks)
    await worker.send(*ends)
    states = {f"b04-{slot:02}": "cordoned" for slot in range(24)} | dict.fromkeys(
        ["a03-07", "c09-12", "c02-01"], "down"
    )
    await worker.send(*({"type": "host.update", "id": id, "state": state} for id, state in states.items()))
    whole_host = {"resources": {"cpu": 64, "memory": "512Gi", "gpu": 8}, "group": "ml/vision", "tolerate": ["gpu"]}
    await worker.send(
        *(task(f"train-{number}", **whole_host) for number in range(60)),
        *(task(f"index-{number}", group="search", resources={"cpu": 8, "memory": "1Ti"}) for number in range(12)),
    )


async def main(output):
    with chromium() as profile:
        async with served(pool_name="production") as worker, open_tab(profile) as tab:
            await fill(worker)
            await tab.go(worker.client.make_url("/#id=train-52"))
            await tab.text("found", "waiting")
            await tab.text("groups")
            await tab.text("legend")
            output.parent.mkdir(exist_ok=True)
            output.write_bytes(await tab.screenshot())


if __name__ == "__main__":
    warm_up()
    asyncio.run(main(Path(sys.argv[1]) if sys.argv[1:] else IMAGE))

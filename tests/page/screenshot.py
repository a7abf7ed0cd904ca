"""Remakes docs/images/status-page.png: python -m tests.page.screenshot [OUTPUT]"""

import asyncio
import random
import sys
import time
from pathlib import Path

from allotd.engine.engine import warm_up
from tests.engine.kit import Bench, finish, job, many, part, quota, task, update
from tests.http.served import served_bench
from tests.page.browser import chromium, open_tab

IMAGE = Path(__file__).parents[2] / "docs/images/status-page.png"
GENERAL = {"cpu": 64, "memory": "256Gi"}
WITH_GPUS = {"cpu": 96, "memory": "768Gi", "gpu": 8}
WHOLE_HOST = {"cpu": 64, "memory": "512Gi", "gpu": 8, "tolerate": ["gpu"]}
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


def busy_pool(now):
    bench, chance = Bench(*QUOTAS, *hosts()), random.Random(1)
    for day in range(13, 0, -1):
        speech, vision = chance.randint(8, 40), chance.randint(30, 80)
        runs = [("ml/speech", speech), ("ml/vision", vision), ("search", chance.randint(2, 20))]
        bench.send(
            [
                job(f"{group}-{day}", part("rank", count, **WHOLE_HOST), group=group, duration=86_000)
                for group, count in runs
            ],
            at=now - day * 86_400 - 7_200,
        )
    tasks, ends = [], []
    for group, count, resources, finished in WORK:
        for number in range(count):
            id = f"{group.rpartition('/')[2]}-{number}"
            fields = {"tolerate": ["gpu"], "time_limit": chance.randint(3, 12) * 3_600} if "gpu" in resources else {}
            tasks.append(task(id, group=group, **resources, **fields))
            ends += [finish(id)] * (chance.random() < finished)
    bench.send(tasks, at=now - 7_200)
    bench.send(ends)
    bench.send([update(f"b04-{slot:02}", state="cordoned") for slot in range(24)])
    bench.send([update(id, state="down") for id in ("a03-07", "c09-12", "c02-01")])
    bench.send(
        job("train", part("rank", 32, **WHOLE_HOST), group="ml/vision", time_limit=1_800),
        many(12, task, "index-", group="search", cpu=8, memory="1Ti"),
    )
    bench.wait(now)
    return bench


async def main(output):
    with chromium() as profile:
        async with served_bench(busy_pool(time.time()), "production") as worker, open_tab(profile) as tab:
            await tab.go(worker.client.make_url("/#id=train"))
            for part_of_page in ("found", "groups", "legend", "usage"):
                await tab.text(part_of_page)
            await tab.text("found", "waiting")
            output.parent.mkdir(exist_ok=True)
            output.write_bytes(await tab.screenshot())


if __name__ == "__main__":
    warm_up()
    asyncio.run(main(Path(sys.argv[1]) if sys.argv[1:] else IMAGE))

"""Histories made by a real worker, and short ways to replay them in this process."""

import asyncio
import io
import random

from allotd.analysis.replay.settings import Overrides
from allotd.analysis.workload import read_lines
from allotd.cli.history.source import FileSource
from allotd.engine.plugins import Plugins
from allotd.journal import frames
from allotd.journal.entries import Round
from allotd.runtime.recovery.history import History
from allotd.runtime.replay import passes
from allotd.runtime.replay.source import JournalSource, Period
from tests.runtime.messages import host, quota, task
from tests.runtime.sites import read_all, until
from tests.workload.running import text

HOSTS = [host(f"h{n}", 8, labels={"rack": f"r{n % 2}"}) for n in range(4)]
QUOTAS = [quota("ml", max={"cpu": 20}, guaranteed={"cpu": 8}), quota("web", max={"cpu": 24})]
POLICY = {"type": "policy.set", "hold_after": 4}


def quiet(*_):
    pass


async def lead(site, **settings):
    running = site.start(**settings)
    await until(lambda: running.status.role == "leader")
    return running


async def churn(site, seed, steps, prefix="t", pace=0.9):
    """Producers, executors and an operator, doing a little of everything."""
    chance, seen, running, submitted = random.Random(seed), 0, {}, ["never-seen"]
    for step in range(steps):
        events = await site.events()
        for event in events[seen:]:
            if event["type"] == "task.assigned":
                running[event["id"]] = event["attempt"]
            elif event["type"] in ("task.evicted", "task.released"):
                running.pop(event["id"], None)
        seen, work, id = len(events), [], f"{prefix}{step}"
        terms = {
            "group": chance.choice(["ml", "ml/vision", "web"]),
            "preemptible": chance.random() < 0.4,
            "priority": chance.randrange(3),
            "timeout": chance.choice([None, None, 0, 3]),
            "max_attempts": chance.choice([None, None, 1]),
        }
        if chance.random() < 0.2:
            parts = [{"name": "n", "count": 2, "resources": {"cpu": 2}}]
            work.append({"type": "job.submit", "id": id, "tasks": parts, **terms})
        else:
            work.append(task(id, chance.choice([1, 2, 4, 7]), **terms))
        submitted.append(id)
        work += [{"type": "task.finish", "id": i, "attempt": a} for i, a in running.items() if chance.random() < 0.08]
        if chance.random() < 0.25:
            work.append({"type": chance.choice(["task.cancel", "job.cancel"]), "id": chance.choice(submitted[-9:])})
        if chance.random() < 0.3:
            work.append({"type": "job.resize", "id": chance.choice(submitted[-9:]), "name": "n", "count": step % 4})
        if chance.random() < 0.15:
            state = chance.choice(["ready", "ready", "down", "draining"])
            await site.send("hosts", [{"type": "host.update", "id": f"h{chance.randrange(2)}", "state": state}])
        if chance.random() < 0.2:
            await site.send("hosts", [host("leased", 4, lease=2.5)])
        await site.send("tasks", work)
        await asyncio.sleep(pace * chance.uniform(0.05, 1))


async def busy_history(site, seed=1, steps=40, **settings):
    """With a crash in the middle."""
    first = await lead(site, name="first", **settings)
    await site.send("quotas", [*QUOTAS, POLICY])
    await site.send("hosts", HOSTS)
    await churn(site, seed, steps)
    await first.kill()
    second = await lead(site, name="second", **settings)
    await churn(site, seed + 1_000, steps, "u")
    await second.stop()


async def journal(site, start=None, end=None):
    return await JournalSource.of(site.log, Period(start, end), quiet)


def in_file(path, start=None, end=None):
    return FileSource(str(path), str(path), Period(start, end), Plugins(), quiet)


async def export(source, path):
    with path.open("wb") as file:
        await passes.export(source, file.write)
    return path


async def verify(site, start=None, end=None, plugins=None):
    return await passes.verify(await journal(site, start, end), plugins or Plugins(), site.log)


async def compare(source, *changes, id=None):
    return await passes.compare(source, Overrides(read_lines(io.BytesIO(text(*changes))), Plugins()), Plugins(), id)


def decisions(events, *left_out):
    """Events, but for where their messages were read."""
    return [{name: value for name, value in event.items() if name not in ("source", *left_out)} for event in events]


async def forge(site, change_entry=None, change_events=None):
    """Make the journal and the events topic again, with their records passed through these functions."""
    records, history = [], await History.open(site.log)
    async for stored in history.entries(0):
        if change_entry and isinstance(stored.entry, Round):
            change_entry(stored.entry)
        records += frames.cut(frames.encode_entry(stored.entry))
    events = list((await read_all(site.log, "events")).values())
    for topic in ("journal", "events"):
        await site.recreate(topic)
    writer = await site.log.writer()
    await writer.commit({"journal": records, "events": change_events(events) if change_events else events})
    await writer.close()
    while not all((await site.log.ends(["journal", "events"])).values()):
        await asyncio.sleep(0.02)

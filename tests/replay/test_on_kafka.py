"""The commands, as processes, on real Kafka."""

import asyncio
import json
import subprocess
import sys

from allotd.journal.entries import Round
from allotd.journal.snapshot import digest
from allotd.runtime.recovery.history import History
from allotd.state.changes import Assign
from allotd.testing import ScratchPool
from tests.replay.histories import HOSTS, QUOTAS, churn, decisions, forge, lead
from tests.runtime.messages import quota, task
from tests.runtime.sites import ALL_TOPICS, kafka_site_of, until
from tests.workload.running import text


async def allotd(*arguments, input=None):
    command = [sys.executable, "-m", "allotd", *map(str, arguments)]
    done = await asyncio.to_thread(subprocess.run, command, input=input, capture_output=True, timeout=120)
    print(*arguments, done.returncode, done.stderr.decode())  # shown if the test fails
    return done


async def begin(site, **settings):
    running = await lead(site, **settings)
    await site.send("quotas", QUOTAS)
    await site.send("hosts", HOSTS)
    return running


async def test_a_history_with_a_failover_verifies_exports_and_compares(kafka, allotd_idle_pool, tmp_path):
    flags, first = allotd_idle_pool.flags, await begin(kafka, name="first")
    standby = kafka.start(name="second", takeover_seconds=2)
    await churn(kafka, 1, 15, pace=0.02)
    await first.kill()
    await until(lambda: standby.status.role == "leader")
    await churn(kafka, 2, 15, "u", pace=0.02)
    await kafka.send("tasks", [b"junk"])
    await kafka.wait_for("message.rejected", reason="MALFORMED")
    await standby.stop()
    events, before = await kafka.events(), await kafka.log.spans(ALL_TOPICS)

    verified = await allotd("replay", "--verify", "--json", *flags)
    verdict = json.loads(verified.stdout)
    assert (verified.returncode, verdict["leaders"], verdict["events_compared_with_topic"]) == (0, 2, len(events))

    exported = await allotd("export", *flags)
    simulated = await allotd("simulate", "-", input=exported.stdout)
    # A simulation reads each message at once, so it knows nothing of the time for which one lay in Kafka.
    assert decisions(map(json.loads, simulated.stdout.splitlines()), "waited") == decisions(events, "waited")
    replayed = await allotd("replay", "--json", "--file", "-", input=exported.stdout)
    assert (replayed.returncode, list(map(json.loads, replayed.stdout.splitlines()))) == (0, events)

    same = await allotd("replay", "--with", "-", *flags, input=text(*QUOTAS))
    assert (same.returncode, b"standard input makes no difference" in same.stdout) == (0, True)
    (tmp_path / "less").write_bytes(text(quota("ml", max={"cpu": 0})))
    options = "--with", tmp_path / "less", "--json", "--html", tmp_path / "page.html"
    less = json.loads((await allotd("replay", *options, "--file", "-", input=exported.stdout)).stdout)
    assert less["changed"]["groups"]["ml"]["never_started"] > less["recorded"]["groups"]["ml"]["never_started"]
    assert "<svg" in (tmp_path / "page.html").read_text()
    assert await kafka.log.spans(ALL_TOPICS) == before


async def test_a_tampered_decision_does_not_verify(kafka, allotd_idle_pool):
    def move(entry):
        entry.delta.recorded = entry.delta.changes
        for change in entry.delta.changes:
            if isinstance(change, Assign) and change.id == "second":
                change.host = "h3"

    running = await begin(kafka)
    for id in ("first", "second", "third"):
        await kafka.send("tasks", [task(id, group="ml")])
        await kafka.wait_for("task.assigned", id=id)
    await running.stop()
    really = await kafka.wait_for("task.assigned", id="second")
    await forge(kafka, move)
    verified = await allotd("replay", "--verify", *allotd_idle_pool.flags)
    assert verified.returncode == 1
    lines = verified.stdout.decode().splitlines()
    assert lines[0].startswith(f"the history is wrong in round {really['round']}:")
    assert lines[2].startswith('  recorded: {"type":"assign","id":"second","host":"h3",')
    assert lines[3].startswith(f'  replayed: {{"type":"assign","id":"second","host":"{really["host"]}",')


async def test_a_trimmed_history_verifies_and_exports(kafka, allotd_idle_pool):
    flags, running = allotd_idle_pool.flags, await begin(kafka, history_seconds=0, snapshot_bytes=30_000)
    while running.status.snapshots < 3:
        await churn(kafka, running.status.pool.round, 5, f"{running.status.pool.round}-", pace=0.02)
    await running.stop()
    history, events = await History.open(kafka.log), await kafka.events()
    first_kept = min(
        [s.entry.delta.round async for s in history.entries(history.journal.start) if type(s.entry) is Round]
    )
    kept = [event for event in events if event["round"] >= first_kept]
    assert 0 < len(kept) < len(events)

    verified = await allotd("replay", "--verify", *flags)
    assert verified.returncode == 0 and f"and {len(kept)} events are confirmed" in verified.stdout.decode()
    simulated = await allotd("simulate", "-", input=(await allotd("export", *flags)).stdout)
    assert decisions(map(json.loads, simulated.stdout.splitlines()), "waited") == decisions(kept, "waited")
    too_early = await allotd("export", "--from", events[0]["time"], *flags)
    assert (too_early.returncode, too_early.stdout, b"kept only from" in too_early.stderr) == (2, b"", True)


async def test_a_backup_restores_a_trimmed_pool_with_its_use(kafka, allotd_idle_pool):
    old, running = allotd_idle_pool, await begin(kafka, history_seconds=0, snapshot_bytes=10_000)
    while running.status.snapshots < 3:
        await churn(kafka, running.status.pool.round, 5, f"{running.status.pool.round}-", pace=0.02)
    await running.stop()
    await kafka.send("tasks", [task("unread")])
    backup, seq = await allotd("export", "--state-only", *old.flags), (await kafka.events())[-1]["seq"]
    assert b"that no worker had read" in backup.stderr

    with ScratchPool(old.brokers, None) as new:
        async with kafka_site_of(new) as site:
            wrong = await allotd("import", "-", *new.flags, input=json.dumps(task("a")).encode())
            assert (wrong.returncode, set(await site.log.missing())) == (2, set(ALL_TOPICS))
            cut = await allotd("import", "-", *new.flags, input=backup.stdout[: backup.stdout.rindex(b"{")])
            assert (cut.returncode, b"cut short" in cut.stderr) == (2, True)
            assert (await (await History.open(site.log)).state()).awaits_import
            assert (await allotd("import", "-", *new.flags, input=backup.stdout)).returncode == 0
            assert digest((await (await History.open(site.log)).state()).pool) == digest(running.status.pool)

            assert await site.log.partitions("orders") and await site.log.partitions("output")
            await lead(site)
            await site.send("tasks", [task("next", cpu=99)])
            await site.wait_for("task.pending", id="next")
            assert (await site.events())[0]["seq"] == seq + 1
            used = json.loads((await allotd("usage", "--json", *new.flags)).stdout)
            assert any(row["seconds"]["cpu"] for row in used["groups"])

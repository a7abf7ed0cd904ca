"""How long an operator's command waits for a silent worker, before it rebuilds the pool."""

import asyncio
import signal

from allotd.answers.questions import AskIds
from allotd.cli.common import live_questions
from tests.runtime.messages import task
from tests.runtime.sites import until


async def test_the_worker_gets_as_long_as_rebuilding_would_take(kafka, allotd_idle_pool, monkeypatch):
    first = kafka.start(snapshot_bytes=1)
    await until(lambda: first.status.role == "leader")
    await kafka.send("tasks", [task("t")])
    await kafka.wait_for("task.pending", id="t")
    await until(lambda: first.status.snapshots)
    await first.stop()
    worker = await asyncio.to_thread(allotd_idle_pool.start_worker)

    async def ask():
        async with live_questions.open_questions(allotd_idle_pool.connection) as questions:
            return await questions.ask_worker(AskIds(["t"]))

    monkeypatch.setattr(live_questions, "OPERATORS_PATIENCE_SECONDS", 0.1)
    worker.process.send_signal(signal.SIGSTOP)
    assert await ask() is None

    monkeypatch.setattr(live_questions, "_REBUILT_BYTES_PER_SECOND", 1)
    asyncio.get_running_loop().call_later(1.5, worker.process.send_signal, signal.SIGCONT)
    assert "t" in (await ask()).found

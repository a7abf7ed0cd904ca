"""The executor and the example agent, with a real broker and a real worker."""

import asyncio
import os
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from allotd.broker.processes import ChildProcess
from allotd.client import HostSet, HostUpdate, RejectedError, TaskSubmit
from allotd.executor import Executor, Stop

AGENT = Path(__file__).parents[2] / "examples/agent.py"


def on(host, id, command=None):
    return TaskSubmit(f"{host}-{id}", {"cpu": 1}, require={"host": host}, meta={"command": command})


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def test_orders_first_mend_what_the_agent_has_then_follow_events(client, connection, name):
    host = HostSet(name, {"cpu": 2})
    await client.apply(host)
    kept, missed = await client.submit(on(name, "kept")), await client.submit(on(name, "missed"))
    have = [(kept.id, 1), ("gone", 1), (missed.id, 7)]
    async with Executor(connection, host) as executor, aclosing(executor.orders(have)) as orders:
        assert {await anext(orders), await anext(orders)} == {Stop("gone", 1, None), Stop(missed.id, 7, None)}
        assert (await anext(orders)).task.id == missed.id
        await client.apply(HostSet(f"{name}-other", {"cpu": 1}))
        await client.submit(TaskSubmit(name, {"cpu": 1}, require={"host": f"{name}-other"}, meta=name))
        following = await client.submit(on(name, "next"))
        await executor.finish(kept.id, 1)
        assert await anext(orders) == Stop(kept.id, 1, "FINISHED")
        assert (await anext(orders)).task.id == following.id
        await client.cancel(missed.id)
        await client.apply(HostUpdate(name, state="down"))
        await client.apply(HostUpdate(name, state="ready"))
        assert await anext(orders) == Stop(missed.id, 1, "CANCELLED")
        assert await anext(orders) == Stop(following.id, 1, "HOST_LOST")
        assert (await anext(orders)).task.attempt == 2


async def test_a_host_that_the_worker_refuses_is_an_error(client, connection, name):
    # Each is within a host's limit; together they are over the pool's.
    with pytest.raises(RejectedError, match="TOO_LARGE"):
        async with Executor(connection, HostSet(name, {f"{name}{n}": 1 for n in range(64)})) as executor:
            await client.apply(HostSet(f"{name}-first", {"cpu": 1}))
            await anext(executor.orders())


@pytest.fixture
def start_agent(pool, name, tmp_path):
    agents = []

    def start(*arguments):
        command = [sys.executable, AGENT, *pool.flags, "--host", name, "--state", tmp_path / "state", *arguments]
        environment = os.environ | {"HERE": str(tmp_path), "ALLOTD_SECRET": "secret"}
        agents.append(ChildProcess([*map(str, command), "--resources", '{"cpu": 3}'], tmp_path / "log", environment))
        return agents[-1]

    yield start
    for agent in agents:
        agent.kill()
    for gate in ("a", "b", "c"):
        (tmp_path / f"{gate}.go").touch()


def gated(gate, status=0):
    """Notes each of its runs, and waits for the test's word (or gives up, if the test has died)."""
    wait = f'for _ in $(seq 2000); do [ -e "$HERE/{gate}.go" ] && break; sleep 0.05; done'
    return f'echo $$ >> "$HERE/{gate}.runs"; {wait}; exit {status}'


def runs(tmp_path, gate):
    file = tmp_path / f"{gate}.runs"
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


async def test_the_agent_runs_commands_and_reports_their_ends(client, name, start_agent, tmp_path):
    start_agent()
    commands = {
        "../words": ["sh", "-c", 'echo "$TASK_ID $TASK_ATTEMPT $ALLOTD_SECRET" > "$HERE/seen"; exit 3'],
        "straggler": 'sleep 100 & echo $! > "$HERE/a.runs"',
        "missing": ["no-such-program"],
        "unfit": 7,
    }
    tasks = [await client.submit(on(name, id, command)) for id, command in commands.items()]
    results = [(await task.outcome()).result for task in tasks]
    assert results[:3] == [{"exit": 3}, {"exit": 0}, {"exit": 127}] and "meta.command" in results[3]["error"]
    assert (tmp_path / "seen").read_text() == f"{name}-../words 1 \n"
    cancelled = await client.submit(on(name, "cancelled", gated("b")))
    await until(lambda: runs(tmp_path, "b"))
    await client.cancel(cancelled.id)
    await until(lambda: not any(map(alive, runs(tmp_path, "a") + runs(tmp_path, "b"))))
    second = start_agent()
    assert second.wait() == 1 and "another agent" in second.output()


async def test_a_killed_agent_neither_reruns_work_nor_leaks_capacity(client, name, start_agent, tmp_path):
    agent = start_agent()
    ends, lasts, cancelled = [await client.submit(on(name, gate, gated(gate, 5))) for gate in "abc"]
    await until(lambda: all(runs(tmp_path, gate) for gate in "abc"))
    agent.kill()
    (tmp_path / "a.go").touch()
    await until(lambda: not alive(*runs(tmp_path, "a")))
    await client.cancel(cancelled.id)
    missed = await client.submit(on(name, "missed", "true"))
    assert alive(*runs(tmp_path, "c"))

    start_agent()
    assert (await ends.outcome()).result == {"exit": 5}
    assert (await missed.outcome()).result == {"exit": 0}
    assert alive(*runs(tmp_path, "b")) and not alive(*runs(tmp_path, "c"))
    (tmp_path / "b.go").touch()
    assert (await lasts.outcome()).result == {"exit": 5}
    assert [len(runs(tmp_path, gate)) for gate in "abc"] == [1, 1, 1]
    whole = TaskSubmit(name, {"cpu": 3}, require={"host": name}, timeout=0, meta={"command": "true"})
    assert (await (await client.submit(whole)).outcome()).result == {"exit": 0}


async def test_work_that_finished_while_the_lease_ran_out_is_not_rerun(client, name, start_agent, tmp_path):
    agent = start_agent("--lease", "3")
    task = await client.submit(on(name, "a", gated("a", 5)))
    await until(lambda: runs(tmp_path, "a"))
    await asyncio.sleep(3.5)
    assert task.latest.attempt == 1, "heartbeats keep the lease"
    agent.kill()
    (tmp_path / "a.go").touch()
    await until(lambda: getattr(task.latest, "reason", None) == "NO_MATCHING_HOST")
    start_agent()
    assert (await task.outcome()).result == {"exit": 5}
    assert ((await task.placed()).attempt, len(runs(tmp_path, "a"))) == (2, 1)

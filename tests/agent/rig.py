"""An agent in the test's own process, with a real supervisor and real tasks. The test plays the pool."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import time
from typing import NamedTuple

import psutil

from allotd.agent import cgroups, processes
from allotd.agent.agent import Agent
from allotd.agent.attempt import recover
from allotd.agent.launching import Launcher
from allotd.agent.link import Supervisors
from allotd.agent.state import StateDirectory
from allotd.executor import Start, Stop
from allotd.messages.events import TaskAssigned


class Finish(NamedTuple):
    result: dict
    failed: bool = False
    host_fault: bool = False
    unsuited: bool = False


SUCCESS = Finish({"exit": 0})


async def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        await asyncio.sleep(0.01)
    return result


class PretendPool:
    """What the agent uses of an executor."""

    def __init__(self):
        self.registered = asyncio.Event()
        self.queue = asyncio.Queue()
        self.may_go = {}  # for each task that waits for its `start_after`
        self.have, self.fault, self.given_back = None, None, None
        self.used = {}
        self.finishes, self.gone, self.preparations = {}, set(), set()

    async def orders(self, have):
        self.have = have
        self.registered.set()
        while True:
            order = await self.queue.get()
            if isinstance(order, Stop) and order.id in self.may_go:
                self.may_go[order.id].set()
            yield order

    async def may_start(self, task):
        if task.start_after:
            waiting = self.may_go.setdefault(task.id, asyncio.Event())
            await waiting.wait()

    @contextlib.contextmanager
    def preparing(self, task):
        self.preparations.add(task.id)
        try:
            yield
        finally:
            self.preparations.remove(task.id)

    async def finish(self, id, attempt, result, *, failed, host_fault, unsuited, used):
        self.used[id, attempt] = used
        assert (id, attempt) not in self.gone
        self.finishes[id, attempt] = Finish(result, failed, host_fault, unsuited)

    async def stopped(self, id, attempt, used=None):
        self.used.setdefault((id, attempt), used)
        self.gone.add((id, attempt))

    def set_fault(self, fault):
        self.fault = fault

    def leave(self, unstarted):
        self.given_back = list(unstarted)


class NoOutputTopic:
    async def partitions(self, topic):
        return 0

    def for_tenant(self, tenant):
        return self


class Rig:
    """Its tasks know the test's directory as $HERE."""

    def __init__(self, here):
        self.here = here
        self.state = StateDirectory(here / "state", "host")
        self.running = None

    async def start_agent(self, *, control_groups=True, keep_seconds=3600, engine=None):
        parents = cgroups.find_parents() if control_groups else {}
        launcher = Launcher(os.environ | {"HERE": str(self.here)}, 1 << 20, engine=engine, cgroup_parents=parents)
        launcher = dataclasses.replace(launcher, can_hide_other_users=processes.can_hide_other_users())
        self.state.open()
        self.supervisors = Supervisors(self.state.supervisors, self.state.live, launcher.environment)
        recovered = await recover(self.state, self.supervisors)
        self.pool = PretendPool()
        self.agent = Agent(self.pool, NoOutputTopic(), launcher, self.state, self.supervisors, {"cpu": 2})
        self.running = asyncio.create_task(self.agent.run(recovered, keep_seconds))
        await self.until(self.pool.registered.is_set)

    async def kill_agent(self):
        self.running.cancel()
        await asyncio.wait([self.running])

    async def until(self, condition):
        await until(lambda: self.running.done() or condition())
        if self.running.done():
            self.running.result()
        return condition()

    def start(self, id, command, attempt=1, resources=None, image=None, meta=None, **fields):
        meta = {"command": command, "image": image, **(meta or {})}
        task = TaskAssigned(1, 1, 0, id, "g", "host", attempt, resources or {}, meta=meta, **fields)
        self.pool.queue.put_nowait(Start(task))

    def stop(self, id, reason="CANCELLED", attempt=1):
        self.pool.queue.put_nowait(Stop(id, attempt, reason))

    async def deliver_orders(self):
        """Let the agent pass them on to its supervisor, which takes a few turns of the event loop."""
        for _ in range(10):
            await asyncio.sleep(0)

    async def finish(self, id, attempt=1):
        return await self.until(lambda: self.pool.finishes.get((id, attempt)))

    async def gone(self, id, attempt=1):
        await self.until(lambda: (id, attempt) in self.pool.gone)

    async def start_gated(self, id, before="", after="", **fields):
        """Start a task that waits for `open_gate`, and return its pid."""
        os.mkfifo(self.here / f"{id}.gate")
        self.start(id, f'{before}\necho $$ >> "$HERE/{id}"; read _ < "$HERE/{id}.gate"\n{after}', **fields)
        return int(*await self.until(lambda: self.lines(id)))

    def open_gate(self, id):
        (self.here / f"{id}.gate").write_text("\n")

    def lines(self, name):
        return (self.here / name).read_text().splitlines() if (self.here / name).exists() else []

    def supervisor_processes(self):
        return supervisors_in(self.here)

    async def close(self):
        if self.running:
            await self.kill_agent()
        end_supervisors(self.here)


def supervisors_in(directory):
    commands = {process: " ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])}
    return [process for process, command in commands.items() if f"agent.supervisor {directory}/" in command]


def end_supervisors(directory):
    for supervisor in supervisors_in(directory):
        with contextlib.suppress(psutil.NoSuchProcess):
            processes.send_signal([child.pid for child in supervisor.children(recursive=True)], signal.SIGKILL)
            supervisor.terminate()

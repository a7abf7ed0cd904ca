"""Real workers on the log in memory, in virtual time, under seeded faults. `checks.py` judges what they leave."""

import asyncio
import itertools
import random
from collections import Counter

from allotd.messages.tenancy import pool_id
from allotd.runtime.log import LogError, TenantTopic
from allotd.runtime.log.memory import MemoryLog
from tests.runtime.messages import finish, host, quota, task
from tests.runtime.sites import ALL_TOPICS, MemorySite, read_all, until

STORM_SECONDS = 12
HOST_CPU, CEILING_CPU, LEASE_SECONDS = 8, 3, 6
# The last comes and goes. `careless` is a tenant too, whose topic is made again and again.
TENANTS = ("ml", "web", "guest")
CARELESS = TenantTopic("careless", "tasks")


class Process(MemoryLog):
    """One worker's way to the broker, on which anything may happen to it."""

    def __init__(self, world):
        super().__init__(world.broker)
        self.world, self.running, self.paused_until = world, None, 0

    async def travel(self, step):
        world, loop = self.world, asyncio.get_running_loop()
        fault = world.fault_at(step)
        if fault == "crash":
            self.running.task.cancel()
            await asyncio.Future()
        if fault == "pause":
            self.paused_until = loop.time() + world.chance.uniform(1, 6)
            world.all_awake_at = max(world.all_awake_at, self.paused_until)
        await asyncio.sleep(max(self.paused_until - loop.time(), world.chance.expovariate(200)))
        if fault == "error" or loop.time() < world.outage_until:
            raise LogError(f"injected at {step}")

    async def writer(self):
        writer = await super().writer()
        commit, timed_out = writer.commit, False

        async def commit_or_time_out(*writes):
            nonlocal timed_out
            if timed_out:  # as after any failure, the writer is retired
                raise LogError("an earlier commit failed")
            if not self.world.fencing:
                writer._epoch = self.broker.epoch
            if self.world.fault_at("late commit") is None:
                return await commit(*writes)
            timed_out = True
            self.world.stragglers.append(asyncio.create_task(land_later(*writes)))
            raise LogError("injected: timed out, and still on its way")

        async def land_later(*writes):
            await asyncio.sleep(self.world.chance.uniform(0, 1))
            writer._sound = True
            await commit(*writes)

        writer.commit = commit_or_time_out
        return writer


class World(MemorySite):
    """With `crash_at`, that step is a crash and nothing else goes wrong."""

    def __init__(self, seed, *, fencing=True, crash_at=None, seconds=STORM_SECONDS):
        super().__init__()
        self.chance, self.fencing, self.crash_at, self.seconds = random.Random(seed), fencing, crash_at, seconds
        self.fault_rate = 0 if crash_at is not None else self.chance.choice([0.002, 0.01, 0.03])
        self.steps, self.faults, self.stragglers = 0, Counter(), []
        self.storming, self.outage_until, self.all_awake_at = True, 0, 0
        self.sent, self.submitted, self.trimmed = {}, [], {}
        self.numbers = itertools.count()
        self.settings = {
            "queue_messages": self.chance.choice([2, 10, 1000]),
            "chunk_bytes": self.chance.choice([150, 900_000]),
            "snapshot_bytes": self.chance.choice([10_000, 40_000, 1 << 30]) if crash_at is None else 4_000,
            "history_seconds": self.chance.choice([0, 3, 1e6]) if crash_at is None else 0,
            "takeover_seconds": 2,
            "tenants_bytes": self.chance.choice([100, 1 << 20]),
        }
        for topic in ALL_TOPICS:
            self.broker.create(topic, self.chance.choice([1, 3]) if topic == "tasks" else 1)
        self.broker.create("orders", 2)
        self.tenants = TENANTS if seed % 4 == 3 else ()
        for tenant in self.tenants:
            self.broker.create(TenantTopic(tenant, "events"))
            self.broker.create(TenantTopic(tenant, "tasks"), self.chance.choice([1, 2]))
        self._trim, self.broker.trim = self.broker.trim, self._trim_and_remember

    def _trim_and_remember(self, topic, before):
        if topic == "journal":
            (shelf,) = self.broker.partitions(topic)
            self.trimmed.update(zip(shelf.offsets, shelf.values, strict=True))
        self._trim(topic, before)

    def fault_at(self, step):
        self.steps += step != "late commit"
        fault = None
        if self.steps == self.crash_at and step != "late commit":
            fault = "crash"
        elif self.storming and self.chance.random() < self.fault_rate * (5 if step.startswith("fence") else 1):
            fault = self.chance.choice(["crash", "pause", "error", "error"])
        if fault:
            self.faults[step, fault] += 1
        return fault

    async def live(self):
        count = self.chance.choice([1, 2, 3]) if self.crash_at is None else 1
        await self.produce("hosts", [host("leased", HOST_CPU, lease=LEASE_SECONDS)])
        await self.produce("quotas", [quota("*")])
        if self.tenants:
            await self.produce("quotas", [{"type": "tenant.set", "id": id} for id in (*self.tenants, "careless")])
        background = [asyncio.create_task(self._supervise(f"w{number}")) for number in range(count)]
        background.append(asyncio.create_task(self._heartbeat()))
        try:
            await self._storm()
            self.storming = False
            await self._bring_back_the_guest()
            await self._settle(background)
        finally:
            for work in (*background, *self.stragglers):
                work.cancel()
            await asyncio.gather(*background, *self.stragglers, return_exceptions=True)
        self.survivors = [running for running in self.workers if not running.task.done()]

    async def _supervise(self, name):
        while True:
            process = Process(self)
            chance = random.Random(self.chance.random())
            process.running = self.start(process, name=name, chance=chance, **self.settings)
            await asyncio.wait([process.running.task])
            if not process.running.task.cancelled():
                process.running.task.result()
            await asyncio.sleep(self.chance.uniform(0, 1))

    async def _heartbeat(self):
        while True:
            await asyncio.sleep(1)
            if asyncio.get_running_loop().time() >= self.outage_until:
                await self.produce("hosts", [{"type": "host.heartbeat", "id": "leased"}])

    async def _storm(self):
        loop = asyncio.get_running_loop()
        outage = self.fault_rate and self.chance.random() < 0.3
        end = loop.time() + self.seconds
        while loop.time() < end:
            await (self._act_as_tenant() if self.tenants and self.chance.random() < 0.4 else self._act())
            await asyncio.sleep(self.chance.expovariate(4))
            if self.fault_rate and self.chance.random() < 0.02:
                self.chance.choice(self.workers[-3:]).worker.stop()
            if outage and self.chance.random() < 0.05:
                outage, self.outage_until, end = False, loop.time() + LEASE_SECONDS + 1, end + LEASE_SECONDS + 1
                await asyncio.sleep(LEASE_SECONDS + 1)

    async def _act(self):
        chance, number = self.chance, next(self.numbers)
        match chance.choice(["submit", "submit", "finish", "finish", "ceiling", "host", "job", "junk", "widen"]):
            case "submit":
                for index in range(chance.randint(1, 6)):
                    await self.submit(
                        task(f"t{number}-{index}", chance.randint(1, 3), timeout=chance.choice([None, 2]))
                    )
            case "finish":
                assigned = [event for event in await self.events() if event["type"] == "task.assigned"]
                for event in assigned[-chance.randint(1, 6) :]:
                    await self.produce("tasks", [finish(event["id"], attempt=event["attempt"])])
            case "ceiling":
                noise = [quota(f"noise{index}") for index in range(chance.randint(0, 12))]
                await self.produce("quotas", [*noise, quota(f"capped{number}", max={"cpu": CEILING_CPU})])
                for index in range(CEILING_CPU + 1):
                    await self.submit(task(f"c{number}-{index}", group=f"capped{number}"))
            case "host":
                name = f"h{chance.randrange(4)}"
                gone = {"type": "host.remove", "id": name}
                await self.produce("hosts", [host(name, HOST_CPU) if chance.random() < 0.8 else gone])
            case "job":
                parts = [{"name": "part", "count": 3, "resources": {"cpu": 1}}]
                await self.submit({"type": "job.submit", "id": f"j{number}", "tasks": parts})
            case "junk":
                await self.produce(chance.choice(["tasks", "hosts"]), [chance.choice([None, b"", b"\xff{"])])
            case "widen":
                topic = chance.choice(["tasks", "quotas"])
                await self.add_partitions(topic, min(4, len(self.broker.partitions(topic)) + 1))

    async def _act_as_tenant(self):
        chance, number = self.chance, next(self.numbers)
        tenant = chance.choice(self.tenants)
        topic = TenantTopic(tenant, "tasks")
        match chance.choice(["submit", "submit", "finish", "ceiling", "junk", "widen", "come or go", "be careless"]):
            case "submit":
                for index in range(chance.randint(1, 12)):
                    await self.submit(task(f"t{number}-{index}", time_limit=chance.choice([None, 1]), grace=0), tenant)
            case "finish":
                assigned = [e for e in await self.events() if e["type"] == "task.assigned" and e["group"] == tenant]
                await self.produce(topic, [finish(event["id"].partition(":")[2]) for event in assigned[-4:]])
            case "ceiling":
                group = f"{tenant}/capped{number}"
                await self.produce("quotas", [quota(group, max={"cpu": CEILING_CPU})])
                for index in range(CEILING_CPU + 1):
                    await self.submit(task(f"c{number}-{index}", group=group), tenant)
            case "junk":
                await self.produce(topic, [None, b"\xff{", {"type": "question"}])
            case "widen":
                await self.add_partitions(topic, min(3, len(self.broker.partitions(topic)) + 1))
            case "come or go":
                kind = chance.choice(["tenant.set", "tenant.delete"])
                await self.produce("quotas", [{"type": kind, "id": "guest"}], partition=0)
            case "be careless":
                if CARELESS in self.broker.topics:
                    await self.delete(CARELESS)
                else:
                    await self.send(CARELESS, [task(f"t{number}")])

    async def _bring_back_the_guest(self):
        if self.tenants:
            await self.produce("quotas", [{"type": "tenant.set", "id": "guest"}], partition=0)

    async def submit(self, message, tenant=None):
        self.submitted.append(pool_id(tenant, message["id"]))
        await self.produce(TenantTopic(tenant, "tasks") if tenant else "tasks", [message])

    async def produce(self, topic, messages, partition=None):
        if not messages:
            return
        if partition is None:
            partition = self.chance.randrange(len(self.broker.partitions(topic)))
        await self.send(topic, messages, partition)
        self.sent[topic, partition] = self.sent.get((topic, partition), 0) + len(messages)

    async def _settle(self, background):
        """Once faults end, one worker must lead and answer everything, and the others must stand by."""

        def settled():
            for work in background:
                if work.done():
                    work.result()
            alive = [running.status for running in self.workers if not running.task.done()]
            roles = Counter(status.role for status in alive)
            return (
                roles["leader"] == 1
                and roles["standby"] == len(background) - 2
                and all(status.pool and status.pool.table.first_limit() is None for status in alive)
                and all(
                    self.broker.progress.get(key, 0) == count for key, count in self.sent.items() if key[0] != "hosts"
                )
            )

        # A worker that is paused, or has just been told to stop, still shows the role that it had.
        await asyncio.sleep(1 + max(0, self.all_awake_at - asyncio.get_running_loop().time()))
        await until(settled, 60)

    async def journal(self):
        """Every record that was ever committed, by offset."""
        return dict(sorted((self.trimmed | await read_all(self.log, "journal")).items()))

"""A pool's hosts, quotas and work, drawn from a seed. A hundred live tasks share a host, so most of them wait."""

import random
from collections.abc import Iterator

from benchmarks import workload
from benchmarks.workload import Message

_TASKS_PER_HOST = 100
_HOSTS_PER_TEAM = 100
_USERS_PER_TEAM = 10
_REQUESTS_PER_USER = 10
_LONGEST_SWEEP = 40
_DAY = 86_400

GROUP = "team0/user0"
OWN_GROUP = "lab"  # of the work that the agent runs


class Work:
    """`size` tasks pass through the pool, and then as many stay in it."""

    def __init__(self, size: int, seed: str) -> None:
        self.size = size
        self._draw = random.Random(seed)
        self.hosts = workload.fleet(max(size // _TASKS_PER_HOST, 10), self._draw)
        for host in self.hosts[::4]:
            host["resources"] = host["resources"] | {"gpu": 8}

        teams = [f"team{number}" for number in range(max(len(self.hosts) // _HOSTS_PER_TEAM, 3))]
        ceiling = 2 * sum(host["resources"]["cpu"] for host in self.hosts) // len(teams)
        self.quotas = [{"type": "quota.set", "group": team, "max": {"cpu": ceiling}} for team in teams]
        self.quotas.append({"type": "quota.set", "group": OWN_GROUP})

        groups = [f"{team}/user{number}" for team in teams for number in range(_USERS_PER_TEAM)]
        self._kinds = [self._kind_of_task(group) for group in groups for _ in range(_REQUESTS_PER_USER)]

    def passing(self) -> Iterator[Message]:
        return self._tasks("passing")

    def staying(self) -> Iterator[Message]:
        """With some of each kind that the rows ask about, early or late."""
        yield workload.submission("running", GROUP, self._small_request())
        yield self._gang("running-job", self._small_request())
        yield from self._tasks("staying")
        whole_host = {"cpu": 32, "disk": workload.GIB}
        yield self._gang("waiting-job", whole_host)
        for index in range(20):
            yield workload.submission(f"waiting-array/{index}", GROUP, whole_host) | {"array": {"size": 20}}
        yield workload.submission("blocked", GROUP, whole_host) | {"after": ["running"]}
        yield workload.submission("waiting", GROUP, whole_host) | {"ack": True}

    def _tasks(self, prefix: str) -> Iterator[Message]:
        for number, kind in zip(range(self.size), self._sweeps(), strict=False):
            meta = {"command": ["python", "step.py", f"--shard={number}"]}
            yield kind | {"id": f"{prefix}-{number}", "meta": meta}

    def _sweeps(self) -> Iterator[Message]:
        """A user sends several like tasks at a time."""
        while True:
            yield from [self._draw.choice(self._kinds)] * self._draw.randint(1, _LONGEST_SWEEP)

    def _kind_of_task(self, group: str) -> Message:
        task = workload.submission("", group, workload.request(self._draw))
        extras = (
            {"resources": task["resources"] | {"gpu": self._draw.choice((0.5, 1))}},
            {"require": {"zone": "z0"}},
            {"time_limit": _DAY * self._draw.randint(1, 7)},
            {"priority": 1},
            {},
        )
        return task | self._draw.choices(extras, (5, 5, 20, 5, 65))[0]

    def _small_request(self) -> Message:
        """The agent's host has no `disk`, so this does not go there."""
        return {"cpu": 1, "disk": workload.GIB}

    def _gang(self, id: str, resources: Message) -> Message:
        part = {"name": "rank", "count": 4, "resources": resources}
        return {"type": "job.submit", "id": id, "group": GROUP, "tasks": [part]}

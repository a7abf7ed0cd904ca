"""The naive model's hosts and tasks: what matches, and what fits."""

import itertools
import math
import re
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field

from allotd.messages.commands import Machine, Request, Terms

DEVICE = 1000


@dataclass(eq=False)
class Host:
    id: str
    machine: Machine
    state: str = "ready"
    taints: tuple = ()
    reserved_for: str = ""
    bad_gpus: tuple = ()
    down_at: float | None = None
    lapsed: bool = False
    silent: bool = False
    on_probation: bool = False
    left: bool = False
    executor: str | None = None
    expires: float | None = None
    probation_ends: float | None = None
    lapses: int = 0
    lapsed_at: float = 0.0
    fault: str = ""
    confirms_limits: bool = False
    keeps_tenants_apart: bool = False
    awaits_executor: bool = False
    benched_until: float | None = None  # it is on probation for failing its work
    doubted: bool = False
    failures: int = 0  # of attempts on it
    tasks: list = field(default_factory=list, repr=False)

    @property
    def attended(self):
        return not (self.lapsed or self.on_probation or self.benched_until or self.left or self.fault)

    @property
    def lease(self):
        return self.machine.lease or 30

    @property
    def usable(self):
        return self.attended and self.state in ("ready", "provisioning")

    @property
    def in_service(self):
        """It takes some work, if only what ends before its maintenance."""
        return self.usable or (self.attended and self.down_at is not None)

    def emptied(self):
        return Host(self.id, self.machine, bad_gpus=self.bad_gpus)

    def label(self, name):
        if name == "allotd.tenants" and self.executor and not self.keeps_tenants_apart:
            return "refused"
        return self.id if name == "host" else dict(self.machine.labels).get(name)

    def capacity(self, resource):
        return dict(self.machine.resources).get(resource, 0) - DEVICE * len(self._bad() if resource == "gpu" else ())

    def free(self, resource):
        free = self.capacity(resource) - sum(task.asks.get(resource, 0) for task in self.tasks)
        if resource == "gpu" and (bad := self._bad()):
            free += sum(min(task.asks["gpu"], DEVICE) for task in self.tasks for each in task.gpus if each in bad)
        return free

    def good_devices(self):
        return [device for device in self._devices() if device not in self.bad_gpus]

    def _devices(self):
        return range(dict(self.machine.resources).get("gpu", 0) // DEVICE)

    def _bad(self):
        return [device for device in self.bad_gpus if device in self._devices()]

    def devices_for(self, task):
        def taken(device):
            return sum(min(other.asks["gpu"], DEVICE) for other in self.tasks if device in other.gpus)

        share = min(task.asks.get("gpu", 0), DEVICE)
        return [device for device in self.good_devices() if taken(device) + share <= DEVICE]

    def cells_for(self, task):
        def fits(cell, resource, size):
            taken = sum(other.in_each_cell(resource) for other in self.tasks if cell in other.cells)
            return resource not in task.asks or taken + task.in_each_cell(resource) <= size

        cells = enumerate(self.machine.cells if task.request.numa else ())
        return [cell for cell, (cpu, memory) in cells if fits(cell, "cpu", cpu) and fits(cell, "memory", memory)]

    def free_ports(self):
        taken = {port for task in self.tasks for port in task.ports}
        return [port for low, high in self.machine.ports for port in range(low, high + 1) if port not in taken]

    def seats(self, task):
        """Every choice of devices and cells, with the lowest ports."""
        devices = itertools.combinations(self.devices_for(task), task.devices)
        cells = itertools.combinations(self.cells_for(task), task.request.numa)
        return list(itertools.product(devices, cells, [tuple(self.free_ports()[: task.request.ports])]))

    def mismatches(self, task, would_end):
        causes = {f"label:{match.label}" for match in task.request.require if not matches(self, match)}
        causes |= {f"taint:{taint}" for taint in self.taints if taint not in task.request.tolerate}
        ends_in_time = self.in_service and self.down_at is not None and would_end <= self.down_at
        if not (self.usable or ends_in_time) or (self.silent and task.displaced):
            causes.add("state")
        if self.reserved_for and self.reserved_for not in lineage(task.group):
            causes.add("reserved")
        if self.id in task.unsuited:
            causes.add("unsuited")
        return causes

    def shortages(self, task):
        causes = {f"resource:{name}" for name, amount in task.request.resources if amount > self.free(name)}
        if task.devices and len(self.devices_for(task)) < task.devices:
            causes.add("resource:gpu")
        if len(self.cells_for(task)) < task.request.numa:
            causes.add("numa")
        if task.request.ports and len(self.free_ports()) < task.request.ports:
            causes.add("ports")
        return causes


@dataclass(eq=False)
class Task:
    id: str
    group: str
    request: Request
    terms: Terms
    job: str | None = None
    attempt: int = 0
    displaced: bool = False
    since: float = 0.0  # it began to wait, or to run
    limit: float | None = None  # of the running attempt
    start_after: float | None = None
    excused: int = 0
    last_host: str | None = None
    failed_on: tuple = ()  # the latest last
    failures: int = 0
    host_faults: int = 0
    unsuited: tuple = ()  # the hosts that have turned it away
    lacks_a_rank: bool = False  # one of its part has finished, and its job restarts whole
    longest_grace: float = math.inf  # that its quota allowed the running attempt
    turn: int = 0  # in which that was assigned
    began: float = 0.0  # or, at the latest, will
    has_begun: bool = True
    is_postponed: bool = False  # when beginnings were last settled
    kept_until: float = 0.0  # by what this task itself waits for
    preparing_until: float = 0.0
    answer_by: float | None = None  # if it is overdue
    host: Host | None = None
    gpus: tuple = ()
    cells: tuple = ()
    ports: tuple = ()

    def __post_init__(self):
        self.asks = dict(self.request.resources) | {"tasks": 1000}
        self.devices = math.ceil(self.asks.get("gpu", 0) / DEVICE)

    @property
    def on_last_attempt(self):
        return self.attempts_left <= 0

    @property
    def attempts_left(self):
        if self.lacks_a_rank:
            return 0 if self.attempt else 1
        return (self.terms.max_attempts or math.inf) - self.attempt + self.excused

    @property
    def grace(self):
        return min(10 if self.terms.grace is None else self.terms.grace, self.longest_grace)

    @property
    def ends(self):
        """When the running attempt reaches its limit; never, for one that is only tried in a place."""
        return self.began + self.limit if self.limit else math.inf

    def in_each_cell(self, resource):
        return math.ceil(self.asks.get(resource, 0) / self.request.numa)

    def put(self, host, gpus, cells, ports):
        self.host, self.gpus, self.cells, self.ports = host, gpus, cells, ports
        host.tasks.append(self)

    def lift(self):
        """Returns what `put` needs to undo it."""
        place, self.host = (self.host, self.gpus, self.cells, self.ports), None
        place[0].tasks.remove(self)
        return place

    @property
    def exclusivities(self):
        return [rule for rule in self.request.rules if rule.kind == "exclusivity" and not rule.soft]

    def key(self, rule):
        return lineage(self.group)[0], rule.kind, rule.name or (self.job or self.id,), rule.level

    def is_member(self, key):
        return any(self.key(rule) == key for rule in self.request.rules)


@dataclass(eq=False)
class Stop:
    """An attempt that was told to stop."""

    id: str
    attempt: int
    job: str | None
    host: Host
    until: float
    asks: dict
    gpus: tuple
    ports: tuple

    @classmethod
    def of(cls, task, now):
        return cls(task.id, task.attempt, task.job, task.host, now + task.grace, task.asks, task.gpus, task.ports)


@contextmanager
def lifted(tasks):
    tasks = list(tasks)
    orders = {task.host: list(task.host.tasks) for task in tasks}
    places = {task: task.lift() for task in tasks}
    try:
        yield
    finally:
        for task, place in places.items():
            task.put(*place)
        for host, order in orders.items():
            host.tasks = order


def lineage(group):
    """From the top down."""
    names = group.split("/")
    return ["/".join(names[: depth + 1]) for depth in range(len(names))]


def demand(tasks):
    return sum((Counter(task.asks) for task in tasks), Counter())


def matches(host, match):
    value = host.label(match.label)
    if value in match.none_of or (match.any_of is not None and value not in match.any_of):
        return False
    if match.exists is not None and match.exists != (value is not None):
        return False
    low, high = (bound is None or _compare(value, bound) for bound in (match.low, match.high))
    return (match.low is None or low in (0, 1)) and (match.high is None or high in (-1, 0))


def _compare(value, bound):
    """-1, 0 or 1; None if the label is neither a number nor a version."""
    if not (found := re.match(r"\d+(\.\d+)*", value or "")):
        return None
    if found[0] == value and value.count(".") < 2 and not isinstance(bound, str):
        pairs = [(float(value), bound)]
    else:
        pairs = itertools.zip_longest(*(map(int, text.split(".")) for text in (found[0], str(bound))), fillvalue=0)
    return next((1 if has > wanted else -1 for has, wanted in pairs if has != wanted), 0)

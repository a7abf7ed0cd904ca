"""The naive model's hosts and tasks: what matches, and what fits."""

import itertools
import math
from collections import Counter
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
    lapsed: bool = False
    expires: float | None = None
    tasks: list = field(default_factory=list, repr=False)

    @property
    def usable(self):
        return self.state in ("ready", "provisioning") and not self.lapsed

    def label(self, name):
        return self.id if name == "host" else dict(self.machine.labels).get(name)

    def capacity(self, resource):
        return dict(self.machine.resources).get(resource, 0)

    def free(self, resource):
        return self.capacity(resource) - sum(task.asks.get(resource, 0) for task in self.tasks)

    def devices_for(self, task):
        def taken(device):
            return sum(min(other.asks["gpu"], DEVICE) for other in self.tasks if device in other.gpus)

        share = min(task.asks.get("gpu", 0), DEVICE)
        return [device for device in range(self.capacity("gpu") // DEVICE) if taken(device) + share <= DEVICE]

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

    def mismatches(self, task):
        causes = {f"label:{match.label}" for match in task.request.require if not matches(self, match)}
        causes |= {f"taint:{taint}" for taint in self.taints if taint not in task.request.tolerate}
        if not self.usable:
            causes.add("state")
        if self.reserved_for and self.reserved_for not in lineage(task.group):
            causes.add("reserved")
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
    host: Host | None = None
    gpus: tuple = ()
    cells: tuple = ()
    ports: tuple = ()

    def __post_init__(self):
        self.asks = dict(self.request.resources) | {"tasks": 1000}
        self.devices = math.ceil(self.asks.get("gpu", 0) / DEVICE)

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

    def key(self, rule):
        return lineage(self.group)[0], rule.kind, rule.name or (self.job or self.id,), rule.level

    def is_member(self, key):
        return any(self.key(rule) == key for rule in self.request.rules)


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
    if match.low is None and match.high is None:
        return True
    low, high = -math.inf if match.low is None else match.low, math.inf if match.high is None else match.high
    return value is not None and value.isdigit() and low <= int(value) <= high

"""Messages about hosts, checked and turned into commands."""

import sys

from allotd.messages import checks, commands, limits, resources, wire
from allotd.messages.quantities import ONE, Exact, amount, thousandths


def set_host(message: wire.HostSet) -> commands.SetHost:
    update = update_host(message)
    return commands.SetHost(update.id, machine_of(message), update, _fault(message))


def machine_of(message: wire.HostSet | wire.TemplateSet) -> commands.Machine:
    ratios = resources.overcommit(message.overcommit or {})
    return commands.Machine(
        resources.offered(message.resources, ratios),
        _labels(message.labels or {}),
        _cells(message.numa or [], ratios),
        _ports(message.ports or []),
        1000 if message.cost is None else thousandths("cost", message.cost, limits.COST),
        checks.seconds("lease", message.lease, zero=False),
        has_cost=message.cost is not None,
    )


def update_host(message: wire.HostSet | wire.HostUpdate) -> commands.UpdateHost:
    down_at = checks.seconds("down_at", message.down_at) if isinstance(message, wire.HostUpdate) else None
    if down_at is not None and message.state != "draining":
        raise checks.invalid("down_at", down_at, 'it needs "state": "draining" in the same message')
    return commands.UpdateHost(
        checks.name("id", message.id, limits.ID_BYTES),
        message.state,
        None if message.taints is None else checks.names("taints", message.taints, limits.TAINTS),
        message.reserved_for and checks.group("reserved_for", message.reserved_for),
        down_at,
        None if message.bad_gpus is None else _devices(message.bad_gpus),
    )


def remove_host(message: wire.HostRemove) -> commands.RemoveHost:
    return commands.RemoveHost(checks.name("id", message.id, limits.ID_BYTES))


def heartbeat(message: wire.HostHeartbeat) -> commands.Heartbeat:
    return commands.Heartbeat(checks.name("id", message.id, limits.ID_BYTES), _fault(message))


def sync_host(message: wire.HostSync) -> commands.SyncHost:
    for field in ("address", "keeps", "leaving", "confirms_limits", "keeps_tenants_apart"):
        if message.executor is None and getattr(message, field) is not None:
            raise checks.RefusedError("INVALID", f"executor is missing: {field} needs it")
    checks.at_most("keeps", keeps := message.keeps or {}, limits.JOB_TASKS)
    return commands.SyncHost(
        checks.name("id", message.id, limits.ID_BYTES),
        checks.opaque("nonce", message.nonce, limits.NONCE_BYTES),
        None if message.executor is None else checks.name("executor", message.executor),
        None if message.address is None else checks.name("address", message.address),
        tuple((id, checks.whole("an attempt in keeps", attempt, 1, limits.PRIORITY)) for id, attempt in keeps.items()),
        bool(message.leaving),
        bool(message.confirms_limits),
        bool(message.keeps_tenants_apart),
    )


def _fault(message: wire.HostSet | wire.HostHeartbeat) -> str:
    return "" if message.fault is None else checks.name("fault", message.fault)


def _devices(indexes: list[int]) -> tuple[int, ...]:
    checks.at_most("bad_gpus", indexes, limits.GPUS)
    return tuple(sorted({checks.whole("an entry of bad_gpus", index, 0, limits.GPUS - 1) for index in indexes}))


def _labels(given: dict[str, wire.Text | None]) -> tuple[tuple[str, str], ...]:
    checks.at_most("labels", given, limits.LABELS)
    labels = []
    for label, value in given.items():
        if value is not None and label != "host":  # that label is always the id
            checks.name("a name in labels", label)
            labels.append((sys.intern(label), sys.intern(checks.label_value(f"labels.{label}", value))))
    return tuple(sorted(labels))


def _cells(cells: list[wire.Cell], ratios: dict[str, Exact]) -> tuple[tuple[int, int], ...]:
    checks.at_most("numa", cells, limits.NUMA_CELLS)

    def capacity(index: int, name: str, quantity: int | float | str | None) -> int:
        if quantity is None:
            return 0
        return amount(f"numa[{index}].{name}", name, quantity, up=False, ratio=ratios.get(name, ONE))

    return tuple((capacity(i, "cpu", cell.cpu), capacity(i, "memory", cell.memory)) for i, cell in enumerate(cells))


def _ports(ranges: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    checks.at_most("ports", ranges, limits.PORT_RANGES)
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if not 1 <= low <= high <= 65535:
            raise checks.invalid("a range in ports", [low, high], "it must be [low, high], from 1 to 65535")
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(high, merged[-1][1])
        else:
            merged.append((low, high))
    return tuple(merged)

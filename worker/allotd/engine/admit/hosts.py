"""Checks and applies the messages of the hosts topic."""

from collections.abc import Iterable, Mapping

import msgspec

from allotd.engine import steps
from allotd.engine.admit.verdicts import ACKNOWLEDGED, Verdict, duplicate, too_many, unknown
from allotd.engine.record import RoundRecord
from allotd.engine.work.assignments import LIST_BYTES, assignments
from allotd.engine.work.host_watch import HostWatch
from allotd.engine.work.lifecycle import Lifecycle
from allotd.kernels import rows as layout
from allotd.kernels.rows import DEVICE
from allotd.messages import commands, limits
from allotd.messages.commands import Amounts, Rejection, Using
from allotd.messages.events import HostTasks, TaskAssigned
from allotd.state.changes import Seat, SetExecutor
from allotd.state.hosts import Host
from allotd.state.task_table import rows_of
from allotd.state.work import Task

_DEEPEST_DEBT = 1 << 56  # adoption may overfill a host, but not its integers


class HostAdmission:
    def __init__(self, record: RoundRecord, lifecycle: Lifecycle, watch: HostWatch) -> None:
        self._pool, self._hosts, self._record = record.pool, record.pool.hosts, record
        self._lifecycle, self._watch = lifecycle, watch

    def set(self, command: commands.SetHost) -> Verdict:
        hosts, machine = self._hosts, command.machine
        if command.id not in hosts.by_id and len(hosts.by_id) >= limits.HOSTS:
            return too_many("hosts in a pool", limits.HOSTS, command.id)
        if _overflows(hosts.labels, (name for name, _ in machine.labels), limits.LABEL_NAMES):
            return too_many("label names in a pool", limits.LABEL_NAMES, command.id)
        refusal = self._refuse_resources(machine.resources, command.id, self._pool.room.listed)
        return refusal or self._refuse_taints(command.update) or self._change(command)

    def update(self, command: commands.UpdateHost) -> Verdict:
        if command.id not in self._hosts.by_id:
            return unknown("host", command.id)
        return self._refuse_taints(command) or self._change(command)

    def heartbeat(self, command: commands.Heartbeat) -> Verdict:
        if command.id not in self._hosts.by_id:
            return unknown("host", command.id)
        self._watch.change(command.id, command)
        self._record.spend(steps.HEARTBEAT)
        return None

    def remove(self, command: commands.RemoveHost) -> Verdict:
        host = self._hosts.by_id.get(command.id)
        if host is None:
            return unknown("host", command.id)
        self._watch.note_change(host)
        self._watch.evacuate(self._pool.tasks_on(host.slot))
        self._record.apply(command)
        self._record.spend(steps.JUDGE_HOSTS, len(self._hosts.by_id))
        return ACKNOWLEDGED

    def sync(self, command: commands.SyncHost) -> Verdict:
        host, record = self._hosts.by_id.get(command.id), self._record
        if host is None:
            return unknown("host", command.id)
        if command.executor is not None:
            self._hand_over(host, command.executor, command)
        nonce, size = msgspec.Raw(command.nonce) if command.nonce else None, 0
        listed: list[TaskAssigned] = []
        stamp = record.stamp()
        tasks = self._pool.tasks_on(host.slot)
        for entry in assignments(self._pool, tasks, rows_of(tasks), [task.seat for task in tasks], [0] * len(tasks)):
            entry.seq = stamp[0]
            length = len(msgspec.json.encode(entry)) + 1
            if (size := size + length) > LIST_BYTES:
                record.events.append(HostTasks(*stamp, host.id, listed, nonce, True, host.executor))
                stamp, listed, size = record.stamp(), [], length
                entry.seq = stamp[0]
            listed.append(entry)
            record.spend(steps.TASK, length)
        record.events.append(HostTasks(*stamp, host.id, listed, nonce, False, host.executor))
        return None

    def adopt(self, command: commands.AdoptTask) -> Verdict:
        pool, submission, host = self._pool, command.task, self._hosts.by_id.get(command.host)
        if pool.state_of(submission.id):
            return duplicate(pool, submission)
        if host is None:
            return Rejection("UNKNOWN_ID", f"no host has the id {command.host!r}", submission.id)
        if host.lost:
            return Rejection("INVALID", f"host {host.id!r} is lost, so nothing can be adopted on it", submission.id)
        if pool.room.rows[host.slot, layout.CPU :].min() < -_DEEPEST_DEBT:
            return too_many("what a host is charged past its capacity", _DEEPEST_DEBT, submission.id)
        if refusal := self._refuse_resources(submission.request.resources, submission.id, pool.groups.root.used):
            return refusal
        if lacking := _not_on(host, command.using):
            return Rejection("INVALID", f"`using`: host {host.id!r} has no {lacking}", submission.id)
        pool.register(name for name, _ in submission.request.resources)
        self._record.apply(submission)
        task = pool.tasks[submission.id]
        pool.occupy([task], [(host.slot, self._seat(task, host.slot, command.using))])
        self._lifecycle.start([task])
        self._watch.note_change(host)
        self._record.spend(steps.TASK, len(task.meta))
        return ACKNOWLEDGED if submission.ack else None

    def _hand_over(self, host: Host, executor: str, command: commands.SyncHost) -> None:
        """The attempts that the executor does not say that it keeps are not running there, and never will."""
        is_current, kept = host.executor == executor, set(command.keeps)
        if command.leaving and not is_current:
            return
        if command.leaving or not (is_current or host.executor is None):
            gone = [task for task in self._pool.tasks_on(host.slot) if (task.id, task.attempt) not in kept]
            self._watch.evacuate(gone, excused=command.leaving)
        address = host.address if command.leaving else command.address
        self._watch.change(host.id, SetExecutor(host.id, executor, address, command.leaving))

    def _change(self, command: commands.SetHost | commands.UpdateHost) -> Verdict:
        self._watch.change(command.id, command)
        return ACKNOWLEDGED

    def _refuse_resources(self, resources: Amounts, id: str, beside: Mapping[str, int]) -> Rejection | None:
        room, names = self._pool.room, [name for name, amount in resources if amount]
        if _overflows(room.columns, names, limits.RESOURCE_NAMES):
            unused = {name for name in room.unlisted() if not self._pool.groups.root.used[name]}
            if _overflows(dict.fromkeys(room.columns.keys() - unused), names, limits.RESOURCE_NAMES):
                return too_many("resource names in a pool", limits.RESOURCE_NAMES, id)
        if name := next((name for name, amount in resources if beside[name] + amount > limits.POOL_AMOUNT), None):
            return too_many(f"a pool's {name}", limits.POOL_AMOUNT, id)
        return None

    def _refuse_taints(self, update: commands.UpdateHost) -> Rejection | None:
        if _overflows(self._hosts.tainted, update.taints or (), limits.TAINT_NAMES):
            return too_many("taint names in a pool", limits.TAINT_NAMES, update.id)
        return None

    def _seat(self, task: Task, slot: int, using: Using) -> Seat | None:
        """What the task says it has; or else the fullest that have room, and then the emptiest that do not."""
        room, request, gpu = self._pool.room, task.shape.request, task.shape.gpu
        if not task.shape.has_seat:
            return None
        each = room.ask(task.shape)[layout.CELL_CPU : layout.CELL_MEMORY + 1]
        devices = [(free >= min(gpu, DEVICE), free) for free in room.devices[slot, : room.rows[slot, layout.DEVICES]]]
        cells = [((free >= each).all(), free[0]) for free in room.cells[slot, : room.rows[slot, layout.CELLS]]]
        return Seat(
            _snuggest(devices, -(-gpu // DEVICE)) if using.gpus is None else using.gpus,
            _snuggest(cells, request.numa) if using.numa is None else using.numa,
            room.free_ports(slot, request.ports) if using.ports is None else using.ports,
        )


def _not_on(host: Host, using: Using) -> str | None:
    """The first of these devices, cells and ports that the host does not have."""
    machine = host.machine
    devices = dict(machine.resources).get("gpu", 0) // DEVICE
    lacking = [f"GPU {index}" for index in using.gpus or () if index >= devices]
    lacking += [f"NUMA cell {index}" for index in using.numa or () if index >= len(machine.cells)]
    lacking += [f"port {port}" for port in using.ports or () if not any(a <= port <= b for a, b in machine.ports)]
    return lacking[0] if lacking else None


def _snuggest(options: list[tuple[bool, int]], count: int) -> tuple[int, ...]:
    ranked = sorted((not fits, free if fits else -free, index) for index, (fits, free) in enumerate(options))
    return tuple(sorted(index for *_, index in ranked[:count]))


def _overflows(known: Mapping[str, object], names: Iterable[str], limit: int) -> bool:
    return len(known) + sum(name not in known for name in names) > limit

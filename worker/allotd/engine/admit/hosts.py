"""Checks and applies the messages of the hosts topic."""

from collections.abc import Iterable, Mapping

import msgspec

from allotd.engine import steps
from allotd.engine.admit.tenants import refuse_form
from allotd.engine.admit.verdicts import ACKNOWLEDGED, Verdict, duplicate, too_many, unknown
from allotd.engine.record import RoundRecord
from allotd.engine.rent.ledger import Ledger
from allotd.engine.work.assignments import LIST_BYTES, assignments
from allotd.engine.work.host_watch import HostWatch
from allotd.engine.work.lifecycle import Lifecycle
from allotd.engine.work.time_limits import TimeLimits
from allotd.kernels import rows as layout
from allotd.kernels.rows import DEVICE
from allotd.messages import commands, limits
from allotd.messages.commands import Amounts, Rejection, Using
from allotd.messages.events import HostTasks, TaskAssigned
from allotd.state.changes import Attend, Seat, SetExecutor
from allotd.state.hosts import Host
from allotd.state.task_table import rows_of
from allotd.state.work import Task

_DEEPEST_DEBT = 1 << 56  # adoption may overfill a host, but not its integers


class HostAdmission:
    def __init__(
        self, record: RoundRecord, lifecycle: Lifecycle, watch: HostWatch, time_limits: TimeLimits, ledger: Ledger
    ) -> None:
        self._pool = record.pool
        self._hosts = record.pool.hosts
        self._record = record
        self._lifecycle = lifecycle
        self._watch = watch
        self._limits = time_limits
        self._ledger = ledger

    def set(self, command: commands.SetHost) -> Verdict:
        rentals = self._pool.rentals
        rental = rentals.by_id.get(command.id)
        if rental:
            verdict = self._set(rental.as_registered(command))
            if verdict is ACKNOWLEDGED and rental.is_booting:
                self._ledger.note_registered(rental)
            return verdict
        template = rentals.template_of(command.id) if rentals.count and command.id not in self._hosts.by_id else None
        if template is not None:
            self._ledger.turn_away(command.id, template)
            return Rejection("FORBIDDEN", f"host {command.id!r} has been given back, and is to be stopped", command.id)
        return self._set(command)

    def unavailable(self, command: commands.HostUnavailable) -> Verdict:
        """A provisioner may say so twice, or too late."""
        rentals = self._pool.rentals
        if command.id in rentals.booting:
            self._ledger.fail(rentals.booting[command.id], "UNAVAILABLE")
        elif rentals.template_of(command.id) is None:
            return unknown("wanted host", command.id)
        return ACKNOWLEDGED

    def stopped(self, command: commands.HostStopped) -> Verdict:
        """A provisioner may say so twice, or of a machine that has come back since."""
        rentals = self._pool.rentals
        if command.id in rentals.by_id or rentals.template_of(command.id) is None:
            return unknown("unwanted host", command.id)
        returned = rentals.unstopped.get(command.id)
        if returned and (command.unwanted_at is None or command.unwanted_at >= returned.unwanted_at):
            self._record.apply(command)
        return ACKNOWLEDGED

    def _set(self, command: commands.SetHost) -> Verdict:
        hosts = self._hosts
        machine = command.machine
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
        self._hear_executor(command.id)
        self._record.spend(steps.HEARTBEAT)
        return None

    def remove(self, command: commands.RemoveHost) -> Verdict:
        if command.id in self._pool.rentals.by_id:
            self._ledger.give_back(self._pool.rentals.by_id[command.id], "REMOVED")
        elif command.id in self._hosts.by_id:
            self._watch.remove(self._hosts.by_id[command.id])
        else:
            return unknown("host", command.id)
        return ACKNOWLEDGED

    def sync(self, command: commands.SyncHost) -> Verdict:
        """Lists what is assigned to a host. An executor that names itself first takes the host over, or leaves it."""
        host = self._hosts.by_id.get(command.id)
        if host is None:
            return unknown("host", command.id)
        if command.executor is not None:
            self._hand_over(host, command.executor, command)
        if not command.leaving:
            self._hear_executor(host.id)
        self._list_tasks(host, msgspec.Raw(command.nonce) if command.nonce else None)
        self._limits.ask_again(self._pool.tasks_on(host.slot))
        return None

    def adopt(self, command: commands.AdoptTask) -> Verdict:
        """Enters a task that already runs on a host, whether or not there is room or quota for it."""
        pool = self._pool
        submission = command.task
        host = self._hosts.by_id.get(command.host)
        if pool.state_of(submission.id):
            return duplicate(pool, submission)
        if refusal := refuse_form(pool, submission):
            return refusal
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
        self._lifecycle.start([task], have_begun=True)
        self._watch.note_change(host)
        self._record.spend(steps.TASK, len(task.meta))
        return ACKNOWLEDGED if submission.ack else None

    def _list_tasks(self, host: Host, nonce: msgspec.Raw | None) -> None:
        """Publish the host's assignments, in as many events as it takes for each to fit a record."""
        record = self._record
        tasks = self._pool.tasks_on(host.slot)
        entries = assignments(self._pool, tasks, rows_of(tasks), [task.seat for task in tasks], [0] * len(tasks))
        seq, round, time = record.stamp()
        listed: list[TaskAssigned] = []
        size = 0
        for entry in entries:
            entry.seq = seq
            length = len(msgspec.json.encode(entry)) + 1
            if size + length > LIST_BYTES:
                record.events.append(HostTasks(seq, round, time, host.id, listed, nonce, True, host.executor))
                seq, round, time = record.stamp()
                entry.seq = seq
                listed = []
                size = 0
            listed.append(entry)
            size += length
            record.spend(steps.TASK, length)
        record.events.append(HostTasks(seq, round, time, host.id, listed, nonce, False, host.executor))

    def _hand_over(self, host: Host, executor: str, command: commands.SyncHost) -> None:
        """An executor takes the host, or leaves it. The attempts that it does not keep are lost."""
        is_current = host.executor == executor
        if command.leaving and not is_current:
            return
        replaces_another = not is_current and host.executor is not None
        if command.leaving or replaces_another:
            kept = set(command.keeps)
            gone = [task for task in self._pool.tasks_on(host.slot) if (task.id, task.attempt) not in kept]
            self._watch.evacuate(gone, excused=command.leaving)
        said = host if command.leaving else command  # what an executor said of itself stands when it leaves
        if not said.keeps_tenants_apart:
            # They may have been placed between the host's registration and this message, or under an earlier executor.
            unsafe = [task for task in self._pool.tasks_on(host.slot) if task.tenant is not None and task.meta]
            self._watch.evacuate(unsafe, excused=True)
        self._watch.change(
            host.id,
            SetExecutor(
                host.id, executor, said.address, command.leaving, said.confirms_limits, said.keeps_tenants_apart
            ),
        )

    def _change(self, command: commands.SetHost | commands.UpdateHost) -> Verdict:
        self._watch.change(command.id, command)
        if isinstance(command, commands.SetHost) and command.update.state is None:  # an executor gives no state
            self._hear_executor(command.id)
        return ACKNOWLEDGED

    def _hear_executor(self, id: str) -> None:
        """If the host is provisioning, the tasks that were assigned to it may now begin."""
        if self._hosts.by_id[id].awaits_executor:
            self._watch.change(id, Attend(id))

    def _refuse_resources(self, resources: Amounts, id: str, beside: Mapping[str, int]) -> Rejection | None:
        """Why the pool cannot count these amounts, on top of those `beside` them."""
        room = self._pool.room
        names = [name for name, amount in resources if amount]
        if _overflows(room.columns, names, limits.RESOURCE_NAMES):
            # Names that no host lists and no task uses lose their columns when the round ends, so they do not count.
            unused = {name for name in room.unlisted() if not self._pool.groups.root.used[name]}
            if _overflows(dict.fromkeys(room.columns.keys() - unused), names, limits.RESOURCE_NAMES):
                return too_many("resource names in a pool", limits.RESOURCE_NAMES, id)
        for name, amount in resources:
            if beside[name] + amount > limits.POOL_AMOUNT:
                return too_many(f"a pool's {name}", limits.POOL_AMOUNT, id)
        return None

    def _refuse_taints(self, update: commands.UpdateHost) -> Rejection | None:
        if _overflows(self._hosts.tainted, update.taints or (), limits.TAINT_NAMES):
            return too_many("taint names in a pool", limits.TAINT_NAMES, update.id)
        return None

    def _seat(self, task: Task, slot: int, using: Using) -> Seat | None:
        """The devices, cells and ports of an adopted task: those that it says it has, or else a choice."""
        room = self._pool.room
        request = task.shape.request
        gpu = task.shape.gpu
        if not task.shape.has_seat:
            return None
        per_cell = room.ask(task.shape)[layout.CELL_CPU : layout.CELL_MEMORY + 1]
        devices = [(free >= min(gpu, DEVICE), free) for free in room.devices[slot, : room.rows[slot, layout.DEVICES]]]
        cells = [((free >= per_cell).all(), free[0]) for free in room.cells[slot, : room.rows[slot, layout.CELLS]]]
        devices_needed = (gpu + DEVICE - 1) // DEVICE
        return Seat(
            _best_fits(devices, devices_needed) if using.gpus is None else using.gpus,
            _best_fits(cells, request.numa) if using.numa is None else using.numa,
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


def _best_fits(options: list[tuple[bool, int]], count: int) -> tuple[int, ...]:
    """The indexes of the fullest that have room, and then of the emptiest that do not.

    An option is whether a device or cell has room, and how much it has free.
    """
    ranked = sorted((not fits, free if fits else -free, index) for index, (fits, free) in enumerate(options))
    return tuple(sorted(index for *_, index in ranked[:count]))


def _overflows(known: Mapping[str, object], names: Iterable[str], limit: int) -> bool:
    """Whether these names would bring the known ones over the limit."""
    return len(known) + sum(name not in known for name in names) > limit

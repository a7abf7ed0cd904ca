"""The quotas, hosts, templates and policy of a `--with` file, and how they win over the recorded ones."""

from collections.abc import Container, Iterable, Iterator
from typing import TypeVar, cast

from msgspec import Struct, structs

from allotd.analysis.workload import FileLine, WorkloadError
from allotd.engine.engine import Engine
from allotd.engine.plugins import Plugins
from allotd.engine.rounds import Batch, Conditions, Message
from allotd.messages.checks import printable
from allotd.messages.commands import (
    AdoptTask,
    ChangeConfig,
    ConfigCommand,
    DeleteQuota,
    DeleteTemplate,
    Machine,
    Rejection,
    RemoveHost,
    SetHost,
    SetPolicy,
    SetQuota,
    SetTemplate,
    SubmitJob,
    SubmitTask,
    Template,
    UpdateHost,
)
from allotd.messages.decode import Decoder
from allotd.messages.events import MessageRejected
from allotd.state.changes import AnyChange
from allotd.state.pool import Pool

Fields = TypeVar("Fields", bound=Struct)

SETTINGS = (SetQuota, DeleteQuota, SetPolicy, SetHost, UpdateHost, RemoveHost, SetTemplate, DeleteTemplate)
_TYPES = (
    *("quota.set", "quota.delete", "policy.set", "host.set", "host.update", "host.remove"),
    *("template.set", "template.delete"),
)


class UnknownNameError(Exception):
    """A setting names a host, a template or a quota that the history never has."""


class Overrides:
    def __init__(self, lines: Iterable[FileLine], plugins: Plugins) -> None:
        """Later lines win over earlier ones. Raises `WorkloadError` for a line that is not a sound setting."""
        self._quotas: dict[str, SetQuota | None] = {}  # None: deleted
        self._machines: dict[str, Machine | None] = {}  # None: removed
        self._updates: dict[str, UpdateHost] = {}
        self._policy = SetPolicy()
        self.templates: dict[str, Template | None] = {}  # None: deleted
        self.boots: dict[str, float] = {}  # by template, where the file gives `boot`
        self._unmet: dict[tuple[str, str], int] = {}  # what must exist at some time, and the line that names it
        self._met_in_replay: set[tuple[str, str]] = set()
        batch = Batch("", None, [], [])
        decoder = Decoder()
        for line in lines:
            batch.positions.append(line.number)
            command = _setting(line, decoder)
            batch.commands.append(command)
            if isinstance(command, SetTemplate) and line.boot is not None:
                self.boots[command.template.id] = line.boot
        for event in Engine(Pool(), plugins).run_round([batch], 0, Conditions(place=False)).events:
            if isinstance(event, MessageRejected) and event.reason != "UNKNOWN_ID":
                raise WorkloadError(f"line {event.source.line}, {event.reason}: {printable(event.message)}")
        for number, command in zip(batch.positions, batch.commands, strict=True):
            self._add(command, number)
        self.count = len(batch.commands)
        self.idle_groups = {group for group in self._quotas if group.split("/")[-1] != "*"}  # until work is met in them

    def _add(self, command: Message, line: int) -> None:
        match command:
            case SetQuota():
                self._quotas[command.group] = command
                self._unmet.pop(("group", command.group), None)
            case DeleteQuota():
                if command.group not in self._quotas:
                    self._unmet["group", command.group] = line
                self._quotas[command.group] = None
            case SetPolicy():
                self._policy = _over(self._policy, command)
            case SetTemplate():
                self.templates[command.template.id] = command.template
                self._unmet.pop(("template", command.template.id), None)
            case DeleteTemplate():
                if command.id not in self.templates:
                    self._unmet["template", command.id] = line
                self.templates[command.id] = None
            case SetHost():
                self._machines[command.id] = command.machine
                self._updates[command.id] = self._update(command.update, under=True)
                self._unmet.pop(("host", command.id), None)
            case UpdateHost() | RemoveHost():
                if command.id not in self._machines:
                    self._unmet["host", command.id] = line
                if isinstance(command, RemoveHost):
                    self._machines[command.id] = None
                    self._updates.pop(command.id, None)
                else:
                    self._updates[command.id] = self._update(command, under=True)

    def meet_opening(self, pool: Pool) -> None:
        """Note the hosts, quotas and work that the history opens with."""
        known: dict[str, Container[str]] = {"host": pool.hosts.by_id, "group": pool.groups.quotas}
        known["template"] = pool.rentals.supplies
        self._unmet = {(kind, name): line for (kind, name), line in self._unmet.items() if name not in known[kind]}
        self._meet_work(group.path for group in pool.groups.by_path.values() if group.live)

    def meet(self, changes: list[AnyChange]) -> None:
        """Note those that a round brings."""
        for change in changes if self._unmet else ():
            if isinstance(change, SetHost):
                self._unmet.pop(("host", change.id), None)
            elif isinstance(change, SetQuota):
                self._unmet.pop(("group", change.group), None)
            elif isinstance(change, SetTemplate):
                self._unmet.pop(("template", change.template.id), None)
        if self.idle_groups:
            self._meet_work({change.group for change in changes if isinstance(change, SubmitTask | SubmitJob)})

    def _meet_work(self, paths: Iterable[str]) -> None:
        for path in paths:
            while path:
                self.idle_groups.discard(path)
                path = path.rpartition("/")[0]

    def refuse_unmet(self) -> None:
        """A misspelt name must not pass for a change that makes no difference."""
        for (kind, name), line in self._unmet.items():
            what = "quota for the group" if kind == "group" else kind
            raise UnknownNameError(f"line {line}: this history has no {what} {name!r}")

    def rewrite(self, command: Message) -> list[Message]:
        """What a recorded message becomes."""
        match command:
            case SetQuota() | DeleteQuota() if command.group in self._quotas:
                self._met_in_replay.add(("group", command.group))
                # Set and then deleted, the pool still uses quotas, as it would if the file had been sent.
                quota = self._quotas[command.group]
                return [quota] if quota else [command, DeleteQuota(command.group)]
            case SetPolicy():
                return [_over(command, self._policy)]
            case SetTemplate() if command.template.id in self.templates:
                self._met_in_replay.add(("template", command.template.id))
                template = self.templates[command.template.id]
                return [SetTemplate(template)] if template else []
            case DeleteTemplate() if command.id in self.templates:
                return []
            case ChangeConfig():
                parts = [new for part in command.parts for new in self.rewrite(part)]
                return [ChangeConfig(tuple(cast(list[ConfigCommand], parts)))]
            case SetHost():
                machine = self._machines.get(command.id, command.machine)
                if machine is None:
                    return []
                self._met_in_replay.add(("host", command.id))
                # The heartbeats are the recorded ones, and so is the lease that they keep.
                machine = structs.replace(machine, lease=command.machine.lease)
                return [structs.replace(command, machine=machine, update=self._update(command.update))]
            case UpdateHost():
                return [self._update(command)]
            case RemoveHost() if command.id in self._machines:
                return self._release_lease(command.id)
            case AdoptTask() if command.host in self._machines and self._machines[command.host] is None:
                return [command.task]  # its host is removed, so it must be placed like any other
        return [command]

    def outstanding(self, pool: Pool) -> Iterator[Message]:
        """What neither the pool nor the messages rewritten so far have put in force."""
        for group, quota in self._quotas.items():
            if ("group", group) not in self._met_in_replay and pool.groups.quotas.get(group) != quota:
                yield quota or DeleteQuota(group)
        if pool.policy.updated(self._policy) != pool.policy:
            yield self._policy
        for id, template in self.templates.items():
            supply = pool.rentals.supplies.get(id)
            if ("template", id) not in self._met_in_replay and (supply.template if supply else None) != template:
                yield SetTemplate(template) if template else DeleteTemplate(id)
        for id in {**self._machines, **self._updates}:
            if ("host", id) not in self._met_in_replay:
                yield from self._outstanding_for(id, pool)

    def _outstanding_for(self, id: str, pool: Pool) -> Iterator[Message]:
        host = pool.hosts.by_id.get(id)
        machine = self._machines.get(id)
        update = self._updates.get(id, UpdateHost(id))
        if machine:
            machine = structs.replace(machine, lease=host.machine.lease if host else None)
        if machine and not (host and host.machine == machine):
            yield SetHost(id, machine, update, host.fault if host else "")
        elif host and id in self._machines and not machine:
            yield RemoveHost(id)
        elif host:
            now = UpdateHost(id, host.state, host.taints, host.reserved_for, host.down_at, host.bad_gpus)
            if self._update(now) != now:
                yield update

    def _release_lease(self, id: str) -> list[Message]:
        """The file keeps a host that was really removed, whose heartbeats then stopped."""
        machine = self._machines[id]
        return [SetHost(id, structs.replace(machine, lease=None), self._updates[id])] if machine else []

    def _update(self, update: UpdateHost, *, under: bool = False) -> UpdateHost:
        """The update with the file's fields over it, or `under` it."""
        ours = self._updates.get(update.id)
        if ours is None:
            return update
        below, above = (ours, update) if under else (update, ours)
        if above.state:  # which calls off a planned maintenance
            below = structs.replace(below, down_at=None)
        return _over(below, above)


def _over(below: Fields, above: Fields) -> Fields:
    return structs.replace(below, **{name: value for name, value in structs.asdict(above).items() if value is not None})


def _setting(line: FileLine, decoder: Decoder) -> Message:
    if line.type is not None and line.type not in _TYPES:
        raise WorkloadError(f"line {line.number}: {line.type[:60]!r} is not a setting; those are {', '.join(_TYPES)}")
    command = line.verdict or decoder.decode(line.value, None, line.tenant)
    if isinstance(command, Rejection):
        raise WorkloadError(f"line {line.number}, {command.reason}: {printable(command.message)}")
    if line.at:
        raise WorkloadError(f"line {line.number}: settings hold for the whole history, so they take no `at`")
    return command

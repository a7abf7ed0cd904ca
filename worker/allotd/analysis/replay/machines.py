"""Stands in for the provisioner and the rented machines in a changed course, which rents other hosts at other times.

A host takes the median time that its template's really took. No start fails and no host is lost, except that a template
which really failed every time gives no host at all, and takes as long to fail as it did.
"""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct, structs

from allotd.analysis.boots import Boots
from allotd.analysis.replay.meter import Spread
from allotd.analysis.replay.settings import Overrides, UnknownNameError
from allotd.engine.rounds import Decided, Message
from allotd.messages.commands import (
    Heartbeat,
    HostStopped,
    HostUnavailable,
    RemoveHost,
    SetHost,
    SetTemplate,
    SyncHost,
    Template,
    UpdateHost,
)
from allotd.state.changes import AnyChange, Delta, Registered, Unwant, Want
from allotd.state.pool import Pool

_ABOUT_A_HOST = (SetHost, UpdateHost, RemoveHost, Heartbeat, SyncHost, HostUnavailable, HostStopped)


class BootTimes(Struct):
    seconds: dict[str, float]  # by template; one that has none gives no host
    recorded: dict[str, float]  # the same, without the file's word
    sold_out: set[str]  # the templates whose starts fail after that time


class BootWatch:
    """Measures how long the hosts of each template really took."""

    def __init__(self, pool: Pool) -> None:
        self._templates = set(pool.rentals.supplies)
        self._booting = {id: (each.template.id, each.wanted_at) for id, each in pool.rentals.booting.items()}
        self._before = {id: each.boot_seconds for id, each in pool.rentals.supplies.items()}
        self._times: defaultdict[str, Spread] = defaultdict(Spread)
        self._failed: set[str] = set()
        self._times_to_fail: defaultdict[str, Spread] = defaultdict(Spread)

    def follow(self, delta: Delta) -> None:
        for change in delta.changes:
            if type(change) is SetTemplate:
                self._templates.add(change.template.id)
            elif type(change) is Want:
                self._booting[change.id] = change.template, delta.time
            elif type(change) is Registered:
                template, wanted_at = self._booting.pop(change.id)
                self._times[template].add(delta.time - wanted_at)
            elif type(change) is Unwant:
                wanted = self._booting.pop(change.id, None)
                if wanted and change.reason == "UNAVAILABLE":
                    self._times_to_fail[change.template].add(delta.time - wanted[1])
                if change.reason in ("UNAVAILABLE", "BOOT_TIMEOUT"):
                    self._failed.add(change.template)

    def boot_times(self, settings: Overrides) -> BootTimes:
        """A template that was never tried takes the median of all. Raises `UnknownNameError` if there is none."""
        own = self._before | {id: spread.quantile(0.5) for id, spread in self._times.items()}
        recorded = {id: seconds for id, seconds in own.items() if seconds is not None}
        usual = sorted(recorded.values())[len(recorded) // 2] if recorded else None
        set_by_file = {id for id, template in settings.templates.items() if template}
        untried = (self._templates | set_by_file) - recorded.keys() - self._failed
        if usual is not None:
            recorded |= dict.fromkeys(untried, usual)
        elif unknown := sorted(untried & set_by_file - settings.boots.keys()):
            raise UnknownNameError(f"no host was rented in this history, so the template {unknown[0]!r} needs a `boot`")
        failing = {id: spread.quantile(0.5) or 0.0 for id, spread in self._times_to_fail.items() if id not in recorded}
        recorded |= failing
        return BootTimes(recorded | settings.boots, recorded, failing.keys() - settings.boots.keys())


class Machines:
    def __init__(self, pool: Pool, settings: Overrides, times: BootTimes) -> None:
        self._pool = pool
        self._settings = settings
        self._times = times
        self._boots = Boots(dict(times.seconds), times.sold_out)
        self._has_taken_over = False
        self._due: list[Message] = []
        rentals = pool.rentals
        self._recorded_hosts = {*rentals.by_id, *rentals.unstopped, *rentals.stopped}
        self._recorded_templates: dict[str, Template] = {id: each.template for id, each in rentals.supplies.items()}

    def note_recorded(self, changes: list[AnyChange]) -> None:
        for change in changes:
            if type(change) is Want:
                self._recorded_hosts.add(change.id)
            elif type(change) is SetTemplate:
                self._recorded_templates[change.template.id] = change.template

    def is_of_the_record(self, command: Message) -> bool:
        """Whether it is about a host that was really rented."""
        return isinstance(command, _ABOUT_A_HOST) and command.id in self._recorded_hosts

    def wants_another_machine(self, changes: list[AnyChange]) -> bool:
        """Whether a host is wanted that would not come as the recorded one did, though it has the same id."""
        return any(type(change) is Want and self._differs(change.template) for change in changes)

    def take_over(self) -> None:
        """Call when the courses part. No more heartbeats come for the hosts that are rented then."""
        self._has_taken_over = True
        self._boots.expect_those_booting(self._pool)
        self._due = list(self._without_leases())

    def follow(self, decided: Decided) -> None:
        if self._has_taken_over:
            self._boots.watch((), decided.events)

    def next_due(self) -> float | None:
        return self._pool.time if self._due else self._boots.next_due(self._pool)

    def take_due(self, now: float) -> list[Message]:
        due = self._due + self._boots.take_due(self._pool, now)
        self._due = []
        return due

    def _differs(self, id: str) -> bool:
        ours = self._settings.templates.get(id)
        recorded = self._recorded_templates.get(id)
        if ours is None or recorded is None:
            return False
        return ours.machine != recorded.machine or self._times.seconds.get(id) != self._times.recorded.get(id)

    def _without_leases(self) -> Iterator[SetHost]:
        for id in self._pool.rentals.by_id:
            host = self._pool.hosts.by_id.get(id)
            if host and host.machine.lease:
                yield SetHost(id, structs.replace(host.machine, lease=None), UpdateHost(id), host.fault)

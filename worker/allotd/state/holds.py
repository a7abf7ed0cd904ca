"""Hosts and quota that are kept for work which has waited long."""

from msgspec import Struct

from allotd.kernels.rows import HELD
from allotd.state.changes import Hold
from allotd.state.hosts import Host, HostTable
from allotd.state.work import Task, Work, after

# Among a hold's groups, the room that is left beside unused guarantees. No group's path begins with a slash.
UNGUARANTEED = "/unguaranteed"
_HOSTS_REMEMBERED = 1_000
_MOST_DOUBLINGS = 40
_SHORTEST_PERIOD = 0.001  # a hold must outlast the round that makes it


class Claim(Struct, array_like=True):
    """A hold in force."""

    id: str
    group: str
    priority: int
    amounts: dict[str, int]
    hosts: tuple[str, ...]
    groups: tuple[str, ...]
    seniority: int  # a holder gives way only to older holds on quota, or two could block each other
    progress: float  # when it began, or something that it waits for was last freed


class Setback(Struct, array_like=True):
    """What work carries from the holds that lapsed on it."""

    lapses: int
    barred_until: float
    tried: tuple[str, ...]


class Holds:
    def __init__(self, hosts: HostTable) -> None:
        self.claims: dict[str, Claim] = {}  # by work id
        self.setbacks: dict[str, Setback] = {}
        self.of_group: dict[str, Claim] = {}  # at most one for each group's line
        self.on_host: dict[str, Claim] = {}
        self.on_quota: dict[str, dict[str, Claim]] = {}  # by the limiting group, then work id
        self._hosts = hosts

    def period(self, id: str, hold_after: float) -> float:
        setback = self.setbacks.get(id)
        return max(hold_after, _SHORTEST_PERIOD) * (1 << min(setback.lapses, _MOST_DOUBLINGS) if setback else 1)

    def begin(self, hold: Hold, work: Work, amounts: dict[str, int], turn: int, now: float) -> None:
        """Start a hold, or widen the one that the work has."""
        earlier = self._withdraw(hold.id)
        seniority = earlier.seniority if earlier else turn
        path, priority = work.group.path, work.terms.priority
        self.enter(Claim(hold.id, path, priority, amounts, hold.hosts, hold.groups, seniority, now))

    def enter(self, claim: Claim) -> None:
        self.claims[claim.id] = self.of_group[claim.group] = claim
        for id in claim.hosts:
            self.on_host[id] = claim
        self._hosts.room.fence(self.slots(claim), HELD)
        for path in claim.groups:
            self.on_quota.setdefault(path, {})[claim.id] = claim

    def end(self, id: str, lapsed: bool, now: float, hold_after: float) -> None:
        claim = self._withdraw(id)
        if claim and lapsed:
            before = self.setbacks.get(id, Setback(0, 0, ()))
            tried = (*before.tried, *claim.hosts)[-_HOSTS_REMEMBERED:]
            self.setbacks[id] = Setback(before.lapses + 1, after(now, self.period(id, hold_after)), tried)

    def forget(self, id: str) -> None:
        """The work has stopped waiting."""
        self._withdraw(id)
        self.setbacks.pop(id, None)

    def note_freed(self, task: Task, host: Host, now: float) -> None:
        if claim := self.on_host.get(host.id):
            claim.progress = now
        for group in task.group.lineage:
            for claim in self.on_quota.get(group.path, {}).values():
                claim.progress = now
        for claim in self.on_quota.get(UNGUARANTEED, {}).values():
            refills_a_guarantee = any(group.guaranteed and any(group.reserve.values()) for group in task.group.lineage)
            if not (task.terms.preemptible or refills_a_guarantee):
                claim.progress = now

    def slots(self, claim: Claim) -> list[int]:
        return [self._hosts.by_id[id].slot for id in claim.hosts]

    def _withdraw(self, id: str) -> Claim | None:
        if claim := self.claims.pop(id, None):
            del self.of_group[claim.group]
            for host in claim.hosts:
                del self.on_host[host]
            self._hosts.room.fence(self.slots(claim), -HELD)
            for path in claim.groups:
                del self.on_quota[path][id]
                if not self.on_quota[path]:
                    del self.on_quota[path]
        return claim

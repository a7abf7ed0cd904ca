"""What messages about hosts, and lapsed leases, do to the books."""

from allotd.messages import commands
from allotd.state import changes
from allotd.state.books import Books
from allotd.state.hosts import Host
from allotd.state.leases import Leases


class Fleet(Books):
    def __init__(self) -> None:
        super().__init__()
        self.time = 0.0
        self.leases = Leases(self.hosts)

    def set_host(self, change: commands.SetHost) -> None:
        known = self.hosts.by_id.get(change.id)
        if not known or change.machine != known.machine:
            host = known or self.hosts.add(change.id)
            self.hosts.leave(host)
            self.room.register(name for name, amount in change.machine.resources if amount)
            with self.unloaded(host):
                self.hosts.describe(host, change.machine)
            self.hosts.enter(host)
        self.update_host(change.update)
        self.heartbeat(change)

    def update_host(self, change: commands.UpdateHost) -> None:
        host = self.hosts.by_id[change.id]
        before = host.state, host.taints, host.reserved_for
        given = change.state, change.taints, change.reserved_for
        if any(new is not None and new != old for old, new in zip(before, given, strict=True)):
            self.hosts.leave(host)
            host.state = change.state or host.state
            host.taints = host.taints if change.taints is None else change.taints
            host.reserved_for = host.reserved_for if change.reserved_for is None else change.reserved_for
            self.hosts.enter(host)

    def remove_host(self, change: commands.RemoveHost) -> None:
        host = self.hosts.by_id[change.id]
        self.rules.fence_host(host, -1)
        self.hosts.remove(host)

    def heartbeat(self, change: commands.Heartbeat | commands.SetHost) -> None:
        host = self.hosts.by_id[change.id]
        if host.lapsed:
            self._set_lapsed(host, False)
        self.leases.renew(host, self.time)

    def lapse(self, change: changes.Lapse) -> None:
        host = self.hosts.by_id[change.host]
        host.expires = None
        self._set_lapsed(host, True)

    def _set_lapsed(self, host: Host, lapsed: bool) -> None:
        self.hosts.leave(host)
        host.lapsed = lapsed
        self.hosts.enter(host)

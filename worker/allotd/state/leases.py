"""When hosts' leases run out. The lease clock is round time, less the time that the worker missed."""

import heapq

from allotd.state.hosts import Host, HostTable
from allotd.state.work import after


class Leases:
    def __init__(self, hosts: HostTable) -> None:
        self.missed = 0.0
        self._hosts = hosts
        # A renewal leaves its host's entry alone, to be moved when it comes up: heartbeats are many.
        self._heap: list[tuple[float, str]] = []
        self._queued: dict[str, float] = {}

    def renew(self, host: Host, now: float) -> None:
        lease = host.machine.lease
        host.expires = None if lease is None else after(now, lease) - self.missed
        self.watch(host)

    def watch(self, host: Host) -> None:
        if host.expires is not None and host.expires < self._queued.get(host.id, float("inf")):
            self._queued[host.id] = host.expires
            heapq.heappush(self._heap, (host.expires, host.id))

    def first(self) -> tuple[float, Host] | None:
        """The next lease to run out, and when in round time."""
        while self._heap:
            expires, id = self._heap[0]
            host = self._hosts.by_id.get(id)
            if host and host.expires == expires:
                return after(expires, self.missed), host
            heapq.heappop(self._heap)
            if self._queued.get(id) == expires:
                del self._queued[id]
                if host:
                    self.watch(host)
        return None

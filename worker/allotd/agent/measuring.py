"""What an attempt really uses: cpu time and peak memory, from the kernel's own counters."""

import asyncio
import time
from pathlib import Path

from allotd.agent import cgroups, containers
from allotd.agent.records import Container
from allotd.agent.threads import in_thread
from allotd.messages.events import Used

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 1.0
_LONGEST_SEARCH_PAUSE_SECONDS = 30.0


class ContainerMeter:
    """An engine removes a container's control group as it ends, so it is read all along, but for the last second."""

    def __init__(self, container: Container) -> None:
        self.used = Used()
        self._container = container

    async def watch(self) -> None:
        """Until it is cancelled."""
        groups = await self._find_groups()
        began = time.monotonic()
        while groups:
            self._read(groups)
            age = time.monotonic() - began
            await asyncio.sleep(min(max(age / 20, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS))

    async def _find_groups(self) -> dict[str, Path]:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            await asyncio.sleep(pause)
            if running := await in_thread(containers.running_as, self._container):
                id, pid = running
                # Without root, an engine may have to leave it in a group that has other processes too.
                return {name: group for name, group in cgroups.groups_of(pid).items() if id in str(group)}
            pause = min(2 * pause, _LONGEST_SEARCH_PAUSE_SECONDS)

    def _read(self, groups: dict[str, Path]) -> None:
        cpu = cgroups.cpu_seconds(str(groups["cpuacct"])) if "cpuacct" in groups else None
        memory = cgroups.peak_memory(str(groups["memory"])) if "memory" in groups else None
        self.used = greatest(self.used, Used(cpu, memory))


def greatest(one: Used, other: Used) -> Used:
    """Of each figure."""
    cpu = [used.cpu_seconds for used in (one, other) if used.cpu_seconds is not None]
    memory = [used.peak_memory for used in (one, other) if used.peak_memory is not None]
    return Used(max(cpu, default=None), max(memory, default=None))

"""Every host's load as a few columns of bytes. The browser sorts them into racks, so that the worker need not."""

from functools import partial

import numpy as np
from msgspec import Struct

from allotd.analysis.status import resource_order
from allotd.runtime.http import census
from allotd.runtime.http.turns import Turns
from allotd.state.pool import Pool

_OVERCOMMITTED, _HAS_NONE = 101, -1
_USUAL_LABELS = ("rack", "zone")


class Heat(Struct):
    """The columns have an entry for each slot."""

    label: str
    resource: str  # empty: each host's fullest
    labels: list[str]
    resources: list[str]
    domains: list[str]  # the label's values, by code; code 0 is for hosts without it
    codes: bytes  # little-endian int32
    states: bytes  # int8: see `census.States`
    loads: bytes  # int8: percent in use, or one of the two values above


async def heat(turns: Turns, label: str | None, resource: str) -> Heat:
    """With no label, the first usual one that the pool has."""
    states = await census.host_states(turns)
    found = await turns.take(partial(_domains, label, resource, len(states)))
    names = [found.resource] if found.resource else found.resources
    loads = np.full(len(states), _HAS_NONE, np.int8)

    def measure(slots: slice, pool: Pool) -> None:
        for name in names:
            capacity, free = (column[slots] for column in census.columns(pool, name))
            percent = np.ceil((capacity - free) * 100.0 / capacity.clip(1))
            load = np.where(free < 0, _OVERCOMMITTED, np.where(capacity > 0, percent, _HAS_NONE)).astype(np.int8)
            np.maximum(loads[slots][: len(load)], load, out=loads[slots][: len(load)])

    at_once = census.CELLS_AT_A_TURN // max(1, len(names))
    for start in range(0, len(states), at_once):
        await turns.take(partial(measure, slice(start, min(start + at_once, len(states)))))
    found.states, found.loads = states.tobytes(), loads.tobytes()
    return found


def _domains(label: str | None, resource: str, slots: int, pool: Pool) -> Heat:
    hosts = pool.hosts
    labels, resources = sorted(hosts.labels.keys() - {"host"}), sorted(hosts.totals, key=resource_order)
    if label is None:
        label = next((name for name in _USUAL_LABELS if name in labels), "")
    label, resource = label if label in labels else "", resource if resource in resources else ""
    column = hosts.label(label)
    return Heat(
        label, resource, labels, resources, list(column.values), column.codes[:slots].astype("<i4").tobytes(), b"", b""
    )

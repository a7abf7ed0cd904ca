"""Every host's load as a few columns of bytes. The browser sorts them into racks, so that the worker need not."""

import numpy as np
from msgspec import Struct

from allotd.messages.quantities import resource_order
from allotd.messages.tenancy import TENANTS_LABEL
from allotd.runtime.http.summary import STATES, capacity_and_free, host_states
from allotd.runtime.pool_reader import Steps
from allotd.state.pool import Pool

_OVERCOMMITTED, _HAS_NONE = 101, -1
_USUAL_LABELS = ("rack", "zone")
_HOSTS_PER_STEP = 50_000


class HostMap(Struct):
    """The columns have an entry for each slot."""

    label: str
    resource: str  # empty: each host's fullest
    labels: list[str]
    resources: list[str]
    domains: list[str]  # the label's values, by code; code 0 is for hosts without it
    codes: bytes  # little-endian int32
    states: bytes  # int8: see `summary.HostStates`
    loads: bytes  # int8: percent in use, or one of the two values above
    state_names: tuple[str, ...] = STATES


def host_map(label: str | None, resource: str, pool: Pool) -> Steps[HostMap]:
    """With no label, it uses the first usual one that the pool has."""
    states = yield from host_states(pool)
    hosts = pool.hosts
    labels, resources = sorted(hosts.labels.keys() - {"host", TENANTS_LABEL}), sorted(hosts.totals, key=resource_order)
    if label is None:
        label = next((name for name in _USUAL_LABELS if name in labels), "")
    label, resource = label if label in labels else "", resource if resource in resources else ""
    column = hosts.label(label)
    domains, codes = list(column.values), column.codes[: len(states)].astype("<i4").tobytes()
    loads = np.full(len(states), _HAS_NONE, np.int8)
    for name in [resource] if resource else resources:
        for start in range(0, len(states), _HOSTS_PER_STEP):
            yield
            slots = slice(start, min(start + _HOSTS_PER_STEP, len(states)))
            capacity, free = (amounts[slots] for amounts in capacity_and_free(pool, name))
            percent = np.ceil((capacity - free) * 100.0 / capacity.clip(1))
            load = np.where(free < 0, _OVERCOMMITTED, np.where(capacity > 0, percent, _HAS_NONE)).astype(np.int8)
            np.maximum(loads[slots][: len(load)], load, out=loads[slots][: len(load)])
    return HostMap(label, resource, labels, resources, domains, codes, states.tobytes(), loads.tobytes())

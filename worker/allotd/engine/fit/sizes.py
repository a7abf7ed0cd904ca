"""Hosts by what they have when empty. A pool has few sizes of host, so an ask need be judged only once for each."""

from typing import NamedTuple

import numpy as np

from allotd.kernels.rows import Ints
from allotd.state.room import Room


class HostSizes(NamedTuple):
    # As in `Room`, with a row for each size.
    capacity: Ints
    all_devices: Ints
    all_cells: Ints
    of_slot: Ints


def host_sizes(room: Room) -> HostSizes:
    tables = room.capacity, room.all_devices, room.all_cells
    described = np.hstack([table.reshape(len(table), -1) for table in tables])
    as_bytes = described.view(f"V{described[0].nbytes}").ravel()  # which NumPy sorts far quicker than rows
    _, examples, of_slot = np.unique(as_bytes, return_index=True, return_inverse=True)
    return HostSizes(room.capacity[examples], room.all_devices[examples], room.all_cells[examples], of_slot)

"""Proves that every loss of up to k hosts is survived, by counting.

Place the displaced tasks band by band, each on any host that will take it. A task finds none only if every host that
had room for it is lost, shut by a rule, or filled by the tasks before it. So give each task a weight, and each host
its *supply*: the least weight that could fill it. Losing a host takes its supply away and sets the weight of its tasks
moving. If the k hosts with the greatest sum of the two do not use up all of the supply, no k hosts do.

Any weighting gives a proof, so each band takes the best of a few.
"""

from collections.abc import Iterator

import numpy as np

from allotd.analysis.capacity.bands import Band, BandOrder
from allotd.analysis.capacity.census import COUNTLESS, Census, Entries, Floats, copies
from allotd.analysis.capacity.shutting import Shutting, Supply
from allotd.analysis.progress import Progress
from allotd.kernels.rows import CELL_CPU, CELL_MEMORY, CELLS, CPU, DEVICE, GPU, SPLIT, Ints
from allotd.state.labels import Mask
from allotd.state.room import Room

_CELL = slice(CELL_CPU, CELL_MEMORY + 1)


def proven_bound(census: Census, limit: int, progress: Progress) -> int:
    """The largest k up to `limit` that counting proves."""
    limit = min([limit, *(margin.hosts for margin in census.margins)])
    if census.reads_load:
        return 0
    if not (limit and census.running):
        return limit
    order = BandOrder(census)
    entries = Entries([order.triggers[cohort] for cohort in order.cohorts], census.pool.hosts.slots)
    shutting = Shutting(census, order, entries)
    asks = np.array([cohort.ask for cohort in order.cohorts])
    host_set_of = np.array([cohort.host_set for cohort in order.cohorts])
    packed = np.packbits(order.host_sets, axis=1)
    for done, band in enumerate(order.bands):
        progress("proving", done, len(order.bands))
        # Its rivals are its own cohorts, and the earlier ones that could use any of its hosts.
        rivals = (packed & packed[band.host_set]).any(axis=1)[host_set_of]
        rivals[band.end :] = False
        rivals[band.first : band.end] = True

        # By cohort, the best bound so far, while that is below the limit. With no rules, one stands for the band.
        bounds = dict.fromkeys(range(band.first, band.end if band.ruled else band.first + 1), 0)
        for supply in _supplies(census, band, order.host_sets[band.host_set], asks, rivals, entries):
            for index, bound in bounds.items():
                bounds[index] = max(bound, shutting.bound(band, index, supply, limit))
            bounds = {index: bound for index, bound in bounds.items() if bound < limit}
            if not bounds:
                break
        limit = min(bounds.values(), default=limit)
        if not limit:
            break
    return limit


def _supplies(
    census: Census, band: Band, host_set: Mask, asks: Ints, rivals: Mask, entries: Entries
) -> Iterator[Supply]:
    """The band's supply under each weighting. `asks` and `rivals` are by cohort."""
    ask = band.ask
    room = census.room
    kept = census.kept
    columns = (CPU + np.flatnonzero(ask[CPU:])).tolist()
    if ask[SPLIT]:
        columns.append(SPLIT)
    has_room = host_set & (copies(room, ask) > 0)
    if not (columns and has_room.any()):  # nothing can fill a host for a task that asks for nothing
        yield Supply(has_room * 1.0, np.zeros(len(has_room)), 0.0)
        return
    rivals = rivals & asks[:, columns].any(axis=1)
    theirs = asks[rivals]
    # Room that is kept for guarantees may be moved anywhere, in pieces of any size.
    pieces = np.where(np.arange(len(kept)) == GPU, np.gcd(kept, DEVICE), 1) * (kept > 0)
    fillers = np.vstack((theirs, pieces))
    needs = np.array([_need(room, ask, fillers, column)[has_room] for column in columns], np.float64).T

    def weighted(weights: Floats, to_fill: Floats, kept_weight: float = 0.0) -> Supply:
        """`weights` is by cohort. `to_fill` is, by host with room and by column, the weight that fills it."""
        moving = entries.by_host(weights)
        supply = np.zeros(len(has_room))
        supply[has_room] = np.minimum(to_fill.min(axis=1), moving.sum() + kept_weight + 1)
        return Supply(supply, moving, float(weights[band.first : band.end].min()) - kept_weight)

    # A task weighs the greatest share that it takes of any resource: of the free room, or of the mean ask.
    for scale in (needs.mean(axis=0), theirs[:, columns].mean(axis=0)):
        yield weighted((asks[:, columns] / scale).max(axis=1) * rivals, needs / scale, (kept[columns] / scale).sum())
    # Or each weighs one, which is exact when all are alike.
    if not kept[columns].any():
        yield weighted(rivals * 1.0, np.ceil(needs / theirs[:, columns].max(axis=0) * (1 - 1e-12)))


def _need(room: Room, ask: Ints, theirs: Ints, column: int) -> Ints:
    """The least that tasks such as `theirs` must take of one resource before a host that fits the ask does not."""
    if column == SPLIT:  # counted in the parts that tasks put on cells
        free = room.cells.clip(0)
        each = ask[_CELL]
        parts = np.where(each > 0, (free - each) // theirs[:, _CELL].max(axis=0).clip(1) + 1, COUNTLESS).min(axis=2)
        parts *= (np.arange(free.shape[1]) < room.rows[:, CELLS, None]) & (free >= each).all(axis=2)
        # The cells that take most stay open for longest, and the ask needs only so many.
        need: Ints = np.sort(parts, axis=1)[:, : max(parts.shape[1] - ask[SPLIT] + 1, 0)].sum(axis=1).clip(0, COUNTLESS)
        return need
    need = _past(room.rows[:, column] - ask[column], theirs[:, column])
    if column == GPU:
        shares = theirs[theirs[:, GPU] > 0, GPU].clip(0, DEVICE)
        if ask[GPU] < DEVICE:
            on_devices = (_past(room.devices - ask[GPU], shares) * (room.devices >= ask[GPU])).sum(axis=1)
        else:
            on_devices = ((room.devices == DEVICE).sum(axis=1) - ask[GPU] // DEVICE + 1) * shares.min()
        need = np.minimum(need, on_devices)
    return need


def _past(slack: Ints, amounts: Ints) -> Ints:
    """No sum of these amounts lies between the slack and this."""
    unit = int(np.gcd.reduce(amounts))
    return (slack // unit + 1) * unit

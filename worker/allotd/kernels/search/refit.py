"""The two inner loops of `cheapest`: filling hosts, and repairing overflow.

Whether a task fits is decided in integers. Floats only rank choices, by sums and products in a fixed order, which
every machine rounds alike.
"""

import numpy as np
from numpy.typing import NDArray

from allotd.kernels.compiler import inlined, kernel

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

# A step of repair looks at no more tasks, and no more hosts, than this.
WINDOW = 512


@inlined
def _next(state: int) -> int:
    """The minimal standard generator: a state is from 1 to 2**31 - 2."""
    return state * 48271 % 2147483647


@kernel
def fill(
    hosts: Ints, free: Ints, allowed: Flags, demand: Ints, kind: Ints, appeal: Floats, left: Ints, picks: Ints
) -> int:
    """Fill `hosts` in turn, each time with the shape that lines up best with the room.

    `demand`, `kind`, `appeal` and `left` are by shape. Lowers `left`, and returns how many rows of (shape, host) it
    wrote to `picks`.
    """
    dims = free.shape[1]
    room = np.empty(dims, np.int64)
    fitting = np.empty(len(left), np.int64)
    picked = 0
    for host in hosts:
        if picked == len(picks):
            break
        for dim in range(dims):
            room[dim] = free[host, dim]
        count = 0
        for shape in range(len(left)):
            if left[shape] > 0 and allowed[kind[shape], host]:
                fitting[count] = shape
                count += 1
        while count > 0:
            best = -1
            best_score = -1.0
            kept = 0  # the shapes that still fit move to the front
            for index in range(count):
                shape = fitting[index]
                fits = left[shape] > 0
                score = 0.0
                for dim in range(dims):
                    fits &= demand[shape, dim] <= room[dim]
                    score += appeal[shape, dim] * room[dim]
                if fits:
                    fitting[kept] = shape
                    kept += 1
                    if score > best_score:
                        best = shape
                        best_score = score
            count = kept
            if best >= 0:
                for dim in range(dims):
                    room[dim] -= demand[best, dim]
                left[best] -= 1
                picks[picked, 0] = best
                picks[picked, 1] = host
                picked += 1
    return picked


@kernel
def repair(
    place: Ints, room: Ints, allowed: Flags, demand: Ints, kind: Ints, price: Floats, steps: int, random: int
) -> int:
    """Seat the tasks whose `place` is -1, then move and swap tasks until no `room` is below 0.

    An overflow that no move lessens gains weight, until it is worth pushing somewhere else. Each task needs one allowed
    host. Returns the steps left, or -1 if they ran out.
    """
    tasks = len(place)
    hosts, dims = room.shape
    weight = np.empty((hosts, dims), np.float64)
    for host in range(hosts):
        for dim in range(dims):
            weight[host, dim] = price[dim]
    ring = np.empty(hosts + 1, np.int64)  # a queue of the hosts that may overflow
    queued = np.zeros(hosts, np.bool_)
    head = 0
    tail = 0
    movers = np.empty(tasks, np.int64)  # the tasks to try, which are all on `source`
    moving = 0
    unseated = 0
    while steps > 0:
        # Choose what to move: the next task without a host, or else the tasks of the next host that overflows.
        while unseated < tasks and place[unseated] >= 0:
            unseated += 1
        source = -1
        before = 0.0  # its weighted overflow
        if unseated < tasks:
            movers[0] = unseated
            moving = 1
        elif head == tail:
            return steps
        else:
            source = ring[head]
            head = (head + 1) % len(ring)
            queued[source] = False
            for dim in range(dims):
                before += weight[source, dim] * max(0, -room[source, dim])
            if before == 0:
                continue
            moving = 0
            for task in range(tasks):
                movers[moving] = task
                moving += place[task] == source
            steps -= tasks // 2

        # Find the move to a `target`, or the swap with a `partner` there, that lowers the overflow the most.
        best = 0.0 if source >= 0 else np.inf  # a task without a host takes one even if that adds overflow
        mover = -1
        target = -1
        partner = -1
        random = _next(random)
        for turn in range(min(moving, 8)):
            task = movers[(random + turn) % moving]
            relief = 0.0
            if source >= 0:
                relief = before
                for dim in range(dims):
                    relief -= weight[source, dim] * max(0, -room[source, dim] - demand[task, dim])
            host = random % hosts
            for looked in range(hosts):
                host = host + 1 if host + 1 < hosts else 0
                if looked >= WINDOW and (source >= 0 or mover >= 0):
                    break
                steps -= dims + 2
                if host != source and allowed[kind[task], host]:
                    change = -relief
                    for dim in range(dims):
                        spare = room[host, dim]
                        change += weight[host, dim] * (max(0, demand[task, dim] - spare) - max(0, -spare))
                    if change < best:
                        best = change
                        mover = task
                        target = host
                        partner = -1
            other = random % tasks
            swaps_to_try = min(tasks, WINDOW) if relief > 0 else 0
            for _ in range(swaps_to_try):
                other = other + 1 if other + 1 < tasks else 0
                host = place[other]
                change = -before
                for dim in range(dims):
                    change += weight[source, dim] * max(0, demand[other, dim] - demand[task, dim] - room[source, dim])
                steps -= dims + 2
                if change < best and host != source and allowed[kind[task], host] and allowed[kind[other], source]:
                    for dim in range(dims):
                        spare = room[host, dim]
                        gained = demand[task, dim] - demand[other, dim]
                        change += weight[host, dim] * (max(0, gained - spare) - max(0, -spare))
                    steps -= dims + 8
                    if change < best:
                        best = change
                        mover = task
                        target = host
                        partner = other
            if best < 0:
                break

        # Make that move or, if there is none, let the overflow weigh more.
        if mover >= 0:
            place[mover] = target
            if partner >= 0:
                place[partner] = source
            for dim in range(dims):
                amount = demand[mover, dim] - (demand[partner, dim] if partner >= 0 else 0)
                room[target, dim] -= amount
                if source >= 0:
                    room[source, dim] += amount
        else:
            for dim in range(dims):
                if room[source, dim] < 0:
                    weight[source, dim] += price[dim] + weight[source, dim] * 0.125
                    weight[source, dim] = min(weight[source, dim], price[dim] * 1e9)
        for host in (target, source):
            if host >= 0 and not queued[host]:
                ring[tail] = host
                queued[host] = True
                tail = (tail + 1) % len(ring)
        steps -= 32
    return -1

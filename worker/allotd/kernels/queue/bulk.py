"""Places a run of plain tasks: whose turn it is, its ceilings, the best host and the charge, for each in turn.

`nodes` is the tree of turns, root first and in the order of the paths. A node's children that have something
to try are a heap in `heaps`, and a leaf's tasks are a stretch of `listed`, each given as its row in `kinds` and `asks`.
`used`, `limits`, `floors`, `scales` and `asks` have the columns of a host's row, and one more that counts tasks. A node
is under its guarantee while all that it uses is below its `floors`.
"""

import numpy as np
from numpy.typing import NDArray

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.scan import best_host, open_view
from allotd.kernels.fit.tables import Tables
from allotd.kernels.rows import ALL_FENCES, CPU, Ints, charge

Floats = NDArray[np.float64]
Tree = tuple[Ints, Ints, Ints, Ints, Ints, Floats, Floats]  # nodes, heaps, used, limits, floors, scales, shares
Kinds = tuple[Ints, Ints, Ints, Ints]  # kinds, asks, views, biases

# A node. HEAP and NEXT are where it is in `heaps` and `listed`. CONTENT, like its share, is worked out here.
PARENT, TIER, TURN, HEAP, CHILDREN, NEXT, CONTENT = range(7)
VIEW, BIAS, LEAST_BIAS = range(3)  # a kind; the first two are rows of `views` and `biases`
NO_PARENT = -1
SCRATCH = 0  # as a view: the kind has none of its own
STOP, DRAINED, DROPPED = -1, -2, -3  # after a leaf's tasks: it has other work, has none, or was found to have none


@inlined
def _share(used: Ints, scales: Floats, node: int) -> float:
    share = 0.0
    for column in range(CPU, used.shape[1]):
        share = max(share, used[node, column] / scales[node, column])
    return share


@inlined
def _is_content(nodes: Ints, heaps: Ints, used: Ints, floors: Ints, node: int) -> bool:
    under = True
    for column in range(CPU, used.shape[1]):
        under &= used[node, column] < floors[node, column]
    return bool(not under and (not nodes[node, CHILDREN] or nodes[heaps[nodes[node, HEAP]], CONTENT] != 0))


@inlined
def _precedes(nodes: Ints, shares: Floats, one: int, other: int) -> bool:
    if nodes[one, CONTENT] != nodes[other, CONTENT]:
        return bool(nodes[one, CONTENT] < nodes[other, CONTENT])
    if nodes[one, TIER] != nodes[other, TIER]:
        return bool(nodes[one, TIER] < nodes[other, TIER])
    if shares[one] != shares[other]:
        return bool(shares[one] < shares[other])
    return bool(nodes[one, TURN] < nodes[other, TURN] or (nodes[one, TURN] == nodes[other, TURN] and one < other))


@lean_kernel
def _replace_first(nodes: Ints, heaps: Ints, shares: Floats, parent: int, node: int) -> None:
    heap, count, at = heaps[nodes[parent, HEAP] :], nodes[parent, CHILDREN], 0
    while 2 * at + 1 < count:
        child = 2 * at + 1
        if child + 1 < count and _precedes(nodes, shares, heap[child + 1], heap[child]):
            child += 1
        if _precedes(nodes, shares, node, heap[child]):
            break
        heap[at], at = heap[child], child
    heap[at] = node


@inlined
def _drop(nodes: Ints, heaps: Ints, used: Ints, floors: Ints, shares: Floats, leaf: int) -> None:
    node = leaf
    while node:
        parent = nodes[node, PARENT]
        if nodes[node, CHILDREN]:
            nodes[node, CONTENT] = _is_content(nodes, heaps, used, floors, node)
        else:
            nodes[parent, CHILDREN] -= 1
            node = heaps[nodes[parent, HEAP] + nodes[parent, CHILDREN]]
        _replace_first(nodes, heaps, shares, parent, node)
        node = parent


@inlined
def _admits(nodes: Ints, used: Ints, limits: Ints, leaf: int, ask: Ints) -> bool:
    node, over = leaf, False
    while node != NO_PARENT:
        for column in range(CPU, len(ask)):
            over |= (ask[column] > 0) & (used[node, column] + ask[column] > limits[node, column])
        node = nodes[node, PARENT]
    return not over


@lean_kernel
def place_in_turn(
    tables: Tables,
    tree: Tree,
    shapes: Kinds,
    listed: Ints,
    turn: int,
    placed: Ints,
) -> int:
    """Goes on until a task cannot be placed. Returns how many were; `placed` has each one's entry and slot."""
    rows, log = tables.rows, tables.log
    nodes, heaps, used, limits, floors, scales, shares = tree
    kinds, asks, views, biases = shapes
    for node in range(len(nodes) - 1, 0, -1):
        shares[node], nodes[node, CONTENT] = _share(used, scales, node), _is_content(nodes, heaps, used, floors, node)
    count = 0
    while nodes[0, CHILDREN]:
        node = 0
        while nodes[node, CHILDREN]:
            node = heaps[nodes[node, HEAP]]
        kind = listed[nodes[node, NEXT]]
        if kind == DRAINED:
            listed[nodes[node, NEXT]] = DROPPED
            _drop(nodes, heaps, used, floors, shares, node)
            continue
        if kind == STOP or not _admits(nodes, used, limits, node, asks[kind]):
            break
        ask, view = asks[kind], views[kinds[kind, VIEW]]
        if kinds[kind, VIEW] == SCRATCH:
            open_view(view, ask[:-1], ALL_FENCES, kinds[kind, LEAST_BIAS])
        bias = biases[kinds[kind, BIAS]]
        slot = best_host(tables, bias, view)
        if slot < 0:
            break
        charge(rows, log, slot, ask, 1)
        placed[0, count], placed[1, count] = nodes[node, NEXT], slot
        nodes[node, NEXT] += 1
        count += 1
        while node != NO_PARENT:
            for column in range(CPU, len(ask)):
                used[node, column] += ask[column]
            if node:
                shares[node], nodes[node, TURN] = _share(used, scales, node), turn + count
                nodes[node, CONTENT] = _is_content(nodes, heaps, used, floors, node)
                _replace_first(nodes, heaps, shares, nodes[node, PARENT], node)
            node = nodes[node, PARENT]
    return count

"""Which group goes next: level by level down the tree, ranked again after each placement.

Each account keeps a heap of its children that have something to try. `_lead` is the whole order of siblings.
The loops over all groups use unsigned indexes, which Numba need not test for wrapping.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from allotd.kernels.accounts import NO_PARENT, ROOT, AccountTable, fade, is_under_guarantee, remembered
from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.tables import ONE
from allotd.kernels.rows import CPU, PLENTY, Floats, Ints

NOBODY = -1
NOW, HALF_LIFE = range(2)
_TOP = cast(int, np.int64(0))  # a literal argument would compile its callee once more

# How much an account's siblings contest a resource. Its share is of those that are contested most.
_UNWANTED = 0  # they want none
_WANTED = 1  # they want some
_SCARCE = 2  # they and it together want more than is free
_SCARCE_ANYWAY = 3  # they alone do


class TurnTable(NamedTuple):
    """By account, from `listed` on. An account that has nothing to try has a meaningful entry only in `wanted`."""

    clock: Floats  # NOW and HALF_LIFE
    totals: Floats  # of the usable hosts, by column
    columns: Ints  # those that have a total, and last of all how many they are
    counted: Ints  # scratch: how much each counts for a share
    listed: Ints  # the accounts that have something to try, and last of all how many they are
    is_listed: Ints
    heaps: Ints
    heap_start: Ints
    heap_size: Ints
    entitled: Ints  # it, or the subgroup that is next in it, is under its guarantee
    share: Floats
    faded: Floats  # what is left by now of what it remembers
    wanted: Ints  # by all of its waiting work
    shortfall: Ints  # what it wanted beyond all that was free, when the pass began


class Ranks(NamedTuple):
    """The columns that order siblings. Passing the whole tables would take longer than comparing does."""

    entitled: Ints
    tier: Ints
    share: Floats
    turn: Ints


def new_table(accounts: int, columns: int) -> TurnTable:
    return TurnTable(
        clock=np.zeros(2),
        totals=np.zeros(columns),
        columns=np.zeros(columns, np.int64),
        counted=np.zeros(columns, np.int64),
        listed=np.zeros(accounts + 1, np.int64),
        is_listed=np.zeros(accounts + 1, np.int64),
        heaps=np.zeros(accounts + 1, np.int64),
        heap_start=np.zeros(accounts + 1, np.int64),
        heap_size=np.zeros(accounts + 1, np.int64),
        entitled=np.zeros(accounts + 1, np.int64),
        share=np.zeros(accounts),
        faded=np.zeros(accounts),
        wanted=np.zeros((accounts, columns), np.int64),
        shortfall=np.zeros((accounts, columns), np.int64),
    )


@lean_kernel
def want(wanted: Ints, parents: Ints, account: int, asks: Ints, row: int, count: int) -> None:
    """Adds so many of one of the asks to what a leaf and its groups wait for."""
    while account != NO_PARENT:
        for column in range(CPU, asks.shape[1]):
            wanted[account, column] += count * asks[row, column]
        account = parents[account]


@lean_kernel
def want_each(wanted: Ints, parents: Ints, leaves: Ints, asks: Ints, counts: Ints) -> None:
    for row in range(len(leaves)):
        if counts[row]:
            want(wanted, parents, leaves[row], asks, row, counts[row])


@lean_kernel
def want_one_each(wanted: Ints, parents: Ints, leaves: Ints, asks: Ints) -> None:
    for row in range(len(leaves)):
        want(wanted, parents, leaves[row], asks, row, ONE)


@lean_kernel
def copy_lineages(wanted: Ints, copy: Ints, parents: Ints, leaves: Ints) -> None:
    """Copies the rows of these leaves, and of the accounts above them."""
    for account in leaves:
        while account != NO_PARENT:
            for column in range(CPU, wanted.shape[1]):
                copy[account, column] = wanted[account, column]
            account = parents[account]


@inlined
def _contest(turns: TurnTable, parent: Any, account: Any, column: Any) -> int:
    """How much the account's siblings contest one resource."""
    own = turns.wanted[account, column]
    shortfall = turns.shortfall[parent, column]
    if turns.wanted[parent, column] == own:
        return _UNWANTED
    if own < shortfall:
        return _SCARCE_ANYWAY
    return _SCARCE if shortfall > 0 else _WANTED


@inlined
def _list_columns(turns: TurnTable) -> None:
    count = 0
    for column in range(CPU, len(turns.totals)):
        turns.columns[count] = column
        count += turns.totals[column] != 0
    turns.columns[-1] = count


@inlined
def _share(turns: TurnTable, accounts: AccountTable, account: Any, least: int) -> float:
    """Its present and its remembered dominant share, over its weight, of the resources that count `least` or more."""
    present = past = 0.0
    for index in range(turns.columns[-1]):
        column: Any = np.uint64(turns.columns[index])
        if turns.counted[column] >= least:
            whole = turns.totals[column] * accounts.weight[account]
            present = max(present, accounts.used[account, column] / whole)
            past = max(past, remembered(accounts, account, column, turns.faded[account]) / whole)
    return present + past if turns.clock[HALF_LIFE] else present


@inlined
def _share_of_most_contested(turns: TurnTable, accounts: AccountTable, parent: Any, account: Any) -> float:
    keenest = _UNWANTED
    for index in range(turns.columns[-1]):
        column = np.uint64(turns.columns[index])
        turns.counted[column] = _contest(turns, parent, account, column)
        keenest = max(keenest, turns.counted[column])
    return _share(turns, accounts, account, keenest)


@inlined
def _ranks_of(turns: TurnTable, accounts: AccountTable) -> Ranks:
    return Ranks(turns.entitled, accounts.tier, turns.share, accounts.turn)


@inlined
def _last_served(ranks: Ranks, account: int) -> int:
    """Orders accounts by when they were last served. A leaf has its group's turn, and wins a tie."""
    is_leaf = account & 1
    return int(2 * ranks.turn[account & ~1] - is_leaf)


@inlined
def _lead(ranks: Ranks, one: int, other: int) -> int:
    """1 if it ranks before its sibling, -1 if after, and 0 if they are level."""
    if ranks.entitled[one] != ranks.entitled[other]:
        return 1 if ranks.entitled[one] else -1
    if ranks.tier[one] != ranks.tier[other]:
        return 1 if ranks.tier[one] < ranks.tier[other] else -1
    return int(ranks.share[one] < ranks.share[other]) - int(ranks.share[one] > ranks.share[other])


@inlined
def _precedes(ranks: Ranks, one: int, other: int) -> bool:
    lead = _lead(ranks, one, other)
    return lead > 0 or (lead == 0 and _last_served(ranks, one) < _last_served(ranks, other))


@inlined
def _note_share(turns: TurnTable, accounts: AccountTable, account: int) -> None:
    """Works out its share of the resources that are `counted`, unless that has been done."""
    if not turns.is_listed[account]:
        turns.is_listed[account] = 1
        turns.faded[account] = fade(turns.clock[NOW] - accounts.settled_at[account], turns.clock[HALF_LIFE])
        turns.share[account] = _share(turns, accounts, account, 1)


@lean_kernel
def compare(turns: TurnTable, accounts: AccountTable, leaf: int, leads: Ints) -> None:
    """Gives each leaf that lends the lead that `leaf` has over it, where their lineages part. `turns` must be new."""
    _list_columns(turns)
    for account in range(1, len(leads), 2):
        # A row that is not in use has no weight. Use would not show who lends, since a trial may have lifted it all.
        is_lender = accounts.weight[account] > 0 and accounts.lowest_priority[account] != PLENTY
        if account == leaf or not is_lender:
            continue
        one = leaf
        other = account
        while accounts.parent[one] != accounts.parent[other]:
            if accounts.depth[one] >= accounts.depth[other]:
                one = accounts.parent[one]
            else:
                other = accounts.parent[other]
        _note_share(turns, accounts, one)
        _note_share(turns, accounts, other)
        leads[account] = _lead(_ranks_of(turns, accounts), one, other)


@inlined
def _rank(turns: TurnTable, accounts: AccountTable, signed: int) -> None:
    """Works out again what `_lead` reads of an account. `signed` is the account, before it is made unsigned."""
    account: Any = np.uint64(signed)
    parent = np.uint64(accounts.parent[account])
    start = np.uint64(turns.heap_start[account])
    next_is_entitled = turns.heap_size[account] > 0 and turns.entitled[np.uint64(turns.heaps[start])] != 0
    turns.entitled[account] = next_is_entitled or is_under_guarantee(accounts, account)
    if turns.heap_size[parent] > 1:
        turns.share[account] = _share_of_most_contested(turns, accounts, parent, account)


@lean_kernel
def _sink_in_heap(ranks: Ranks, heap: Ints, at: int) -> None:
    account = heap[at]
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        if child + 1 < len(heap) and _precedes(ranks, heap[child + 1], heap[child]):
            child += 1
        if _precedes(ranks, account, heap[child]):
            break
        heap[at] = heap[child]
        at = child
    heap[at] = account


@inlined
def _sink(turns: TurnTable, accounts: AccountTable, parent: int, at: int) -> None:
    """Moves an entry of the parent's heap down to where it belongs."""
    start = turns.heap_start[parent]
    size = turns.heap_size[parent]
    if size > 1:
        _sink_in_heap(_ranks_of(turns, accounts), turns.heaps[start : start + size], at)


@inlined
def first_leaf(turns: TurnTable) -> int:
    account = ROOT
    while turns.heap_size[account]:
        account = turns.heaps[turns.heap_start[account]]
    return NOBODY if account == ROOT else account


@inlined
def _list_lineages(turns: TurnTable, accounts: AccountTable, leaves: Ints) -> int:
    """Lists the leaves and all above them, each after its parent, and counts their children. Returns how many."""
    listed = turns.listed
    for index in range(listed[-1]):
        account: Any = np.uint64(listed[index])
        turns.is_listed[account] = turns.heap_size[account] = 0
    listed[0] = ROOT
    turns.is_listed[ROOT] = 1
    count = 1
    for index in range(len(leaves)):
        # Go up to the first account that is listed already. Then go up again, and list the others from the back.
        account = np.uint64(leaves[index])
        top = account
        while not turns.is_listed[top]:
            turns.is_listed[top] = 1
            top = np.uint64(accounts.parent[top])
            turns.heap_size[top] += 1
            count += 1
        at = count
        while account != top:
            at -= 1
            listed[np.uint64(at)] = account
            account = np.uint64(accounts.parent[account])
    listed[-1] = count
    return count


@lean_kernel
def line_up(turns: TurnTable, accounts: AccountTable, leaves: Ints) -> int:
    """Builds the heaps anew for these leaves, which may repeat. Returns the first leaf."""
    _list_columns(turns)
    count = _list_lineages(turns, accounts, leaves)

    # Each `heap_start` begins at the end of its heap, and comes down as the children are entered.
    end = 0
    for index in range(count):
        account: Any = np.uint64(turns.listed[index])
        end += turns.heap_size[account]
        turns.heap_start[account] = end
        if turns.heap_size[account] > 1:
            for column in range(CPU, len(turns.totals)):
                free = max(int(turns.totals[column]) - accounts.used[ROOT, column], 0)
                turns.shortfall[account, column] = turns.wanted[account, column] - free

    settled_at = np.nan  # many accounts were settled together, and so have faded alike
    faded = 0.0
    for index in range(count - 1, -1, -1):  # children first, so that each heap is full when its turn comes
        signed = turns.listed[np.uint64(index)]
        account = np.uint64(signed)
        for at in range(turns.heap_size[account] // 2 - 1, -1, -1):
            _sink(turns, accounts, signed, at)
        if signed == ROOT:
            break
        parent = np.uint64(accounts.parent[account])
        turns.heap_start[parent] -= 1
        turns.heaps[np.uint64(turns.heap_start[parent])] = signed
        if turns.heap_size[parent] > 1:
            if accounts.settled_at[account] != settled_at:
                settled_at = accounts.settled_at[account]
                faded = fade(turns.clock[NOW] - settled_at, turns.clock[HALF_LIFE])
            turns.faded[account] = faded
        if signed & 1 and turns.heap_size[parent] == 1:  # a leaf with no rival
            turns.entitled[account] = 0
        else:
            _rank(turns, accounts, signed)
    return first_leaf(turns)


@lean_kernel
def serve(turns: TurnTable, accounts: AccountTable, account: int, ask: Ints, count: int, turn: int) -> int:
    """Ranks the first leaf again, now that so many of an ask have been placed for it. Returns the new first."""
    node = account
    while node != NO_PARENT:
        for column in range(CPU, len(ask)):
            turns.wanted[node, column] -= count * ask[column]
        node = accounts.parent[node]
    while account != ROOT:
        parent = accounts.parent[account]
        accounts.turn[account] = turn
        _rank(turns, accounts, account)
        _sink(turns, accounts, parent, _TOP)
        account = parent
    return first_leaf(turns)


@lean_kernel
def drop(turns: TurnTable, accounts: AccountTable, account: int) -> int:
    """Takes out the first leaf, which has nothing more to try. Returns the new first."""
    while account != ROOT:
        parent = accounts.parent[account]
        if turns.heap_size[account]:
            _rank(turns, accounts, account)
        else:
            turns.heap_size[parent] -= 1
            turns.heaps[turns.heap_start[parent]] = turns.heaps[turns.heap_start[parent] + turns.heap_size[parent]]
        _sink(turns, accounts, parent, _TOP)
        account = parent
    return first_leaf(turns)

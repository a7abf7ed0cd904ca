"""A bounded table of views, and the choice of one for each query.

A view is what one query remembers of the recency list: a floor on the keys in each block, and in each section of
blocks. Its floors hold too for any narrower query, which fits no more hosts and has no lower key on any. So a query
is rounded down, and many share a view whatever their sizes, rules, labels and ports.

A view that is too wide has low floors, and lets a query scan many blocks in vain. A narrower one must be kept up with
the hosts that change. So queries begin with a COARSE view, and earn a FINE and then an EXACT one when that would have
saved more than it costs to make.
"""

from typing import NamedTuple

import numpy as np

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.recency import BLOCK, NEVER
from allotd.kernels.rows import COUNT, CPU, GPU, MEMORY, PORTS, Ints

SECTION = 32  # blocks
COARSE, FINE, EXACT = range(3)
NO_VIEW = -1

# A view's row opens with how much of the recency list it has seen. Then comes its query, which ends with an ask.
SEEN_LENGTH, SEEN_COMPACTIONS, SEEN_FULL_COMPACTIONS, FILTER, FENCES, SKEW, ASK = range(7)
# The last row is not a view, but the query that is being looked for.
_WANTED = -1

_MOST_VIEWS = 1_024
_WAYS = 8  # the rows that one hash may have
_HASH, _LAST_USED = range(2)  # the rows of the directory
_MOST_CANDIDATES = 4_096
_CANDIDATE, _SAVED, _LAST_ASKED = range(3)  # the columns of the savings
_USUAL_BLOCKS = 4  # what a query scans even with an exact view
_LEAST_SAVING = 500  # blocks
_CPU_UNIT = 125  # so that the usual requests, from an eighth of a cpu up, are powers of two


class ViewTable(NamedTuple):
    rows: Ints  # by view
    directory: Ints  # the hash of each view's query, and when it was last used
    savings: Ints  # by hash, the scans of blocks that a query would have been spared if it had a view


class View(NamedTuple):
    """The parts of one row. A floor that has a best entry beside it is that entry's key."""

    header: Ints
    ask: Ints
    block_floors: Ints
    block_bests: Ints
    section_floors: Ints
    section_bests: Ints


def new_view_table(recency: Ints, ask_length: int) -> ViewTable:
    """Only the rows that come to be used take memory."""
    blocks = recency.shape[1] // BLOCK
    row_length = ASK + ask_length + 2 * (blocks + blocks // SECTION + 1)
    return ViewTable(
        np.empty((_MOST_VIEWS + 1, row_length), np.int64),
        np.zeros((2, _MOST_VIEWS), np.int64),
        np.zeros((_MOST_CANDIDATES, 3), np.int64),
    )


@inlined
def view_at(views: ViewTable, number: int, recency: Ints, ask_length: int) -> View:
    row = views.rows[number]
    blocks = recency.shape[1] // BLOCK
    by_block = row[ASK + ask_length :]
    by_section = by_block[2 * blocks :]
    sections = len(by_section) // 2
    return View(row, row[ASK : ASK + ask_length], by_block, by_block[blocks:], by_section, by_section[sections:])


@lean_kernel
def _leading_bits(amount: int, bits: int) -> int:
    """The amount, with all but so many of its highest bits cleared."""
    length = (np.float64(amount).view(np.int64) >> 52) - 1022
    cleared = max(length - bits, 0)
    return int(amount >> cleared << cleared)


@inlined
def _write_rounded(wanted: Ints, ask: Ints, skew: int, precision: int) -> None:
    """Writes an ask and a skew that give no host a higher key.

    A smaller ask may well have a larger skew, so the skew is rounded by itself, towards zero. Nor does a smaller share
    of a GPU always waste less, so that is kept. NUMA cells only ever add to a key, and are left out.
    """
    bits = 1 if precision == COARSE else 3
    for column in range(len(ask)):
        wanted[ASK + column] = 0
    wanted[ASK + CPU] = _leading_bits(ask[CPU] // _CPU_UNIT, bits) * _CPU_UNIT
    wanted[ASK + MEMORY] = _leading_bits(ask[MEMORY], bits)
    wanted[ASK + GPU] = ask[GPU]
    wanted[SKEW] = np.sign(skew) * _leading_bits(abs(skew), bits)
    if precision == FINE:
        for column in range(PORTS, len(ask)):
            wanted[ASK + column] = min(ask[column], 1)


@inlined
def _write_exact(wanted: Ints, ask: Ints, skew: int) -> None:
    for column in range(len(ask)):
        wanted[ASK + column] = ask[column]
    wanted[ASK + COUNT] = 0
    wanted[SKEW] = skew


@inlined
def _hash(wanted: Ints, end: int) -> int:
    """It is above zero, which marks a row that is unused."""
    mixed = wanted[FILTER]
    for column in range(FILTER + 1, end):
        mixed = (mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D + wanted[column]
    mixed = (mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D
    return int(mixed >> 16 & (1 << 47) - 1) + 1


@inlined
def _first_way(views: ViewTable, hash: int) -> int:
    return hash * _WAYS & views.directory.shape[1] - 1


@inlined
def _look_up(views: ViewTable, hash: int, end: int) -> int:
    """The view of the wanted query, or NO_VIEW."""
    first = _first_way(views, hash)
    for number in range(first, first + _WAYS):
        if views.directory[_HASH, number] == hash:
            is_same = True
            for column in range(FILTER, end):
                is_same &= views.rows[number, column] == views.rows[_WANTED, column]
            if is_same:
                return number
    return NO_VIEW


@inlined
def _make(views: ViewTable, hash: int, end: int) -> int:
    """Gives the wanted query a view that has seen nothing, in place of the one that has been idle for longest."""
    first = _first_way(views, hash)
    oldest = first
    for number in range(first, first + _WAYS):
        if views.directory[_LAST_USED, number] < views.directory[_LAST_USED, oldest]:
            oldest = number
    for column in range(FILTER, end):
        views.rows[oldest, column] = views.rows[_WANTED, column]
    views.rows[oldest, SEEN_FULL_COMPACTIONS] = NEVER
    views.directory[_HASH, oldest] = hash
    return oldest


@lean_kernel
def choose_view(
    views: ViewTable, ask: Ints, skew: int, filter: int, wider_filter: int, fences: int, now: int
) -> tuple[int, int]:
    """The narrowest view that a query has earned; and the hash of the next narrower one, or 0 if it is exact.

    `now` is the length of the log.
    """
    wanted = views.rows[_WANTED]
    end = ASK + len(ask)
    narrower = 0
    number = NO_VIEW
    for precision in range(EXACT, COARSE - 1, -1):
        wanted[FILTER] = wider_filter if precision == COARSE else filter
        wanted[FENCES] = fences
        if precision == EXACT:
            _write_exact(wanted, ask, skew)
        else:
            _write_rounded(wanted, ask, skew, precision)
        hash = _hash(wanted, end)
        number = _look_up(views, hash, end)
        if number != NO_VIEW:
            break
        savings = views.savings[hash & len(views.savings) - 1]
        is_earned = savings[_CANDIDATE] == hash and savings[_SAVED] > _LEAST_SAVING
        if is_earned:
            savings[_SAVED] = 0
        if is_earned or precision == COARSE:
            number = _make(views, hash, end)
            break
        narrower = hash
    views.directory[_LAST_USED, number] = now
    return number, narrower


@inlined
def note_scans(views: ViewTable, narrower: int, blocks_scanned: int, now: int) -> None:
    """Credits a view that does not exist with the scans that it would have saved, less the cost of keeping it up."""
    savings = views.savings[narrower & len(views.savings) - 1]
    if savings[_CANDIDATE] == narrower:
        upkeep = (now - savings[_LAST_ASKED]) // BLOCK
        savings[_SAVED] = max(savings[_SAVED] + blocks_scanned - _USUAL_BLOCKS - upkeep, 0)
    else:
        savings[_CANDIDATE] = narrower
        savings[_SAVED] = 0
    savings[_LAST_ASKED] = now

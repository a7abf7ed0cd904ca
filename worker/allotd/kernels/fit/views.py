"""A bounded table of views, and the choice of one for each query.

A view is what one query remembers of the recency list: a floor on the keys in each block, and in each section of
blocks. Its floors hold too for any narrower query, which fits no more hosts and has no lower key on any. So a query
is rounded down, and many share a view whatever their sizes, rules, labels and ports.

A view that is too wide has low floors, and lets a query scan many blocks in vain. But each view must be kept up with
the hosts that change. So a query begins at the coarsest level of rounding, and earns a view at the next level when
that would have saved more than it costs. At the last level nothing is rounded.
"""

from typing import NamedTuple

import numpy as np

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.fit.recency import BLOCK, NEVER
from allotd.kernels.rows import COUNT, CPU, DISK, GPU, MEMORY, NAMED, Ints

SECTION = 32  # blocks
NO_HASH = 0

# A view's row opens with how much of the recency list it has seen. Then comes its query, which ends with an ask.
SEEN_EDITION, SEEN_LENGTH, FILTER, FENCES, SKEW, ASK = range(6)
_WANTED = 0  # this row is not a view, but the query that is being looked for

# By level of rounding, how many of their highest bits amounts keep.
_CPU_BITS = 1, 2, 2
_MEMORY_BITS = 1, 2, 2
_MEMORY_BITS_WITH_GPUS = 0, 1, 2  # such views cost more to keep up, so there are fewer
_SKEW_BITS = 0, 1, 1
_OTHER_BITS = 0, 0, 1
_EXACT = len(_CPU_BITS)
_CPU_UNIT = 125  # so that the usual requests, from an eighth of a cpu up, are powers of two

_MOST_VIEWS = 1_024
_PLACES_PER_HASH = 8  # in the directory
_NO_PLACE = -1
_HASH, _ROW, _LAST_USED = range(3)  # the rows of the directory

_MOST_CANDIDATES = 4_096
_CANDIDATE, SAVED, _LAST_ASKED = range(3)  # the columns of the savings
_USUAL_BLOCKS = 8  # what a query may scan even with an exact view
_CHANGES_PER_SCAN = 8  # a view must take in each change, and scan again where it took away a block's best entry
LEAST_SAVING = 1_000  # scans


class ViewTable(NamedTuple):
    rows: Ints  # one for each view
    directory: Ints  # by place: the hash of a view's query, its row, and when it was last used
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
        np.zeros((3, _MOST_VIEWS), np.int64),
        np.zeros((_MOST_CANDIDATES, 3), np.int64),
    )


@inlined
def view_at(views: ViewTable, row_number: int, recency: Ints, ask_length: int) -> View:
    row = views.rows[row_number]
    blocks = recency.shape[1] // BLOCK
    by_block = row[ASK + ask_length :]
    by_section = by_block[2 * blocks :]
    sections = len(by_section) // 2
    return View(row, row[ASK : ASK + ask_length], by_block, by_block[blocks:], by_section, by_section[sections:])


@lean_kernel
def _leading_bits(amount: int, bits: int) -> int:
    """The amount, with all but so many of its highest bits cleared."""
    length = int(np.float64(amount).view(np.int64) >> 52) - 1022  # in bits, from a float's exponent
    cleared = max(length - bits, 0)
    return int(amount >> cleared << cleared)


@inlined
def _write_rounded(wanted: Ints, ask: Ints, skew: int, level: int) -> None:
    """Writes an ask and a skew that give no host a higher key.

    A smaller ask may well have a larger skew, so the skew is rounded by itself, towards zero. Nor does a smaller share
    of a GPU always waste less, so that is kept. NUMA cells only ever add to a key, and are left out.
    """
    for column in range(CPU):
        wanted[ASK + column] = 0
    memory_bits = _MEMORY_BITS_WITH_GPUS[level] if ask[GPU] else _MEMORY_BITS[level]
    wanted[ASK + CPU] = _leading_bits(ask[CPU] // _CPU_UNIT, _CPU_BITS[level]) * _CPU_UNIT
    wanted[ASK + MEMORY] = _leading_bits(ask[MEMORY], memory_bits)
    wanted[ASK + GPU] = ask[GPU]
    for column in range(DISK, len(ask)):
        rounded = _leading_bits(ask[column], _OTHER_BITS[level])
        needs_named_resource = column >= NAMED and ask[column] > 0  # which most hosts may lack altogether
        wanted[ASK + column] = max(rounded, 1) if needs_named_resource else rounded
    wanted[SKEW] = np.sign(skew) * _leading_bits(abs(skew), _SKEW_BITS[level])


@inlined
def _write_exact(wanted: Ints, ask: Ints, skew: int) -> None:
    for column in range(len(ask)):
        wanted[ASK + column] = ask[column]
    wanted[ASK + COUNT] = 0
    wanted[SKEW] = skew


@inlined
def _hash(wanted: Ints, end: int) -> int:
    """It is never NO_HASH."""
    mixed = wanted[FILTER]
    for column in range(FILTER + 1, end):
        mixed = (mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D + wanted[column]
    mixed = (mixed ^ mixed >> 29) * 0x2545F4914F6CDD1D
    return int((mixed >> 16) & ((1 << 47) - 1)) + 1


@inlined
def _first_place(views: ViewTable, hash: int) -> int:
    return int((hash * _PLACES_PER_HASH) & (views.directory.shape[1] - 1))


@inlined
def _look_up(views: ViewTable, hash: int, end: int) -> int:
    """The place of the wanted query's view, or _NO_PLACE."""
    first = _first_place(views, hash)
    for place in range(first, first + _PLACES_PER_HASH):
        if views.directory[_HASH, place] == hash:
            row = views.directory[_ROW, place]
            is_same = True
            for column in range(FILTER, end):
                is_same &= views.rows[row, column] == views.rows[_WANTED, column]
            if is_same:
                return place
    return _NO_PLACE


@inlined
def _make(views: ViewTable, hash: int, end: int) -> int:
    """Gives the wanted query a view that has seen nothing, in the place that has been idle for longest."""
    directory = views.directory
    first = _first_place(views, hash)
    place = first
    for other in range(first, first + _PLACES_PER_HASH):
        if directory[_LAST_USED, other] < directory[_LAST_USED, place]:
            place = other
    if directory[_HASH, place] == NO_HASH:  # rows are given out in order, so that few pages are touched
        last_row = _WANTED
        for other in range(directory.shape[1]):
            last_row = max(last_row, directory[_ROW, other])
        directory[_ROW, place] = last_row + 1
    directory[_HASH, place] = hash
    row = directory[_ROW, place]
    for column in range(FILTER, end):
        views.rows[row, column] = views.rows[_WANTED, column]
    views.rows[row, SEEN_EDITION] = NEVER
    return place


@lean_kernel
def choose_view(
    views: ViewTable, ask: Ints, skew: int, filter: int, wider_filter: int, fences: int, now: int
) -> tuple[int, int]:
    """The row of the narrowest view that a query has earned; and the hash of the next, or NO_HASH if this is exact.

    `now` is the length of the log.
    """
    wanted = views.rows[_WANTED]
    wanted[FENCES] = fences
    end = ASK + len(ask)
    row = _WANTED
    for level in range(_EXACT + 1):
        wanted[FILTER] = wider_filter if level == 0 else filter
        if level == _EXACT:
            _write_exact(wanted, ask, skew)
        else:
            _write_rounded(wanted, ask, skew, level)
        hash = _hash(wanted, end)
        place = _look_up(views, hash, end)
        if place == _NO_PLACE:
            if level > 0:
                savings = views.savings[hash & (len(views.savings) - 1)]
                is_earned = savings[_CANDIDATE] == hash and savings[SAVED] > LEAST_SAVING
                if not is_earned:
                    return row, hash
                savings[SAVED] = 0
            place = _make(views, hash, end)
        views.directory[_LAST_USED, place] = now
        row = views.directory[_ROW, place]
    return row, NO_HASH


@inlined
def note_scans(views: ViewTable, narrower: int, blocks_scanned: int, now: int) -> None:
    """Credits a view that does not exist with the scans that it would have saved, less the cost of keeping it up."""
    savings = views.savings[narrower & (len(views.savings) - 1)]
    if savings[_CANDIDATE] == narrower:
        upkeep = (now - savings[_LAST_ASKED]) // _CHANGES_PER_SCAN
        savings[SAVED] = max(savings[SAVED] + blocks_scanned - _USUAL_BLOCKS - upkeep, 0)
    else:
        savings[_CANDIDATE] = narrower
        savings[SAVED] = 0
    savings[_LAST_ASKED] = now

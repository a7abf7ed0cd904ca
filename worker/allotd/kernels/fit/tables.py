"""The arrays that a scan reads. kernels/rows.py describes the first five."""

from typing import NamedTuple, cast

import numpy as np

from allotd.kernels.rows import Ints

ZERO, ONE = cast(list[int], [np.int64(0), np.int64(1)])  # a literal argument would compile its callee once more


class Tables(NamedTuple):
    rows: Ints
    capacity: Ints
    devices: Ints
    cells: Ints
    log: Ints
    scoring: Ints  # a strategy's weights and curves
    scarcity: Ints  # by slot, what it costs to take a thousandth of a GPU there
    standing: Ints  # by slot, the part of the score that no request changes
    recency: Ints

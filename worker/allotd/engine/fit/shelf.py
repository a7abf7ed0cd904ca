"""Arrays of one length, kept as the rows of one matrix so that a kernel can pick among them."""

import numpy as np

from allotd.kernels.rows import Ints

OFF_THE_SHELF = -1
_MOST_ROWS = 16_384


class Shelf:
    """The matrix is made at its full size, since only the pages that are written take memory."""

    def __init__(self, most_bytes: int) -> None:
        self.matrix: Ints = np.empty((0, 0), np.int64)
        self.nbytes = 0
        self._most_bytes, self._used = most_bytes, 0

    def keep(self, array: Ints) -> tuple[int, Ints]:
        """Its row, and the copy there. Once the shelf is full, an array stays where it is."""
        if not self.nbytes:
            self.matrix = np.empty((min(self._most_bytes // array.nbytes, _MOST_ROWS), len(array)), np.int64)
        self.nbytes += array.nbytes
        if (row := self._used) == len(self.matrix):
            return OFF_THE_SHELF, array
        self.matrix[row], self._used = array, row + 1
        return row, self.matrix[row]

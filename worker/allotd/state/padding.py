"""Larger copies of arrays. Zeros take no memory until they are written, and many arrays never get anything else."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

_CACHE_LINE_BYTES = 64


def padded(arrays: Sequence[NDArray[Any]], axis: int, length: int) -> list[NDArray[Any]]:
    """As `np.pad`, which writes every zero.

    They share one block. The allocator would make smaller ones from memory that it has used, and so must clear.
    """
    shapes = [(*array.shape[:axis], length, *array.shape[axis + 1 :]) for array in arrays]
    sizes = [prod(shape) * array.itemsize for array, shape in zip(arrays, shapes, strict=True)]
    *starts, end = accumulate([size + -size % _CACHE_LINE_BYTES for size in sizes], initial=0)
    block = np.zeros(end, np.uint8)

    copies = []
    for array, shape, start in zip(arrays, shapes, starts, strict=True):
        larger: NDArray[Any] = np.ndarray(shape, array.dtype, block, start)
        if array.any():
            larger[tuple(map(slice, array.shape))] = array
        copies.append(larger)
    return copies

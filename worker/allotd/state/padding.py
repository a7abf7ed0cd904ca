"""Larger copies of arrays. Zeros take no memory until they are written, and many arrays never get anything else."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def padded(array: NDArray[Any], axis: int, length: int) -> NDArray[Any]:
    """As `np.pad`, which writes every zero."""
    shape = list(array.shape)
    shape[axis] = length
    larger = np.zeros(shape, array.dtype)
    if array.any():
        larger[tuple(map(slice, array.shape))] = array
    return larger

"""The questions that can be put to a pool, and their answers. These are only types, and load no NumPy or Numba."""

"""Adding a duration to a time, in the same way in Python and in kernels."""

from allotd.kernels.compiler import also_in_kernels


@also_in_kernels
def after(start: float, seconds: float) -> float:
    """A later time, to the microsecond, so that 0.1 + 0.2 falls due at 0.3."""
    if not seconds:
        return start
    return max(start, round((start + seconds) * 1e6) / 1e6)

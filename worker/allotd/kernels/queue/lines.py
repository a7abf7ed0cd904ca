"""The table of lines. A line is waiting work that is all alike, so that trying its first work answers for the rest."""

from typing import NamedTuple

from allotd.kernels.compiler import also_in_kernels
from allotd.kernels.rows import Floats, Ints

NO_LINE = -1

# What a line waits for.
(
    VACANT,  # nothing: the row is not in use
    AWAKE,  # its turn
    NEW_QUOTA,  # or to be woken outright
    NEW_HOST,
    HEADROOM,  # its group to use less
    ROOM,  # on a host
    PAUSE,  # after a search that ran out of steps
    OBSTACLE,  # to go, which keeps it out of room that is there: a rule, a ceiling on a label, or a reservation
) = range(8)

# How urgent a line is. Each goes before all that is less urgent.
USUAL, HOLDER, DISPLACED, MOVING = range(4)


class LineTable(NamedTuple):
    """A row for each line, which describes its first work."""

    waits_for: Ints
    tried: Ints  # when, on the backlog's clock
    large_host: Ints  # the slot of a host that is large enough for it, and whose loss could change its reason
    in_pass: Ints  # whether it has been open since the pass began
    length: Ints
    head: Ints  # the task row that stands for its first work
    account: Ints
    priority: Ints
    arrival: Ints
    urgency: Ints
    since: Floats  # from when its wait counts
    limit: Floats  # on the time that it runs; infinite if it has none
    barred_until: Floats  # from a hold
    total: Ints  # what it asks in all
    least: Ints  # the smallest amounts that any one of its tasks asks


# Kernels follow waiting work through a matrix of links, by task row. The first task of a gang stands for its job.
BEHIND = 0  # the work that is next in its line
ARRIVAL = 1  # the work's own, which for a job is not its task's
NEXT_IN_GANG = 2
LINKS = 3

BUCKETS = 1 << 16


@also_in_kernels
def bucket_of(account: int, shape: int) -> int:
    """Lines are counted by bucket. Where the count is 0, a task surely has no line to join."""
    return (account * 40_503 + shape) % BUCKETS

"""Finds an event in the events topic by its `seq`. Markers and aborted rounds take offsets too, so that is a search."""

from allotd.messages.events import seq_of
from allotd.runtime.log import EVENTS, Log

_STRIDE = 2_000  # offsets that are quicker to read through than to search
_PATIENCE_SECONDS = 20


async def offset_before(log: Log, seq: int) -> int:
    """That of this event or of one a little before it; or the topic's start, if it has none so early."""
    low = (await log.spans(["events"]))[EVENTS].start
    high = (await log.ends(["events"]))[EVENTS]
    while seq > 0 and high - low > _STRIDE:
        middle = (low + high) // 2
        if 0 < await _first_seq(log, middle) <= seq:
            low = middle
        else:
            high = middle
    return low


async def _first_seq(log: Log, offset: int) -> int:
    """0 if one read from there brings no worker's event."""
    reader = await log.reader("events", {0: offset})
    try:
        stretches = await reader.read(_PATIENCE_SECONDS)
    finally:
        await reader.close()
    return next((seq_of(value or b"") for stretch in stretches for value in stretch.values), 0)

"""Keeping Python's cycle collector from stalling a process that holds millions of objects."""

import asyncio
import gc
import time

_YOUNG_OBJECTS = 50_000
_NEVER = 2**31 - 1
_FULL_SECONDS = 600
_FULL_SHARE = 0.001  # of the worker's time, at the most


def collect_seldom() -> None:
    """For a command that loads a pool: its objects live long, so looking through them for cycles is mostly wasted."""
    gc.set_threshold(200_000)


def tame() -> None:
    """For a worker, once the libraries are loaded and before the pool is: what exists now is never looked at again."""
    gc.collect()
    gc.freeze()
    # Young collections look only at new objects. Full ones would come ever anew as the pool grows.
    gc.set_threshold(_YOUNG_OBJECTS, 2, _NEVER)


async def sweep_now_and_then() -> None:
    """Free the few cycles that lived long enough to grow old."""
    took = 0.0
    while True:
        await asyncio.sleep(max(_FULL_SECONDS, took / _FULL_SHARE))
        started = time.perf_counter()
        gc.collect()
        took = time.perf_counter() - started

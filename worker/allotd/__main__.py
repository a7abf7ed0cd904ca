"""Where the `allotd` process begins. Most commands spend most of their time starting and ending Python."""

import atexit
import gc
import os
import sys

from allotd.deferring import defer_package

_YOUNG_OBJECTS = 100_000  # more than a command's imports make, none of which are garbage


def run() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    defer_package("aiokafka")  # its `__init__` loads its own consumer and producer, which allotd does not use
    status: object = None
    atexit.register(lambda: _leave(status))  # the first to be registered is the last to run

    from allotd.cli.main import main

    try:
        main(prog_name="allotd")
    except SystemExit as ending:
        status = ending.code
        raise


def _leave(status: object) -> None:
    """Python would now free every object, and look through them all for cycles."""
    may_have_plugins = "allotd.engine.plugins" in sys.modules  # whose open files are flushed only as they are freed
    if may_have_plugins or not isinstance(status, int):
        gc.freeze()
        return
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(status)


if __name__ == "__main__":
    run()

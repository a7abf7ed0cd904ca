"""Where the `allotd` process begins. Most commands spend most of their time starting and ending Python."""

import atexit
import gc

_YOUNG_OBJECTS = 100_000  # more than a command's imports make, none of which are garbage


def run() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # or Python looks through every object for cycles as it exits

    from allotd.cli.main import main

    main(prog_name="allotd")


if __name__ == "__main__":
    run()

"""Prints the events of some seeded traffic. With `interpreted`, no kernel is compiled or loaded."""

import contextlib
import sys
import threading

import msgspec

from allotd.engine.engine import Engine
from allotd.kernels.interpreting import compiling_here
from allotd.state.pool import Pool
from tests.engine import kit
from tests.engine.traffic import EVERYTHING, Traffic
from tests.seeds import seeds


@contextlib.contextmanager
def interpreting():
    """As while another thread compiles."""
    with contextlib.ExitStack() as stack:
        other = threading.Thread(target=stack.enter_context, args=[compiling_here(sys.exit)])
        other.start()
        other.join()
        yield


def main(mode):
    with interpreting() if mode == "interpreted" else contextlib.nullcontext():
        for seed in seeds(12):
            traffic = Traffic(seed, EVERYTHING, hosts=(6, 20)[seed % 2])
            engine, messages = Engine(Pool()), traffic.opening()
            for _ in range(25):
                print(seed, msgspec.json.encode(engine.run_round([kit.batch(messages)], traffic.now).events))
                messages = traffic.next_round(engine.pool)


if __name__ == "__main__":
    main(*sys.argv[1:])

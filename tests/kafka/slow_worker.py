"""`allotd run` on a machine so slow that the round which reads the task `slow` takes seconds."""

import contextlib
import ctypes
import sys
import time

from allotd.broker.processes import ChildProcess
from tests.broker.processes import eventually


@contextlib.contextmanager
def start_slow_workers(pool, logs, *, count, seconds, holds_the_lock):
    """A leader and its standbys. With `holds_the_lock`, no other thread runs during the slow round."""
    with contextlib.ExitStack() as stack:
        workers = []
        for number in range(count):
            command = [sys.executable, "-m", __name__, str(seconds), str(int(holds_the_lock))]
            worker = ChildProcess([*command, *pool.flags, "--http=off", "--takeover=2s"], logs / f"slow-{number}.log")
            stack.callback(worker.kill)
            role = '"standing by"' if workers else '"leading"'
            assert eventually(lambda worker=worker, role=role: role in worker.output(), 300), worker.output()
            workers.append(worker)
        yield workers


def main(seconds, holds_the_lock, *arguments):
    from allotd.cli.main import main as allotd
    from allotd.engine.engine import Engine

    run_round = Engine.run_round

    def slowly(self, batches, *rest, **options):
        if any(getattr(command, "id", None) == "slow" for batch in batches for command in batch.commands):
            until = time.monotonic() + int(seconds)
            if int(holds_the_lock):
                ctypes.PyDLL(None).sleep(int(seconds))
            while time.monotonic() < until:
                pass
        return run_round(self, batches, *rest, **options)

    Engine.run_round = slowly
    allotd(["run", *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])

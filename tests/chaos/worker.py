"""`allotd`, with snapshots so frequent that faults meet them. With UNFENCED set, it is also broken on purpose.

SIGUSR1 puts its clock an hour ahead, or right again. SIGUSR2 puts it an hour behind, or right again.
"""

import functools
import os
import signal
import time

from allotd.cli.main import main
from allotd.cli.serve import run
from allotd.connection import Connection


def make_clock_jumpy():
    true_time, error = time.time, 0

    def jump(number, _):
        nonlocal error
        error = 0 if error else 3600 if number == signal.SIGUSR1 else -3600

    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, jump)
    time.time = lambda: true_time() + error


if __name__ == "__main__":
    make_clock_jumpy()
    run.Settings = functools.partial(run.Settings, snapshot_bytes=300_000, clock=time.time)
    if os.environ.get("UNFENCED"):
        # With a transactional id for each process, none fences another.
        Connection.transactional_id = f"unfenced-{os.getpid()}"
    main()

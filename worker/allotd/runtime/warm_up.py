"""Loading the kernels as a worker starts, and compiling those that are not cached."""

import asyncio
import contextvars
import threading
import time
from concurrent.futures import Future

from allotd.engine import engine
from allotd.kernels.interpreting import compiling_here
from allotd.logs import logger
from allotd.runtime.leader import publishing
from allotd.runtime.status import Status


def warm_up() -> None:
    """Compile all the kernels that a worker runs, or load them from the cache."""
    publishing.warm_up()
    engine.warm_up()


async def load_kernels(status: Status) -> None:
    """Returns once they are loaded, or as soon as one has to be compiled. Until that is done, they are interpreted."""
    loaded: Future[None] = Future()

    def note_compiling() -> None:
        if not status.compiling:
            logger.info("compiling the kernels, which are not cached yet; rounds are slower until that is done")
            status.compiling = True

    def work() -> None:
        started = time.monotonic()
        try:
            with compiling_here(note_compiling):
                warm_up()
        except Exception as error:
            logger.exception("the kernels could not be compiled")
            loaded.set_exception(error)
        else:
            if status.compiling:
                logger.info("compiled the kernels", seconds=round(time.monotonic() - started))
            loaded.set_result(None)
        status.compiling = False

    # A daemon, so that a stop does not wait for it.
    threading.Thread(target=contextvars.copy_context().run, args=[work], name="compiler", daemon=True).start()
    while not (loaded.done() or status.compiling):
        status.progress = asyncio.get_running_loop().time()
        await asyncio.sleep(0.02)
    if loaded.done():
        loaded.result()

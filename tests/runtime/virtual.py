"""An event loop whose clock jumps to the next timer, so that minutes of waiting take no time and never vary."""

import asyncio
import functools
import inspect
import selectors

from tests.runtime.sites import MemorySite


class _Jumping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout + 1e-6  # even a busy loop must get somewhere
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _Jumping()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.now


def run(work):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(work)


def virtually(test):
    """Run an async test on a virtual loop. Its first argument is a `MemorySite`."""

    async def on_a_site(**fixtures):
        site = MemorySite()
        try:
            await test(site, **fixtures)
        finally:
            await site.aclose()

    @functools.wraps(test)
    def blocking(**fixtures):
        run(on_a_site(**fixtures))

    signature = inspect.signature(test)
    blocking.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    del blocking.__wrapped__
    return blocking

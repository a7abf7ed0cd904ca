"""Running kernels as plain Python while one thread compiles them, so that a pool need not wait for the compiler.

Each kernel takes over from its interpreted self as soon as it is ready. Both give the same results.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba.core import event

_compiling_thread: threading.Thread | None = None


@contextlib.contextmanager
def compiling_here(on_compile: Callable[[], object]) -> Iterator[None]:
    """Until the block ends, other threads compile nothing. `on_compile` is told of each kernel that is not cached."""
    global _compiling_thread

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            on_compile()

        def on_end(self, _: object) -> None:
            pass

    _compiling_thread = threading.current_thread()
    try:
        with event.install_listener("numba:compile", Listener()):
            yield
    finally:
        _compiling_thread = None


def must_interpret() -> bool:
    return _compiling_thread not in (None, threading.current_thread())


def interpretable(kernel: Any) -> Any:
    """Numba calls `_compile_for_args` when it has no code for a call, and then calls what that returns."""
    compile_for_args = kernel._compile_for_args
    function = kernel.py_func

    def interpreted(*arguments: Any, **keywords: Any) -> Any:
        with np.errstate(all="ignore"):  # compiled code wraps around and divides by zero without a word
            return _as_numba_returns(function(*arguments, **keywords))

    kernel._compile_for_args = lambda *a, **k: interpreted if must_interpret() else compile_for_args(*a, **k)
    return kernel


def _as_numba_returns(value: Any) -> Any:
    if isinstance(value, np.number | np.bool):
        return value.item()
    if isinstance(value, tuple):
        return getattr(type(value), "_make", tuple)(map(_as_numba_returns, value))
    return value

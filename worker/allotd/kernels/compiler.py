"""Compiles kernels, and caches the result where even a read-only install can."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _fingerprint(module: str) -> str:
    """Numba notices only changes to a kernel's own file, so take in the kernels that it imports too."""
    source = Path(__file__).with_name(f"{module}.py").read_bytes()
    imported = re.findall(rb"^from allotd\.kernels\.(\w+) import", source, re.MULTILINE)
    return hashlib.sha256(source + "".join(_fingerprint(name.decode()) for name in imported).encode()).hexdigest()[:16]


def kernel(function: Function) -> Function:
    """Compile on first use. Without a writable cache, each process compiles for itself."""
    return _cached(function, _nrt=True)


def lean_kernel(function: Function) -> Function:
    """A kernel that makes no arrays, and so need not count references to them: that takes most of a tight loop."""
    return _cached(function, _nrt=False)


def _cached(function: Function, **options: bool) -> Function:
    module = function.__module__.rpartition(".")[2]
    usual = numba.config.CACHE_DIR
    root = usual or os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "allotd/kernels")
    compiled = numba.njit(function, error_model="numpy", **options)
    numba.config.CACHE_DIR = os.path.join(root, f"{module}-{_fingerprint(module)}")
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    numba.config.CACHE_DIR = usual
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A helper that only kernels call. Numba copies it in, which spares counting references to its arrays."""
    return cast(Function, numba.njit(function, inline="always", error_model="numpy"))

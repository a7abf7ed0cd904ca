"""Compiles kernels, and caches the result where even a read-only install can."""

import ast
import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
from numba.extending import register_jitable

from allotd.kernels.interpreting import interpretable, must_interpret

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")
_ENTRY_POINTS: dict[object, Callable[..., Any]] = {}
_KERNELS = Path(__file__).parent


@cache
def fingerprint(module: str) -> str:
    """Numba notices only changes to a kernel's own file, so take in the kernels that it imports too."""
    file = _KERNELS.joinpath(*module.split(".")[2:]).with_suffix(".py")
    if not file.is_file():  # a package, or a name inside a module
        return ""
    source = file.read_bytes()
    imported = "".join(fingerprint(name) for name in _imports(source) if name.startswith(f"{__package__}."))
    return hashlib.sha256(source + imported.encode()).hexdigest()[:16]


def _imports(source: bytes) -> Iterator[str]:
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def kernel(function: Function) -> Function:
    """Compile on first use. Without a writable cache, each process compiles for itself."""
    return _cached(function, _nrt=True)


def lean_kernel(function: Function) -> Function:
    """A kernel that makes no arrays, and so need not count references to them: that takes most of a tight loop."""
    return _cached(function, _nrt=False)


def _cached(function: Function, **options: bool) -> Function:
    module = function.__module__
    usual = numba.config.CACHE_DIR
    root = usual or os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "allotd/kernels")
    compiled = numba.njit(function, error_model="numpy", **options)
    is_checked = bool(numba.config.BOUNDSCHECK)  # Numba's cache does not tell such code from the other
    numba.config.CACHE_DIR = os.path.join(root, f"{module}-{fingerprint(module)}{'-checked' * is_checked}")
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
        compiled._cache.load_overload = partial(_load_compactly, compiled._cache.load_overload)
    numba.config.CACHE_DIR = usual
    return cast(Function, interpretable(compiled))


def _load_compactly(load: Callable[..., Any], *arguments: object) -> Any:
    """Numba keeps each loaded kernel's parsed IR, which only compiling a caller needs. Bitcode is a tenth of that."""
    loaded = load(*arguments)
    if loaded is not None:
        library = loaded.library
        library._get_module_for_linking = partial(llvm.parse_bitcode, library._shared_module.as_bitcode())
        library._shared_module = None
    return loaded


def bound(kernel: Callable[..., Result], *first: object, like: tuple[object, ...] = ()) -> Callable[..., Result]:
    """The kernel with its first arguments given, and the rest of the same types as `like`.

    Numba then does not work out their types at each call, which for a table of arrays takes ten times as long as the
    call. Nor does it check them: every use of a kernel must have the types of its first.
    """
    if kernel not in _ENTRY_POINTS and must_interpret():
        return lambda *rest: cast(Any, _ENTRY_POINTS.get(kernel, kernel))(*first, *rest)
    if kernel not in _ENTRY_POINTS:
        _ENTRY_POINTS[kernel] = cast(Any, kernel).compile(tuple(map(numba.typeof, (*first, *like))))
    return partial(_ENTRY_POINTS[kernel], *first)


def inlined(function: Function) -> Function:
    """A helper that only kernels call. Numba copies it in, which spares counting references to its arrays."""
    return cast(Function, interpretable(numba.njit(function, inline="always", error_model="numpy")))


def also_in_kernels(function: Function) -> Function:
    """A small function that stays plain Python for Python's calls, and that Numba copies into kernels."""
    return cast(Function, register_jitable(inline="always", error_model="numpy")(function))

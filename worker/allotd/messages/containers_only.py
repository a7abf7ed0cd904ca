"""Hosts that can run nothing but a container on whole GPUs, as a cluster's nodes.

Their executor gives them a taint, and each task that they can run tolerates it without having to say so. So the engine
keeps other work off them as it does with any taint, and never reads a `meta`.
"""

from functools import lru_cache

import msgspec
from msgspec.structs import replace

from allotd.messages import limits
from allotd.messages.checks import UNREADABLE
from allotd.messages.commands import Request

CONTAINERS_ONLY = "allotd.containers-only"

_WHOLE = 1000


class _Meta(msgspec.Struct, gc=False):
    image: str | None = None
    # These two are paths on the host.
    directory: str | None = None
    needs: list[str] | None = None


_read_meta = msgspec.json.Decoder(_Meta).decode


def fitted(request: Request, meta: bytes) -> Request:
    """The request, which also tolerates such hosts if they can run the task."""
    if b'"image"' not in meta:
        return request
    try:
        said = _read_meta(meta)
    except UNREADABLE:
        return request
    needs_only_an_image = said.image and not (said.directory or said.needs)
    return _tolerating(request) if needs_only_an_image else request


def unfitted(request: Request) -> Request:
    """Without that toleration, as a release from before it would have read the same message."""
    if CONTAINERS_ONLY not in request.tolerate:
        return request
    return replace(request, tolerate=tuple(taint for taint in request.tolerate if taint != CONTAINERS_ONLY))


@lru_cache(maxsize=16_384)
def _tolerating(request: Request) -> Request:
    # A node's other devices have names such as amd.com/gpu, and cannot be shared either.
    shares_a_device = any(amount % _WHOLE for name, amount in request.resources if name == "gpu" or "/" in name)
    if shares_a_device or len(request.tolerate) >= limits.TAINTS:  # an export of it must be accepted again
        return request
    return replace(request, tolerate=tuple(sorted({*request.tolerate, CONTAINERS_ONLY})))

"""Short numbers that tell whether two submissions asked for the same, however each was spelt."""

from functools import lru_cache
from hashlib import blake2b

import msgspec

from allotd.messages.commands import SubmitJob, Terms
from allotd.messages.containers_only import unfitted
from allotd.state.shapes import Shape

OF_A_JOBS_TASK = 1  # no submission of a task is the one that took such an id
OF_AN_ARRAY = 2  # likewise
_TERMS_OF_FORMAT_2 = 8
_encode = msgspec.msgpack.Encoder().encode


def of_task(group: str, shape: Shape, terms: Terms, meta: bytes) -> int:
    """Every task that ends needs it, so each part is worked out once and the parts are combined cheaply."""
    if not shape.fingerprint:
        shape.fingerprint = _hashed(unfitted(shape.request))
    fingerprint = shape.fingerprint ^ _of_group(group) ^ _of_terms(terms)
    return fingerprint ^ _hashed(_canonical(meta)) if meta else fingerprint


def of_job(job: SubmitJob) -> int:
    parts = [(part.name, part.count, unfitted(part.request), _canonical(part.meta)) for part in job.parts]
    return _hashed((job.group, _fields(job.terms), job.restart, parts))


def _hashed(value: object) -> int:
    return int.from_bytes(blake2b(_encode(value), digest_size=7).digest())


_of_group = lru_cache(maxsize=1 << 16)(_hashed)


@lru_cache(maxsize=16_384)  # each tenant has terms of its own
def _of_terms(terms: Terms) -> int:
    return _hashed(_fields(terms))


def _fields(terms: Terms) -> tuple[object, ...]:
    """Fields that format 2 lacks count only where they are used, so that the fingerprints which it stored hold."""
    fields = msgspec.structs.astuple(terms)
    return fields[:_TERMS_OF_FORMAT_2] if Terms(*fields[:_TERMS_OF_FORMAT_2]) == terms else fields


def _canonical(meta: bytes) -> bytes:
    return meta and msgspec.json.encode(msgspec.json.decode(meta), order="sorted")

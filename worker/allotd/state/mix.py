"""What the pool has learnt about the requests that it gets. `pack` scores hosts against this.

The mix keeps a sample of recent requests, and now and then adopts it as `known`. Adopting drops every
cached score, so once a sample is full that happens only when it has drifted from what is known.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct, structs

from allotd.messages.commands import Match
from allotd.state.shapes import Shape

# Turnover runs from 0, where no task ends, to this, where they end at least half as fast as they come.
FULL_TURNOVER = 16

GPU_SAMPLES = 2048
PLAIN_SAMPLES = 512
_REVIEWS_PER_SAMPLE = 2
_LONGEST_STRIDE = 32  # of tasks without GPUs, once their sample is full
_LONGEST_REQUEST_BYTES = 512  # a longer one's `require` is not kept
_TURNOVER_TASKS = 16_384
_DRIFT_PERCENT = 15
_RARE = 100  # a `require` that is in fewer than one sample of this many is ignored


class Sample(Struct, frozen=True, array_like=True, gc=False):
    cpu: int
    memory: int
    gpu: int
    numa: int
    require: tuple[Match, ...]


class Known(Struct, frozen=True, array_like=True):
    gpu_tasks: tuple[Sample, ...] = ()
    plain_tasks: tuple[Sample, ...] = ()
    turnover: int = 0


class _Stored(Struct, array_like=True):
    known: Known
    gpu_tasks: list[Sample]
    plain_tasks: list[Sample]
    counters: dict[str, int]


_COUNTERS = ("epoch", "ended", "_arrived", "_skip", "_gpu_taken", "_plain_taken")


class Mix:
    def __init__(self) -> None:
        self.known = Known()
        self.epoch = 0  # goes up whenever `known` changes
        self.ended = 0  # tasks that stopped running; halved along with `_arrived`
        self._arrived = 0
        self._skip = 0
        self._gpu_tasks: deque[Sample] = deque(maxlen=GPU_SAMPLES)
        self._plain_tasks: deque[Sample] = deque(maxlen=PLAIN_SAMPLES)
        self._gpu_taken = self._plain_taken = 0

    def observe(self, shapes: Iterable[Shape]) -> None:
        """Count submitted tasks."""
        for shape in shapes:
            self._arrived += 1
            if shape.gpu:
                self._gpu_tasks.append(_sample(shape))
                self._gpu_taken += 1
                if self._gpu_taken == _next_review(self._gpu_taken - 1, GPU_SAMPLES):
                    self._review("gpu_tasks", self._gpu_tasks, _GPU_TRAITS)
            elif self._skip:
                self._skip -= 1
            else:
                self._plain_tasks.append(_sample(shape))
                self._plain_taken += 1
                self._skip = _skipped_after(self._plain_taken)
                if self._plain_taken == _next_review(self._plain_taken - 1, PLAIN_SAMPLES):
                    self._review("plain_tasks", self._plain_tasks, _PLAIN_TRAITS)

    def would_review(self, with_gpus: int, without: int) -> bool:
        """Whether observing so many tasks would set off a review."""
        if self._gpu_taken + with_gpus >= _next_review(self._gpu_taken, GPU_SAMPLES):
            return True
        taken = self._plain_taken
        left = without - self._skip
        while left > 0:
            taken += 1
            left -= 1 + _skipped_after(taken)
        return taken >= _next_review(self._plain_taken, PLAIN_SAMPLES)

    def dump(self) -> bytes:
        counters = {name: getattr(self, name) for name in _COUNTERS}
        return msgspec.msgpack.encode(_Stored(self.known, list(self._gpu_tasks), list(self._plain_tasks), counters))

    def load(self, stored: bytes) -> None:
        found = msgspec.msgpack.decode(stored, type=_Stored)
        self.known = found.known
        self._gpu_tasks = deque(found.gpu_tasks, GPU_SAMPLES)
        self._plain_tasks = deque(found.plain_tasks, PLAIN_SAMPLES)
        for name in _COUNTERS:
            setattr(self, name, found.counters[name])

    def _review(self, field: str, recent: deque[Sample], traits: Sequence["_Trait"]) -> None:
        """Make the recent sample the known one if it is larger, or if it or the turnover has drifted."""
        turnover = min(2 * FULL_TURNOVER * self.ended // self._arrived, FULL_TURNOVER)
        while self._arrived > _TURNOVER_TASKS:
            self._arrived //= 2
            self.ended //= 2
        known = getattr(self.known, field)
        if (
            len(recent) > len(known)
            or abs(turnover - self.known.turnover) > FULL_TURNOVER // 8
            or any(_has_drifted(trait(known), trait(recent), len(recent)) for trait in traits)
        ):
            self.known = structs.replace(self.known, **{field: tuple(recent)}, turnover=turnover)
            self.epoch += 1


def common_requires(samples: Sequence[Sample]) -> Counter[tuple[Match, ...]]:
    """How many of the samples have each `require` that is not rare."""
    counts = Counter(sample.require for sample in samples if sample.require)
    return Counter({require: count for require, count in counts.items() if count * _RARE >= len(samples)})


def _sample(shape: Shape) -> Sample:
    amounts = shape.amounts
    request = shape.request
    require = request.require if shape.gpu and shape.size_bytes <= _LONGEST_REQUEST_BYTES else ()
    return Sample(amounts.get("cpu", 0), amounts.get("memory", 0), shape.gpu, request.numa, require)


def _next_review(taken: int, size: int) -> int:
    """At which sample, after so many: at each doubling while the sample is young, and then at even steps."""
    step = size // _REVIEWS_PER_SAMPLE
    return min(1 << taken.bit_length(), taken + step - taken % step)


def _skipped_after(taken: int) -> int:
    """A hashed stride cannot fall into step with a producer that takes its shapes in turn."""
    return (taken**2 * 2654435761 >> 20) % _LONGEST_STRIDE if taken >= PLAIN_SAMPLES else 0


def _has_drifted(before: Counter[Any], now: Counter[Any], total: int) -> bool:
    return 100 * max((now - before).total(), (before - now).total()) > _DRIFT_PERCENT * total


# A trait sorts samples into a few classes, so that chance alone moves few of them from one to another.
_Trait = Callable[[Sequence[Sample]], Counter[Any]]
_GPU_TRAITS: tuple[_Trait, ...] = (
    lambda samples: Counter([sample.gpu // 100 for sample in samples]),
    lambda samples: Counter([(1000 * sample.cpu // sample.gpu).bit_length() for sample in samples]),
    lambda samples: Counter([(sample.memory // sample.gpu).bit_length() for sample in samples]),
    common_requires,
)
_PLAIN_TRAITS: tuple[_Trait, ...] = (
    lambda samples: Counter([(sample.memory // (sample.cpu or 1)).bit_length() for sample in samples]),
    lambda samples: Counter([sample.numa > 1 for sample in samples]),
)

"""Turns the mix of requests into the tables that the score reads. All sums are of integers.

A free resource is *stranded* if the usual tasks could not use it, as a GPU is on a host with no cpu left. A *gap* is
what is free on a GPU that is partly used. kernels/fit/stranding.py describes the tables.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from allotd.engine.constraints import matching
from allotd.kernels.fit import score, stranding
from allotd.kernels.fit.stranding import ALL, FINE, KNOTS, MOST_IDLE, USUAL
from allotd.kernels.rows import DEVICE, GPU, Ints
from allotd.messages.commands import Match
from allotd.messages.limits import AMOUNT
from allotd.state.hosts import HostTable
from allotd.state.mix import FULL_TURNOVER, Known, Sample, common_requires


class Rate(NamedTuple):
    """A figure that slides between two values with the pool's turnover, which is how readily its tasks end.

    Where tasks end, what is stranded comes back by itself, and it counts for more that hosts can empty.
    """

    lasting: int  # in a pool where no task ends
    passing: int  # at full turnover

    def at(self, turnover: int) -> int:
        return self.lasting + (self.passing - self.lasting) * turnover // FULL_TURNOVER


# The thousandths of a GPU that it is as bad to strand as to leave over a typical host's worth of a resource.
GPU_PER_HOST = Rate(2, 40)
# In percent of a stranded GPU: an idle one on a host with too few for a request, and a scarce one that is taken.
TOO_FEW_IDLE = Rate(10, 30)
SCARCE_GPU = Rate(15, 100)
# Stranded cpu or memory, as a multiple of the same left over.
SKEWED = Rate(8, 3)

# A gap is sure to be filled if one GPU task in this many fits it.
SURE_TO_FILL = 25
# The percent of a gap's waste that is judged by the next task alone, so that gaps which more tasks fit are kept.
NEXT_TASK = Rate(10, 30)
# A request this many times the typical host is taken for a slip, which must not bend the means.
_OUTSIZE = 16
_SCARCITY_STEPS = 16
# Until a GPU task has been seen, only a host with next to no cpu or memory left strands its GPUs.
_MODEST_TASK = Sample(cpu=1000, memory=1 << 30, gpu=DEVICE, numa=0, require=())


class _Amounts(NamedTuple):
    """What some tasks ask for, with an entry for each."""

    cpu: Ints
    memory: Ints
    gpu: Ints


def write_stranding(scoring: Ints, known: Known, typical: dict[str, int], weight: int) -> None:
    """Fills the parts of `scoring` that say what it costs to strand cpu, memory and GPUs."""
    if not weight:
        return
    if "cpu" in typical and "memory" in typical:
        tasks = _amounts(known.plain_tasks, typical)
        _write_skew(scoring, tasks, typical)
        skew_cost = weight * SKEWED.at(known.turnover)
        scoring[score.SKEW] = skew_cost
        spanning = _amounts([sample for sample in known.plain_tasks if sample.numa > 1], typical)
        scoring[score.UNEVEN_CELLS] = skew_cost * int(spanning.cpu.sum()) // max(int(tasks.cpu.sum()), 1)
    if "gpu" in typical:
        tasks = _amounts(known.gpu_tasks or [_MODEST_TASK], typical)
        # Any higher, and a host's stranded GPUs would reach the limit on a cost. `leftover` only breaks ties by then.
        scoring[score.STRANDED_GPUS] = min(_per_part(weight, known), score.MOST_PER_COST // (8 * DEVICE * FINE))
        _write_curve(scoring, 0, tasks.cpu * ("cpu" in typical), tasks.gpu)
        _write_curve(scoring, 1, tasks.memory * ("memory" in typical), tasks.gpu)
        _write_gap_waste(scoring, tasks.gpu, known.turnover)
        _write_idle_waste(scoring, tasks.gpu, known.turnover)
        if scoring[score.STRANDED_GPUS]:
            _write_common_gpus(scoring, tasks.gpu)


def scarcity_costs(known: Known, scarcity: Ints, weight: int, slots: int) -> Ints:
    """By slot, what it costs to take a thousandth of a GPU."""
    per_thousandth = _per_part(weight, known) * FINE * SCARCE_GPU.at(known.turnover) // 100
    return scarcity * per_thousandth // _SCARCITY_STEPS if len(scarcity) else np.zeros(slots, np.int64)


def scarcity_of_hosts(hosts: HostTable, demands: dict[tuple[Match, ...], int]) -> Ints:
    """By slot, how much a host's GPUs are wanted by tasks that can go nowhere else. It is empty if none is scarce.

    Each common `require` adds, to the hosts that it matches, its share of the demand over their share of the supply.
    """
    if not demands:
        return np.zeros(0, np.int64)
    gpus = hosts.room.capacity[:, GPU]
    supply = gpus * hosts.usable
    scarcity = np.zeros(hosts.slots, np.int64)
    for require, demand in demands.items():
        matched = np.logical_and.reduce([matching(hosts, match) for match in require])
        matched_supply = int(supply[matched].sum())
        if matched_supply:
            scarcity[matched] += min(demand * int(supply.sum()) // matched_supply, 4 * ALL)
    if not scarcity.any():
        return np.zeros(0, np.int64)
    # What every host has, such as an operating system, makes none of them scarce.
    above_least: Ints = (scarcity - scarcity[supply > 0].min()).clip(0, 2 * ALL)
    return np.where(gpus > 0, above_least * _SCARCITY_STEPS // ALL, 0)


def gpu_demands(samples: Sequence[Sample]) -> dict[tuple[Match, ...], int]:
    """Each common `require`'s share of the GPUs asked for."""
    demands = dict.fromkeys(common_requires(samples), 0)
    if not demands:
        return {}
    possible = [sample for sample in samples if sample.gpu <= MOST_IDLE * DEVICE]
    for sample in possible:
        if sample.require in demands:
            demands[sample.require] += sample.gpu
    total = sum(sample.gpu for sample in possible)
    return {require: demand * ALL // total for require, demand in demands.items() if demand}


def _per_part(weight: int, known: Known) -> int:
    """What a part of a thousandth of a stranded GPU costs."""
    return weight * score.WHOLE // (FINE * GPU_PER_HOST.at(known.turnover))


def _amounts(samples: Sequence[Sample], typical: dict[str, int]) -> _Amounts:
    """What the samples ask for, leaving out any that is far larger than a typical host."""
    amounts = np.array([[s.cpu for s in samples], [s.memory for s in samples], [s.gpu for s in samples]], np.int64)
    most = [_OUTSIZE * typical.get(resource, AMOUNT) for resource in ("cpu", "memory")] + [MOST_IDLE * DEVICE]
    is_kept = np.less_equal(amounts.T, most).all(axis=1)
    return _Amounts(*amounts[:, is_kept])


def _write_skew(scoring: Ints, tasks: _Amounts, typical: dict[str, int]) -> None:
    """Writes the factors that scale cpu and memory, so that the mean task has as much of one as of the other."""
    cpu = int(tasks.cpu.sum()) * typical["memory"]
    memory = int(tasks.memory.sum()) * typical["cpu"]
    if cpu and memory:
        # Both are capped in proportion, so that the mean task stays level.
        least = max(min(cpu, memory), (cpu + memory) // 16)
        scoring[score.CPU_SERVES] = (cpu + memory) * min(cpu, memory) * ALL // (cpu * least)
        scoring[score.MEMORY_SERVES] = (cpu + memory) * min(cpu, memory) * ALL // (memory * least)


def _write_curve(scoring: Ints, curve: int, amounts: Ints, gpus: Ints) -> None:
    """Writes what share of a host's free GPUs the tasks could not use, for lack of cpu (curve 0) or memory (1).

    Each knot is an amount that is free for each GPU. At 2 cpu for each, tasks that need 8 leave 3 GPUs in 4 unused.
    """
    total = int(gpus.sum())
    per_gpu = int(amounts.sum()) * DEVICE // max(total, 1)
    per_gpu = min(max(per_gpu, 1), 1 << 60)
    scoring[stranding.PER_GPU + curve] = per_gpu
    if not amounts.any():
        return
    knot_of_task = np.rint(amounts / gpus * (DEVICE * USUAL / per_gpu)).clip(0, KNOTS).astype(np.int64)
    demand = np.zeros(KNOTS + 1, np.int64)  # the GPUs of the tasks that need as much as each knot
    np.add.at(demand, knot_of_task, gpus)
    needs = np.flatnonzero(demand[1:]) + 1
    unusable = (ALL - np.arange(KNOTS + 1)[:, None] * ALL // needs).clip(0)  # by knot and need
    first = stranding.CURVES + curve * (KNOTS + 2)
    scoring[first : first + KNOTS + 1] = unusable @ demand[needs] // total


def _write_common_gpus(scoring: Ints, gpus: Ints) -> None:
    """Writes the commonest amounts of GPU. They change no score, but the recency list keeps closer floors for them."""
    for index, (amount, _) in enumerate(Counter(gpus.tolist()).most_common(stranding.MOST_COMMON)):
        scoring[stranding.COMMON_GPUS + index] = amount


def _write_gap_waste(scoring: Ints, gpus: Ints, turnover: int) -> None:
    """For each amount that may be free on a device, how much of it will go unused."""
    shares, counts = np.unique(gpus[gpus < DEVICE], return_counts=True)
    gaps = scoring[stranding.GAP_WASTE : stranding.GAP_WASTE + DEVICE]
    if len(shares):
        stranding.expect_waste(shares, counts * SURE_TO_FILL, len(gpus), gaps)
        gap = np.arange(DEVICE)
        misfits = len(gpus) - np.searchsorted(np.sort(gpus), gap, side="right")
        gaps += (gap * FINE * misfits // len(gpus) - gaps) * NEXT_TASK.at(turnover) // 100
    else:
        gaps[:] = np.arange(DEVICE) * FINE


def _write_idle_waste(scoring: Ints, gpus: Ints, turnover: int) -> None:
    """For each number of idle devices on a host, what it costs that they are too few for some tasks."""
    idle = np.arange(MOST_IDLE + 1) * DEVICE
    too_large = (gpus > idle[:, None]) @ gpus
    waste = idle * FINE * too_large // max(int(gpus.sum()), 1) * TOO_FEW_IDLE.at(turnover) // 100
    scoring[stranding.IDLE_WASTE : stranding.COMMON_GPUS] = waste

"""Turns the mix of requests into the tables from which the score reads `stranded`. All sums are of integers.

A free resource is *stranded* if the usual tasks could not use it, as a GPU is on a host with no cpu left. A *gap* is
what is free on a GPU that is partly used. The score counts five kinds:

- What would be left of a gap, after filling it with shares like the recent ones.
- Free GPUs that lack the cpu or memory which recent tasks ask for with them.
- The demand that needs more idle GPUs on one host than would be left.
- For a task without GPUs, how much further free cpu and memory would be from the ratio that such tasks ask for.
- The same in each NUMA cell that the task takes, and how much more uneven the cells would become.

kernels/fit/stranding.py has the tables' layout. The units are DEVICE for a whole GPU, FINE for a stranded thousandth of
one, and ALL for a share of 1.
"""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from allotd.kernels.fit import score, stranding
from allotd.kernels.fit.stranding import ALL, FINE, KNOTS, MOST_IDLE, USUAL
from allotd.kernels.rows import DEVICE, Ints
from allotd.messages.limits import AMOUNT
from allotd.state.mix import FULL_TURNOVER, Known, Sample


class Rate(NamedTuple):
    """A figure that slides between two values with the pool's turnover, which is how readily its tasks end.

    Where tasks end, what is stranded comes back by itself, and it counts for more that hosts can empty.
    """

    at_none: int
    at_full: int

    def at(self, turnover: int) -> int:
        return self.at_none + (self.at_full - self.at_none) * turnover // FULL_TURNOVER


GPU_PER_HOST = Rate(2, 40)  # thousandths of a GPU: to strand so many costs as much as a whole host of `leftover`
TOO_FEW_IDLE = Rate(10, 30)  # percent of a stranded GPU: an idle one, on a host with too few for a request
SKEWED = Rate(8, 3)  # stranded cpu or memory, as a multiple of the same in `leftover`
NEXT_TASK = Rate(10, 30)  # percent of a gap's waste that is judged by the next task alone
SURE_TO_FILL = 25  # a gap is sure to be filled if one GPU task in this many fits it
_OUTSIZE = 16  # a request for so many typical hosts is taken for a slip, which must not bend the means
_MOST_SKEW = 16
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
        # Uneven NUMA cells matter only to tasks that span cells, so they count by those tasks' share of the cpu.
        spanning = _amounts([sample for sample in known.plain_tasks if sample.numa > 1], typical)
        scoring[score.UNEVEN_CELLS] = skew_cost * int(spanning.cpu.sum()) // max(int(tasks.cpu.sum()), 1)
    if "gpu" in typical:
        tasks = _amounts(known.gpu_tasks or [_MODEST_TASK], typical)
        highest_cost = score.MOST_PER_COST // (8 * DEVICE * FINE)  # at which 8 stranded GPUs reach the score's limit
        scoring[score.STRANDED_GPUS] = min(stranded_gpu_cost(weight, known.turnover), highest_cost)
        for curve, (resource, amounts) in enumerate([("cpu", tasks.cpu), ("memory", tasks.memory)]):
            _write_starvation(scoring, curve, amounts if resource in typical else np.zeros_like(amounts), tasks.gpu)
        scoring[stranding.GAP_WASTE : stranding.GAP_WASTE + DEVICE] = _waste_by_gap(tasks.gpu, known.turnover)
        scoring[stranding.IDLE_WASTE : stranding.COMMON_GPUS] = _waste_by_idle_gpus(tasks.gpu, known.turnover)
        if scoring[score.STRANDED_GPUS]:
            # The commonest amounts of GPU change no score, but the recency list keeps closer floors for them.
            for index, (amount, _) in enumerate(Counter(tasks.gpu.tolist()).most_common(stranding.MOST_COMMON)):
                scoring[stranding.COMMON_GPUS + index] = amount


def stranded_gpu_cost(weight: int, turnover: int) -> int:
    """What it costs to strand one of the FINE parts of a thousandth of a GPU."""
    return weight * score.WHOLE // (FINE * GPU_PER_HOST.at(turnover))


def _amounts(samples: Sequence[Sample], typical: dict[str, int]) -> _Amounts:
    """What the samples ask for, leaving out any that is far larger than a typical host."""
    cpu, memory, gpu = (np.array(list(map(attrgetter(name), samples)), np.int64) for name in _Amounts._fields)
    is_sane = (cpu <= _OUTSIZE * typical.get("cpu", AMOUNT)) & (memory <= _OUTSIZE * typical.get("memory", AMOUNT))
    is_sane &= gpu <= MOST_IDLE * DEVICE
    return _Amounts(cpu[is_sane], memory[is_sane], gpu[is_sane])


def _write_skew(scoring: Ints, tasks: _Amounts, typical: dict[str, int]) -> None:
    """Writes the factors that scale cpu and memory, so that the mean task has as much of one as of the other.

    If it takes 10% of a typical host's cpu and 30% of its memory, they are 4 and 4/3, which make both 40%.
    """
    cpu_share = int(tasks.cpu.sum()) * typical["memory"]  # the two are over a common denominator
    memory_share = int(tasks.memory.sum()) * typical["cpu"]
    if not (cpu_share and memory_share):
        return
    both = cpu_share + memory_share
    smaller = min(cpu_share, memory_share)
    # If a factor would be above _MOST_SKEW, both are scaled down by `smaller / capped`.
    capped = max(smaller, both // _MOST_SKEW)
    scoring[score.CPU_SERVES] = ALL * both * smaller // (cpu_share * capped)
    scoring[score.MEMORY_SERVES] = ALL * both * smaller // (memory_share * capped)


def _write_starvation(scoring: Ints, curve: int, amounts: Ints, gpus: Ints) -> None:
    """Writes what share of a host's free GPUs the tasks could not use, for lack of cpu (curve 0) or memory (1).

    With 2 cpu free for each GPU, a task that needs 8 for each leaves 3 GPUs in 4 unused. The curve is the mean of that
    over the tasks, weighted by their GPUs. Both amounts are counted in knots, of which the mean task needs USUAL.
    """
    all_gpus = int(gpus.sum())
    mean_per_gpu = int(amounts.sum()) * DEVICE // max(all_gpus, 1)
    mean_per_gpu = min(max(mean_per_gpu, 1), 1 << 60)
    scoring[stranding.PER_GPU + curve] = mean_per_gpu
    if not amounts.any():
        return
    need_of_task = np.rint(amounts / gpus * (DEVICE * USUAL / mean_per_gpu)).clip(0, KNOTS).astype(np.int64)
    gpus_by_need = np.bincount(need_of_task, gpus).astype(np.int64)
    needs = np.flatnonzero(gpus_by_need[1:]) + 1  # those above zero that some task has
    free = np.arange(KNOTS + 1)[:, None]
    unused_share = (ALL - ALL * free // needs).clip(0)  # a row for each amount free, and a column for each need
    first = stranding.CURVES + curve * (KNOTS + 2)
    scoring[first : first + KNOTS + 1] = unused_share @ gpus_by_need[needs] // all_gpus


def _waste_by_gap(gpus: Ints, turnover: int) -> Ints:
    """For each size of gap, how much of it will go unused.

    If half of the tasks ask for 0.3 of a GPU and the rest for a whole one, a gap of 0.7 wastes 0.1 in the end. Judged
    by the next task alone it wastes 0.35, as half do not fit. A little of that keeps the gaps that more tasks fit.
    """
    gaps = np.arange(DEVICE)
    shares, counts = np.unique(gpus[gpus < DEVICE], return_counts=True)
    if not len(shares):
        return gaps * FINE
    in_the_end = np.zeros(DEVICE, np.int64)
    stranding.expect_waste(shares, counts * SURE_TO_FILL, len(gpus), in_the_end)
    tasks_too_large = len(gpus) - np.searchsorted(np.sort(gpus), gaps, side="right")
    by_next_task = gaps * FINE * tasks_too_large // len(gpus)
    waste: Ints = in_the_end + (by_next_task - in_the_end) * NEXT_TASK.at(turnover) // 100
    return waste


def _waste_by_idle_gpus(gpus: Ints, turnover: int) -> Ints:
    """For each number of idle GPUs on a host, what it costs that they are too few for some tasks.

    If tasks of 8 GPUs make up half of the demand, then of 4 idle GPUs 2 count, each as TOO_FEW_IDLE of a stranded one.
    """
    idle = np.arange(MOST_IDLE + 1) * DEVICE
    demand_too_large = (gpus > idle[:, None]) @ gpus
    waste: Ints = idle * FINE * demand_too_large // max(int(gpus.sum()), 1) * TOO_FEW_IDLE.at(turnover) // 100
    return waste

"""Which groups should lose work first, and what it would cost to make room on each host."""

from typing import NamedTuple

import numpy as np

from allotd.kernels.accounts import NO_PARENT, ROOT, AccountTable
from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.rows import COUNT, PLENTY, Floats, Ints
from allotd.kernels.tasks import Bools

_TIER_FACTOR = 1e6  # a tier outweighs any share
_SUBGROUP_FACTOR = 1e-4  # and a group's share outweighs those of its subgroups
_TIMES_IF_OF_NO_HELP = 4.0  # a guess, for a victim that has none of something that its host lacks


@lean_kernel
def write_excesses(accounts: AccountTable, totals: Floats, columns: Ints, excess: Floats) -> None:
    """For each leaf that runs preemptible work, how far its groups are above their shares. The most loses first.

    `columns` are those whose totals are not zero.
    """
    for leaf in range(1, len(excess), 2):
        excess[leaf] = 0.0
        if not accounts.lent[leaf, COUNT]:
            continue
        group = accounts.parent[leaf]
        while group != NO_PARENT and group != ROOT:
            share = 0.0
            for column in columns:
                above_guarantee = accounts.used[group, column] - accounts.guaranteed[group, column]
                share = max(share, above_guarantee / totals[column])
            own_excess = accounts.tier[group] * _TIER_FACTOR + share * 1000 / accounts.weight[group]
            excess[leaf] = own_excess + excess[leaf] * _SUBGROUP_FACTOR
            group = accounts.parent[group]


class Candidates(NamedTuple):
    """The tasks that may be evicted."""

    slot: Ints
    account: Ints
    priority: Ints
    job_size: Ints  # 1 for a task by itself
    would_wait: Bools  # it has no other place at once
    attempts: Ints  # PLENTY on its last
    minus_started: Ints
    asks: Ints


class Estimates(NamedTuple):
    """By slot, the victim whose like would make room most cheaply."""

    size: Floats  # of enough such victims, in shares of the pool; infinite where evictions cannot make room
    level: Ints  # 2 if it is in the newcomer's group, and 1 more if its priority is not its group's lowest
    needs_several: Ints  # one such victim is not enough
    account: Ints
    priority: Ints
    would_wait: Ints
    attempts: Ints
    started: Ints
    freed: Ints  # by all the candidates on the host


def new_estimates(free: Ints) -> Estimates:
    return Estimates._make((np.full(len(free), np.inf), *np.full((7, len(free)), PLENTY), np.zeros_like(free)))


@inlined
def _times_needed(freed: Ints, ask: Ints, free: Ints, columns: Ints) -> float:
    """How many victims that each free so much it takes to fit an ask. It is at least 1, and need not be whole."""
    times = 1.0
    for column in columns:
        lacking = ask[column] - free[column] if ask[column] else 0
        if lacking > freed[column]:
            times = max(times, lacking / freed[column] if freed[column] else _TIMES_IF_OF_NO_HELP)
    return times


@lean_kernel
def estimate_costs(
    tasks: Candidates,
    lowest_priority: Ints,
    excess: Floats,
    own_account: int,
    free: Ints,
    ask: Ints,
    totals: Floats,
    columns: Ints,
    best: Estimates,
) -> None:
    """Fills in `best` for a newcomer with this `ask`."""
    for index, slot in enumerate(tasks.slot):
        account = tasks.account[index]
        size = 0.0
        for column in columns:
            best.freed[slot, column] += tasks.asks[index, column]
            if tasks.asks[index, column] and totals[column]:
                size += tasks.asks[index, column] / totals[column]
        is_single = tasks.job_size[index] == 1
        times = _times_needed(tasks.asks[index], ask, free[slot], columns) if is_single else 1.0
        size *= times * tasks.job_size[index]
        needs_several = int(times > 1)
        level = 2 * (account == own_account) + (tasks.priority[index] > lowest_priority[account])
        would_wait = 1 if tasks.would_wait[index] else 0

        cost = level, size, needs_several
        best_cost = best.level[slot], best.size[slot], best.needs_several[slot]
        if cost == best_cost:
            tie_break = -excess[account], would_wait, tasks.attempts[index], tasks.minus_started[index]
            best_excess = excess[best.account[slot]]
            is_cheaper = tie_break < (-best_excess, best.would_wait[slot], best.attempts[slot], -best.started[slot])
        else:
            is_cheaper = cost < best_cost
        if is_cheaper:
            best.level[slot] = level
            best.size[slot] = size
            best.needs_several[slot] = needs_several
            best.account[slot] = account
            best.priority[slot] = tasks.priority[index]
            best.would_wait[slot] = would_wait
            best.attempts[slot] = tasks.attempts[index]
            best.started[slot] = -tasks.minus_started[index]

    for slot in range(len(free)):
        for column in columns:
            if ask[column] > max(free[slot, column] + best.freed[slot, column], 0):
                best.size[slot] = np.inf

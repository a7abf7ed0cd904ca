"""Which groups should lose work first, and what it would cost to make room on each host."""

from typing import NamedTuple

import numpy as np

from allotd.kernels.accounts import NO_PARENT, ROOT, AccountTable
from allotd.kernels.compiler import lean_kernel
from allotd.kernels.rows import COUNT, CPU, Floats, Ints
from allotd.kernels.running import RunningTable

_TIER_STEP, _LEVEL_STEP = 1e6, 1e-4  # a tier outweighs any share, and a group's share those of its subgroups


@lean_kernel
def excesses(accounts: AccountTable, totals: Floats, excess: Floats) -> None:
    """How far each leaf's groups are above their shares, from the top of the tree down. The most goes first."""
    for account in range(1, len(excess), 2):
        excess[account] = 0.0
        node = accounts.parent[account] if accounts.lent[account, COUNT] else NO_PARENT
        while node != NO_PARENT and node != ROOT:
            share = 0.0
            for column in range(CPU, len(totals)):
                if totals[column]:
                    share = max(
                        share, (accounts.used[node, column] - accounts.guaranteed[node, column]) / totals[column]
                    )
            own = accounts.tier[node] * _TIER_STEP + share * 1000 / accounts.weight[node]
            excess[account], node = own + excess[account] * _LEVEL_STEP, accounts.parent[node]


class EvictionCosts(NamedTuple):
    """By slot, an estimate of the cheapest evictions that make room. `size` is infinite where none do."""

    size: Floats  # what they free, in shares of the pool
    reluctance: Ints  # 2 for the newcomer's own group, and 1 more for a priority above the lowest of the victim's
    account: Ints
    priority: Ints
    attempts: Ints
    started: Ints
    freed: Ints  # by all the victims there


@lean_kernel
def estimate(
    running: RunningTable,
    accounts: AccountTable,
    victims: Ints,
    free: Ints,
    ask: Ints,
    totals: Floats,
    excess: Floats,
    own: int,
    costs: EvictionCosts,
) -> None:
    """Each victim stands for a plan of as many like it as would cover what its host lacks."""
    for row in victims:
        slot, account, size, times = running.slot[row], running.account[row], 0.0, 1.0
        for column in range(CPU, len(ask)):
            has = running.ask[row, column]
            lacks = ask[column] - free[slot, column] if ask[column] else 0
            if has:
                costs.freed[slot, column] += has
                size += has / totals[column] if totals[column] else 0.0
            if lacks > has:
                times = max(times, lacks / has if has else 4.0)
        size *= times if running.tasks_in_job[row] == 1 else running.tasks_in_job[row]
        reluctance = 2 * (account == own) + (running.priority[row] > accounts.lowest_priority[account])
        if reluctance == costs.reluctance[slot] and size == costs.size[slot]:
            known = -excess[costs.account[slot]], costs.attempts[slot], -costs.started[slot]
            is_cheaper = (-excess[account], running.attempts[row], -running.started[row]) < known
        else:
            is_cheaper = (reluctance, size) < (costs.reluctance[slot], costs.size[slot])
        if is_cheaper:
            costs.reluctance[slot], costs.size[slot], costs.account[slot] = reluctance, size, account
            costs.priority[slot], costs.attempts[slot] = running.priority[row], running.attempts[row]
            costs.started[slot] = running.started[row]
    for slot in range(len(costs.size)):
        for column in range(CPU, len(ask)):
            if ask[column] > max(free[slot, column] + costs.freed[slot, column], 0):
                costs.size[slot] = np.inf

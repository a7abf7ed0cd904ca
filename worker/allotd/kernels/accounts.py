"""What each group uses and may use, as arrays.

A group has two accounts: one for all of its subtree, and under it a leaf for its own tasks. Amounts have the columns
of an ask, from COUNT on.
"""

from typing import NamedTuple

from allotd.kernels.compiler import inlined, lean_kernel
from allotd.kernels.rows import COUNT, Ints

ROOT, NO_PARENT = 0, -1


class AccountTable(NamedTuple):
    parent: Ints
    depth: Ints
    tier: Ints
    weight: Ints
    turn: Ints  # when it was made or last served
    covered: Ints  # by a quota, or the pool has never had one
    limited: Ints  # whether it or an account above it has a ceiling
    guarded: Ints  # likewise for a guarantee
    lowest_priority: Ints  # of a leaf's running preemptible tasks
    ceiling: Ints
    guaranteed: Ints
    used: Ints
    lent: Ints  # the part of `used` that is preemptible


@lean_kernel
def charge(accounts: AccountTable, account: int, ask: Ints, sign: int, preemptible: bool) -> None:
    while account != NO_PARENT:
        for column in range(COUNT, len(ask)):
            accounts.used[account, column] += sign * ask[column]
        for column in range(COUNT, len(ask) if preemptible else 0):
            accounts.lent[account, column] += sign * ask[column]
        account = accounts.parent[account]


@lean_kernel
def admits(accounts: AccountTable, account: int, ask: Ints) -> bool:
    """Whether an ask can be added under every ceiling."""
    over = not accounts.covered[account]
    while accounts.limited[account]:
        for column in range(COUNT, len(ask)):
            over |= (ask[column] > 0) & (
                ask[column] > accounts.ceiling[account, column] - accounts.used[account, column]
            )
        account = accounts.parent[account]
    return not over


@inlined
def is_under_guarantee(accounts: AccountTable, account: int) -> bool:
    """Below it in every resource that it lists."""
    listed = reached = False
    for column in range(COUNT, accounts.used.shape[1] if accounts.guarded[account] else 0):
        floor = accounts.guaranteed[account, column]
        listed |= floor > 0
        reached |= 0 < floor <= accounts.used[account, column]
    return listed and not reached

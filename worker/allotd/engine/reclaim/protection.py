"""How the guarantees of other groups protect their work from a newcomer, whose group is the `taker`."""

import numpy as np

from allotd.engine.reclaim.shortage import total_charges
from allotd.engine.reclaim.task_rows import TaskRows
from allotd.engine.reclaim.victims import Victim
from allotd.engine.reserve.enforce.guarantees import is_protected
from allotd.state.groups import Group
from allotd.state.labels import Mask
from allotd.state.pool import Pool
from allotd.state.trial import Trial


def protected_tasks(pool: Pool, taker: Group, tasks: TaskRows) -> Mask:
    """Whether each task uses something that is guaranteed to its group, and the group is within all its guarantee."""
    accounts = pool.groups.accounts
    is_guaranteed = np.zeros(accounts.table.used.shape, np.bool_)  # by account and column
    for owner in pool.groups.owners.values():
        if not owner.lent["tasks"] or owner in taker.lineage:
            continue
        if is_protected(owner, dict.fromkeys(owner.guaranteed, 0), ()):
            leaves = [group.leaf for group in owner.subtree()]
            columns = [column for column in map(accounts.column, owner.guaranteed) if column is not None]
            is_guaranteed[np.ix_(leaves, columns)] = True

    protected = np.zeros(len(tasks), np.bool_)
    task_accounts = tasks.accounts()
    of_owners = np.flatnonzero(np.isin(task_accounts, is_guaranteed.nonzero()[0]))
    is_used = tasks.where(of_owners).asks() > 0
    protected[of_owners] = (is_guaranteed[task_accounts[of_owners]] & is_used).any(axis=1)
    return protected


def may_lose(pool: Pool, taker: Group, victim: Victim) -> bool:
    """Whether the groups of a victim that is not yet lifted are all above their guarantees."""
    charges = total_charges(pool, victim.tasks, [(task.slot, None) for task in victim.tasks])
    return not any(is_protected(owner, charges, ()) for owner in _guarantee_owners(victim, taker))


def loses_too_much(pool: Pool, trial: Trial, taker: Group, lifted: list[Victim], short: set[str]) -> bool:
    """Whether evicting these victims would take some group too far below its guarantee.

    A group may lose one victim that takes it below. So with one of them back, it must be above its guarantee again.
    """
    affected: set[Group] = set()
    above_with_one_back: set[Group] = set()
    for victim in lifted:
        charges = total_charges(pool, victim.tasks, [trial.origins[task] for task in victim.tasks])
        for owner in _guarantee_owners(victim, taker):
            if charges.keys().isdisjoint(owner.guaranteed):
                continue
            affected.add(owner)
            if not is_protected(owner, charges, short, gone=True):
                above_with_one_back.add(owner)
    return affected != above_with_one_back


def _guarantee_owners(victim: Victim, taker: Group) -> list[Group]:
    """A guarantee that is the taker's too protects nothing from it."""
    return [group for group in victim.group.lineage if group.guaranteed and group not in taker.lineage]

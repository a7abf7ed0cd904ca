"""The ceilings under which work counts for more on some hosts than on others.

One on a label, such as `gpu[model=h100]`, always is such a ceiling. For work that shuts others out of its domains, any
ceiling on a resource is. The finder keeps one task under them, and engine/search/splits.py keeps several.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from allotd.engine.constraints import Block
from allotd.kernels.rows import Ints
from allotd.messages.quantities import resource_of
from allotd.state.groups import Group
from allotd.state.labels import ABSENT, Mask
from allotd.state.pool import Pool
from allotd.state.rules import exclusive_levels, shut_others_out
from allotd.state.shut_out import sums_by_domain
from allotd.state.work import Task


class Headroom(NamedTuple):
    """What some work may still take under one ceiling."""

    node: Group
    key: str
    left: int  # 0 under a ceiling that has been lowered below what runs

    def hosts(self, pool: Pool) -> Mask:
        """Those on which work counts under it."""
        return pool.labelled.hosts(self.key) if self.key in pool.labelled.parts else pool.hosts.present

    def asked_by(self, task: Task) -> int:
        """What a task's own request counts under it, on those hosts."""
        return task.shape.amounts.get(resource_of(self.key), 0) if self.node in task.group.lineage else 0

    def counts_domains_of(self, pool: Pool, task: Task) -> bool:
        """Whether all of the task's domains count under it, in place of its request."""
        is_of_a_resource = resource_of(self.key) in pool.room.columns
        return is_of_a_resource and bool(exclusive_levels(task.shape)) and self.node in task.group.lineage


def turning_on_hosts(group: Group, tasks: Sequence[Task]) -> Sequence[tuple[Group, str, int]]:
    """Those of the group's ceilings that the choice of hosts for these tasks bears on."""
    if group.ceilings and shut_others_out(tasks):
        return [(node, key, limit) for node, key, limit in group.ceilings if key != "tasks"]
    return group.labelled_ceilings


def within_reach(pool: Pool, tasks: Sequence[Task], headrooms: list[Headroom]) -> list[Headroom]:
    """Those that the tasks might go over."""
    if not headrooms:
        return []
    most = pool.shut_out.most_charges(tasks)
    return [headroom for headroom in headrooms if most.get(resource_of(headroom.key), 0) > headroom.left]


def blocks(pool: Pool, task: Task, headrooms: Sequence[Headroom], *, alone: bool = False) -> Iterator[Block]:
    """The hosts on which the task by itself would be over a ceiling. With `alone`, that is as if nothing ran."""
    for headroom in headrooms:
        if headroom.counts_domains_of(pool, task):
            costs = pool.shut_out.cost_of_hosts(headroom.node, headroom.key, alone=alone)
            yield Block(f"quota:{headroom.key}", over_its_domains(pool, task, costs) > headroom.left)
        elif headroom.asked_by(task) > headroom.left:
            yield Block(f"quota:{headroom.key}", headroom.hosts(pool))


def over_its_domains(pool: Pool, task: Task, amounts: Ints) -> Ints:
    """By slot, these hosts' amounts added up over all that the task would have to itself there.

    Where two of its narrower levels overlap outside the widest, the hosts that they share count twice.
    """
    widest, *narrower = [pool.hosts.label(level).codes.astype(np.int64) for level in widest_first(pool, task)]
    in_widest = amounts * (widest != ABSENT)
    total: Ints = sums_by_domain(widest, in_widest)[widest]
    for codes in narrower:
        _, in_both = np.unique(widest << 32 | codes, return_inverse=True)
        beyond_widest = sums_by_domain(codes, amounts)[codes] - sums_by_domain(in_both, in_widest)[in_both]
        total += beyond_widest * (codes != ABSENT)
    return total


def widest_first(pool: Pool, task: Task) -> list[str]:
    """The levels at which it shuts others out. The widest is taken to be that with the fewest domains."""
    return sorted(
        exclusive_levels(task.shape), key=lambda level: (level == "host", len(pool.hosts.label(level).code_of), level)
    )

"""Tries losses of a few hosts, when every task asks for the same and so a host's room is a count.

A loss is a mask with a bit for each host. All tasks have the same hard rules; tasks that are members of the same ones
are a group.

A `books` table has a row of members by domain for each rule that has any, then for each rule a row that counts every
task, then the hosts' room, and last a row of baselines, one for each rule.
"""

from typing import NamedTuple

import numpy as np

from allotd.kernels.compiler import lean_kernel
from allotd.kernels.fit.rules import ALL_MEMBERS, ALL_TASKS, EMPTIEST, UNLIMITED, headroom
from allotd.kernels.rows import Ints

ROOM, GIVES_BACK, USABLE = range(3)  # the rows of `hosts`
GROUP, HOME, TRIGGERS, COUNT = range(4)  # a row of `runs`
MEMBERS, LIMIT = range(2)
NO_DOMAIN = -1  # the last column of a table, which no rule reads
_EVERY_TASK, FREE, _BASELINES = range(-3, 0)  # the last rows of `books`
NONE_LEFT = 0
OUT_OF_LOOKS = -1
_ANY_HOST = -1


class LossModel(NamedTuple):
    hosts: Ints  # a row for each of ROOM, GIVES_BACK and USABLE
    measures: Ints  # by rule
    domains: Ints  # by rule and host
    terms: Ints  # by group and rule: the rule's row in the table of MEMBERS, and its LIMIT
    runs: Ints  # each is so many tasks of a group on one host, with the hosts whose loss displaces them


@lean_kernel
def next_of_same_size(mask: int) -> int:
    """The next higher mask with as many bits set."""
    lowest = mask & -mask
    return (mask + lowest) | (((mask ^ (mask + lowest)) >> 2) // lowest)


@lean_kernel
def _add(domains: Ints, terms: Ints, books: Ints, group: int, host: int, count: int) -> None:
    """Counts so many of a group's tasks on a host, under every rule."""
    for rule in range(len(domains)):
        books[terms[group, rule, MEMBERS], domains[rule, host]] += count
        books[_EVERY_TASK - rule, domains[rule, host]] += count


@lean_kernel
def _copy(source: Ints, target: Ints) -> None:
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            target[row, column] = source[row, column]


@lean_kernel
def _set_baselines(mask: int, model: LossModel, books: Ints, group: int) -> None:
    """Notes each rule's baseline, where it is the same for every domain."""
    hosts, measures, domains, terms, _ = model
    for rule in range(len(measures)):
        row = terms[group, rule, MEMBERS]
        baseline = 0 if measures[rule] == ALL_MEMBERS else UNLIMITED
        for index in range(hosts.shape[1]):
            if measures[rule] == ALL_MEMBERS:
                baseline += books[row, index]
            elif hosts[USABLE, index] and not mask >> index & 1 and domains[rule, index] != NO_DOMAIN:
                baseline = min(baseline, books[row, domains[rule, index]])
        books[_BASELINES, rule] = baseline


@lean_kernel
def _fill(mask: int, model: LossModel, books: Ints, group: int, left: int, first: int) -> int:
    """Places a group's tasks, beginning on host `first` or on _ANY_HOST. Returns the looks, below 0 if stuck."""
    hosts, measures, domains, terms, _ = model
    looks = books.size
    while left:
        _set_baselines(mask, model, books, group)
        # The best host is in the least crowded domains of the rules that balance, and then has the most room.
        best = -1
        best_takes = 0
        best_crowd = 0
        for host in range(hosts.shape[1]):
            takes = books[FREE, host]
            if takes <= 0 or (first != _ANY_HOST and host != first):
                continue
            crowd = 0
            for rule in range(len(measures)):
                domain = domains[rule, host]
                measure = measures[rule]
                there = books[terms[group, rule, MEMBERS], domain]
                baseline = books[_EVERY_TASK - rule, domain] if measure == ALL_TASKS else books[_BASELINES, rule]
                takes = min(takes, headroom(measure, terms[group, rule, LIMIT], there, baseline))
                crowd += there - baseline if measure == EMPTIEST else 0
            is_better = crowd < best_crowd or (crowd == best_crowd and books[FREE, host] > books[FREE, best])
            if takes > 0 and (best < 0 or is_better):
                best = host
                best_takes = min(takes, left)
                best_crowd = crowd
        looks += hosts.shape[1] * (1 + 2 * len(measures))
        if best < 0:
            return -int(looks)
        _add(domains, terms, books, group, best, best_takes)
        books[FREE, best] -= best_takes
        left -= best_takes
        first = _ANY_HOST
    return int(looks)


@lean_kernel
def displace(mask: int, model: LossModel, books: Ints, left: Ints) -> None:
    """Takes the lost hosts and the displaced tasks out of the books. `left` gets each group's count of those."""
    hosts, _, domains, terms, runs = model
    for group in range(len(terms)):
        left[group] = 0
    for run in range(len(runs)):
        if runs[run, TRIGGERS] & mask:
            group = runs[run, GROUP]
            home = runs[run, HOME]
            tasks = runs[run, COUNT]
            _add(domains, terms, books, group, home, -tasks)
            left[group] += tasks
            books[FREE, home] += tasks * hosts[GIVES_BACK, home]
    for host in range(hosts.shape[1]):
        books[FREE, host] *= 1 - (mask >> host & 1)


@lean_kernel
def _place_group(mask: int, model: LossModel, now: Ints, tried: Ints, group: int, left: Ints) -> bool:
    """Places a group's displaced tasks in the books `now`, and returns whether it could. `tried` is scratch space."""
    first_hosts = 0  # under an affinity, the first host decides where the rest must go, so each is tried
    for measure in model.measures:
        if measure == ALL_MEMBERS:
            first_hosts = model.hosts.shape[1]
    for first in range(_ANY_HOST, first_hosts):
        _copy(now, tried)
        looks = _fill(mask, model, tried, group, left[group], first)
        left[-1] -= abs(looks)
        if looks > 0:
            _copy(tried, now)
            return True
    return False


@lean_kernel
def _survives(mask: int, model: LossModel, books: Ints, left: Ints) -> bool:
    """Whether greedy placement finds room for all that a loss displaces. Each group has a turn at going first."""
    standing = books[0]
    now = books[1]
    groups = len(model.terms)
    for leader in range(groups):
        _copy(standing, now)
        displace(mask, model, now, left)
        left[-1] -= now.size + len(model.runs)
        all_placed = True
        for turn in range(groups):
            group = (leader + turn) % groups
            if all_placed and left[group]:
                all_placed = _place_group(mask, model, now, books[2], group, left)
        if all_placed:
            return True
    return False


@lean_kernel
def next_doubtful(mask: int, followers: int, model: LossModel, books: Ints, left: Ints) -> int:
    """The first loss from `mask` on, of its size, after which greedy placement leaves a task over.

    A host in `followers` is the twin of the one before it, and is lost only with that one. `books` is three tables to
    work in. `left` has an entry for each group, and then the looks that may still be taken.
    """
    while mask < 1 << model.hosts.shape[1]:
        if left[-1] < 0:
            return OUT_OF_LOOKS
        loses_a_follower_alone = mask & followers & ~(mask << 1)
        if not loses_a_follower_alone:
            survived = _survives(mask, model, books, left)
            if not survived:
                return mask
        mask = next_of_same_size(mask)
    return NONE_LEFT


def open_books(model: LossModel) -> Ints:
    """The first table is the pool as it stands."""
    hosts, _, domains, terms, runs = model
    rows = terms[:, :, MEMBERS].max(initial=-1) + 1 + len(domains) + 2
    books = np.zeros((3, rows, max(hosts.shape[1] + 1, len(domains))), np.int64)
    books[0, FREE, : hosts.shape[1]] = hosts[ROOM]
    for group, home, _, tasks in runs.tolist():
        _add(domains, terms, books[0], group, home, tasks)
    return books

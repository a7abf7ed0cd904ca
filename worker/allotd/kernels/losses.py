"""Tries losses of a few hosts, when every task asks for the same and so a host's room is a count.

A loss is a mask with a bit for each host. `hosts` has a row for each of ROOM, GIVES_BACK and USABLE. All tasks have
the same hard rules, of `kinds`, and `domains[rule, host]` says where a host lies; tasks that are members of the same
ones are a group, and `terms[group, rule]` is that rule's row in the table of members, and its cap.
Each of `runs` is so many tasks of a group on one host, with the hosts whose loss displaces them.
"""

import numpy as np

from allotd.kernels.compiler import inlined, kernel
from allotd.kernels.rows import Ints

ROOM, GIVES_BACK, USABLE = range(3)
CAP, AFFINITY, BALANCE, EXCLUSIVITY = range(4)
GROUP, HOME, TRIGGERS, COUNT = range(4)
MEMBERS, LIMIT = range(2)
NO_DOMAIN = -1  # the last column of a table, which no rule reads
NONE_LEFT, OUT_OF_LOOKS = 0, -1


@kernel
def next_of_same_size(mask: int) -> int:
    lowest = mask & -mask
    return (mask + lowest) | (((mask ^ (mask + lowest)) >> 2) // lowest)


@inlined
def _add(domains: Ints, terms: Ints, members: Ints, group: int, host: int, count: int) -> None:
    """The last rows of `members` count every task, a row for each rule."""
    for rule in range(len(domains)):
        members[terms[group, rule, MEMBERS], domains[rule, host]] += count
        members[len(members) - 1 - rule, domains[rule, host]] += count


@kernel
def _fill(
    mask: int,
    usable: Ints,
    kinds: Ints,
    domains: Ints,
    terms: Ints,
    members: Ints,
    room: Ints,
    group: int,
    left: int,
    first: int,
) -> int:
    """Places a group's tasks, on host `first` to begin with if that is given. Returns the looks, below 0 if stuck."""
    hosts, looks = len(room), 1
    marks = np.empty(len(kinds), np.int64)
    while left:
        for rule in range(len(kinds)):
            counts = members[terms[group, rule, MEMBERS]]
            marks[rule] = counts[:hosts].sum() if kinds[rule] == AFFINITY else 1 << 40
            for host in range(hosts if kinds[rule] == BALANCE else 0):
                if usable[host] and not mask >> host & 1 and domains[rule, host] != NO_DOMAIN:
                    marks[rule] = min(marks[rule], counts[domains[rule, host]])
        best, most, emptiest = -1, 0, 0
        for host in range(hosts):
            takes, crowd = room[host] if first < 0 or host == first else 0, 0
            for rule in range(len(kinds) if takes > 0 else 0):
                there, limit = members[terms[group, rule, MEMBERS], domains[rule, host]], terms[group, rule, LIMIT]
                if kinds[rule] == CAP:
                    takes = min(takes, limit - there)
                elif kinds[rule] == BALANCE:
                    takes, crowd = min(takes, marks[rule] + limit - there), crowd + there - marks[rule]
                elif there < (marks[rule] if kinds[rule] == AFFINITY else members[-1 - rule, domains[rule, host]]):
                    takes = 0
            if takes > 0 and (best < 0 or crowd < emptiest or (crowd == emptiest and room[host] > room[best])):
                best, most, emptiest = host, takes, crowd
        looks += hosts * (1 + len(kinds))
        if best < 0:
            return -looks
        most = min(most, left)
        _add(domains, terms, members, group, best, most)
        room[best] -= most
        left, first = left - most, -1
    return looks


@kernel
def next_doubtful(
    mask: int, followers: int, looks: Ints, hosts: Ints, kinds: Ints, domains: Ints, terms: Ints, runs: Ints, keys: int
) -> int:
    """The first loss from `mask` on, of its size, after which greedy placement leaves a task over.

    A host in `followers` is the twin of the one before it, and is lost only with that one.
    """
    count, has_affinity = hosts.shape[1], (kinds == AFFINITY).any()
    standing = np.zeros((keys + len(kinds), count + 1), np.int64)
    for run in runs:
        _add(domains, terms, standing, run[GROUP], run[HOME], run[COUNT])
    while mask < 1 << count:
        if not mask & followers & ~(mask << 1):
            members, room, left = standing.copy(), hosts[ROOM].copy(), np.zeros(len(terms), np.int64)
            for run in runs:
                if run[TRIGGERS] & mask:
                    _add(domains, terms, members, run[GROUP], run[HOME], -run[COUNT])
                    left[run[GROUP]] += run[COUNT]
                    room[run[HOME]] += run[COUNT] * hosts[GIVES_BACK, run[HOME]]
            for host in range(count):
                room[host] *= 1 - (mask >> host & 1)
            looks[0] -= members.size + len(runs)
            for group in np.argsort(-left):
                # Under an affinity, the first host decides where the rest must go, so each is tried.
                for first in range(count if has_affinity and left[group] else 0):
                    tried, spare = members.copy(), room.copy()
                    spent = _fill(mask, hosts[USABLE], kinds, domains, terms, tried, spare, group, left[group], first)
                    looks[0] -= abs(spent) + members.size
                    if spent > 0:
                        members, room, left[group] = tried, spare, 0
                        break
                if left[group]:
                    spent = _fill(mask, hosts[USABLE], kinds, domains, terms, members, room, group, left[group], -1)
                    looks[0] -= abs(spent)
                    if spent < 0:
                        return mask
            if looks[0] < 0:
                return OUT_OF_LOOKS
        mask = next_of_same_size(mask)
    return NONE_LEFT

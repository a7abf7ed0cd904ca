"""What a task's rules, and other tasks' exclusivity, make of each host as things stand."""

from collections.abc import Iterator

import numpy as np

from allotd.engine.constraints import Block
from allotd.kernels.rows import EXCLUSIVE, FENCES, TASKS, Ints
from allotd.messages.commands import Rule
from allotd.state.labels import ABSENT, LabelColumn, Mask
from allotd.state.pool import Pool
from allotd.state.rules import Members, rule_key
from allotd.state.work import Task

MOST_MISSES = 1000  # for one soft rule


def cause(name: str, kind: str) -> str:
    return f"rule:{name or kind}"


def cap_of(rule: Rule, members: Members) -> int:
    """The rule's `max`, which for a quorum follows from its members."""
    return max(1, (members.live - 1) // 2) if rule.kind == "quorum" else rule.max


def is_exclusive(rule: Rule) -> bool:
    return rule.kind == "exclusivity" and not rule.soft


def judge(pool: Pool, task: Task, usable: Mask) -> tuple[list[Block], Ints | int]:
    """The hosts that its hard rules block, and how far each host is from what it prefers."""
    blocks: list[Block] = []
    misses: Ints | int = 0
    for rule in task.shape.rules:
        column = pool.hosts.label(rule.level)
        members = pool.rules.members[rule_key(task, rule)]
        counts = np.zeros(len(column.values), np.int64)
        counts[list(members.placed)] = list(members.placed.values())
        excess = _excess(pool, rule, members, counts, column, usable)
        excess[ABSENT] = MOST_MISSES
        if not rule.soft:
            blocks.append(Block(cause(rule.name, rule.kind), (excess > 0).take(column.codes)))
        if rule.kind == "quorum":
            excess[ABSENT + 1 :] = counts[ABSENT + 1 :]
        if rule.soft or rule.kind == "quorum":
            misses = misses + excess.clip(0, MOST_MISSES).take(column.codes)
    return blocks, misses


def _excess(pool: Pool, rule: Rule, members: Members, counts: Ints, column: LabelColumn, usable: Mask) -> Ints:
    """By how many members each domain would break the rule with one more; 0 or less where it would hold."""
    match rule.kind:
        case "affinity":
            return sum(members.placed.values()) - counts
        case "diversity" | "quorum":
            return counts + (1 - cap_of(rule, members))
        case "exclusivity":
            running = np.bincount(column.codes, pool.room.rows[:, TASKS], len(counts))
            return (running > counts).astype(np.int64)
        case "balance":
            domains = column.codes[usable & (column.codes != ABSENT)]
            return counts + (1 - rule.max - (counts[domains].min() if len(domains) else 0))


def shut_out(pool: Pool, task: Task) -> Mask:
    """The hosts in exclusive domains of which this task is not a member."""
    fences = pool.room.rows[:, FENCES] // EXCLUSIVE
    keys = {rule_key(task, rule) for rule in task.shape.rules if rule.kind == "exclusivity"}
    for level in {key[3] for key in keys}:
        column = pool.hosts.label(level)
        ours = np.zeros(len(column.values), np.int64)
        for code in {code for key in keys if key[3] == level for code in pool.rules.members[key].placed}:
            claims = pool.rules.exclusive.get((level, code))
            ours[code] = bool(claims and claims.keys() <= keys)
        fences = fences - ours.take(column.codes)
    return fences > 0


def shut_out_by_name(pool: Pool, task: Task) -> Iterator[Block]:
    """The same hosts, with the rule that is the cause."""
    keys = {rule_key(task, rule) for rule in task.shape.rules}
    domains: dict[tuple[str, str], list[int]] = {}
    for (level, code), claims in pool.rules.exclusive.items():
        for _, kind, name, _ in claims.keys() - keys:
            domains.setdefault((cause(name, kind), level), []).append(code)
    for (name, level), codes in domains.items():
        yield Block(name, np.isin(pool.hosts.labels[level].codes, codes))

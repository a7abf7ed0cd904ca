"""Why a task is on its host: how that host compares with the others that fit, in the order that the engine uses."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from allotd.analysis.asking import as_before_placing
from allotd.answers.explanation import Choice, Ground
from allotd.engine.fit.bias import MISS, NOT_READY, RENTED, SHARED
from allotd.engine.fit.finder import Finder
from allotd.engine.report.tallies import blocks, tally
from allotd.kernels.fit.scan import BLOCKED, host_keys
from allotd.kernels.rows import ALL_FENCES, RANK, SPARE, Ints
from allotd.state.pool import Pool
from allotd.state.work import Task

PARTS_JUDGED = 8  # of a job: the first task of each stands for the rest

_COMPARED: tuple[Ground, ...] = "preference", "ready", "owned", "reserved", "score", "cost", "id"
_IN_WORDS: dict[Ground, str] = {
    "only_host": "it is the only host that fits",
    "last_host": "the task last ran there",
    "preference": "it meets more of the task's preferences and soft rules than {other}",
    "ready": "it is ready, and {other} is provisioning or has lately failed work",
    "owned": "the pool owns it, and {other} is rented",
    "reserved": "it is reserved for the task's group, and {other} is shared",
    "score": "it scores better than {other} under the {strategy} strategy",
    "cost": "it scores the same as {other}, and costs less",
    "id": "it is as good as {other} in every way, and its id comes first",
}


def adopted(pool: Pool) -> Choice:
    return Choice(pool.time, "assigned", "adopted", "it was adopted: it already ran there")


def choice_now(finder: Finder, task: Task) -> Choice:
    """As if the running task were placed again, with all others where they are."""
    return _choice(finder, task, [], "now", None, False)


def choice_then(finder: Finder, task: Task, later: Sequence[Task], last_host: str | None, displaced: bool) -> Choice:
    """Just after the round that assigned the task, and then the `later` ones."""
    return _choice(finder, task, later, "assigned", last_host, displaced)


def _choice(
    finder: Finder,
    task: Task,
    later: Sequence[Task],
    when: Literal["assigned", "now"],
    last_host: str | None,
    displaced: bool,
) -> Choice:
    slot = task.slot
    with as_before_placing(finder, [task, *later]) as fork:
        pool = fork.pool
        room = pool.room
        bias = fork.bias(task, ALL_FENCES & ~SPARE if displaced else ALL_FENCES)
        keys = host_keys(fork.scorer(task).tables, bias, room.ask(task.shape))
        causes = (block for block in blocks(fork, task) if not (displaced and block.cause == "spare"))
        counted = tally(causes, pool.hosts.present)
    fitting = np.flatnonzero(keys < BLOCKED)
    others = fitting[fitting != slot]
    rival = int(others[np.lexsort((room.rows[others, RANK], keys[others]))[0]]) if len(others) else None
    ground: Ground
    if keys[slot] >= BLOCKED:
        ground = "other"
    elif rival is None:
        ground = "only_host"
    elif pool.hosts.by_slot[slot].id == last_host:
        ground = "last_host"
    else:
        ground = _first_difference(pool, keys, slot, rival)
    other = None if rival is None else pool.hosts.by_slot[rival].id
    if ground == "other":
        message = _passed_over(task, when, other if keys[slot] < BLOCKED else None)
    else:
        message = _IN_WORDS[ground].format(other=other, strategy=task.terms.strategy or pool.policy.strategy)
    return Choice(pool.time, when, ground, message, len(fitting), counted, other)


def _first_difference(pool: Pool, keys: Ints, slot: int, rival: int) -> Ground:
    """The first thing in which the task's host differs from its rival, if it is the better in that."""

    def standing(at: int) -> tuple[int, ...]:
        return *_classes(int(keys[at])), keys[at], pool.hosts.price[at], pool.room.rows[at, RANK]

    for ground, ours, theirs in zip(_COMPARED, standing(slot), standing(rival), strict=True):
        if ours != theirs:
            return ground if ours < theirs else "other"
    return "other"


def _classes(key: int) -> tuple[int, int, int, int]:
    """A key's high bits. Its score may be below zero, and must not borrow from them."""
    key += SHARED // 2
    return key // MISS, key & NOT_READY, key & RENTED, key & SHARED


def _passed_over(task: Task, when: str, better: str | None) -> str:
    alone = f"by itself it would go to {better}" if better else "by itself it would not be placed there"
    if when == "now":
        return f"{alone} now, but running tasks are not moved for a better fit"
    return f"{alone}, but it was placed together with {'its job' if task.job else 'the other work of its round'}"

"""Orders the victims for a gang: it makes room for one task after another, each on the cheapest host."""

from collections.abc import Hashable, Iterator

from allotd.engine.reclaim.newcomer import Newcomer
from allotd.engine.reclaim.planner import VictimBatch, in_growing_batches
from allotd.engine.reclaim.victims import Victim
from allotd.kernels.copies import copies_in
from allotd.kernels.rows import Ints
from allotd.state.rules import traits
from allotd.state.work import Task

_MOST_KINDS = 8  # of a gang's tasks, for each of which hosts are cleared in turn


def could_fit_by_evicting(newcomer: Newcomer) -> bool:
    """Whether each kind of its tasks would fit, by amounts alone, if all the candidates left."""
    free = newcomer.candidates.free_without_them()
    for task, count in _kinds_largest_first(newcomer):
        copies = copies_in(free, newcomer.pool.room.ask(task.shape), _most_on_each_host(newcomer, task))
        if copies.sum() < count:
            return False
    return True


def batches_for_gang(newcomer: Newcomer, for_quotas: list[Victim]) -> Iterator[VictimBatch]:
    """The victims to lift, in batches: a few for quotas, those that clear hosts, and then the rest for quotas.

    Each batch is chosen once the one before it has been lifted.
    """
    yield for_quotas[: len(newcomer.tasks)], False
    kinds = _kinds_largest_first(newcomer)
    for task, count in kinds[:_MOST_KINDS]:
        yield from _clear_hosts(newcomer, task, count, is_only_kind=len(kinds) == 1)
        yield [], True
    yield from in_growing_batches(for_quotas)


def _clear_hosts(newcomer: Newcomer, task: Task, count: int, *, is_only_kind: bool) -> Iterator[VictimBatch]:
    """Each batch makes room for one more such task.

    Places are first looked for when there should be room for `count`, and from then on ever more seldom.
    """
    room = newcomer.pool.room
    ask = room.ask(task.shape)
    most = _most_on_each_host(newcomer, task)
    fitting = copies_in(room.rows, ask, most)
    free_beside_those = room.rows - fitting[:, None] * ask
    queue = newcomer.candidates.queue_hosts(fitting < most, free_beside_those, ask, newcomer.costs)
    may_share_a_host = bool(most.max() > 1)

    def victims_on(slot: int) -> list[Victim] | None:
        fitting_now = copies_in(room.rows[slot : slot + 1], ask, most[slot : slot + 1]).item()
        if fitting_now == most[slot]:
            return None
        return newcomer.select_on_host(slot, newcomer.candidates.on_host(slot), ask, fitting_now + 1)

    between_looks = max(count - int(fitting.sum()), 1)
    until_next_look = between_looks
    while True:
        cheapest = queue.cheapest(victims_on, newcomer.costs, may_come_again=may_share_a_host)
        if cheapest is None:
            return
        _, victims = cheapest
        until_next_look -= max([len(victim.tasks) for victim in victims])  # a job makes room on many hosts
        is_worth_a_look = until_next_look <= 0
        yield victims, is_worth_a_look
        newcomer.shares.update_excess()
        if is_worth_a_look:
            between_looks += max(between_looks // 2, 1)
            until_next_look = between_looks
            # With twice the room that this kind needs, it is probably another kind that does not fit.
            if not is_only_kind and copies_in(room.rows, ask, most).sum() >= 2 * count:
                return


def _kinds_largest_first(newcomer: Newcomer) -> list[tuple[Task, int]]:
    """A task of each kind, with how many there are. Kinds of one size keep their order in the gang."""
    totals = newcomer.pool.hosts.totals
    any_has_failed = bool(newcomer.pool.table.rare.failures)
    kinds: dict[Hashable, list[Task]] = {}
    for task in newcomer.tasks:
        kinds.setdefault((task.shape, task.unsuited_hosts) if any_has_failed else task.shape, []).append(task)

    def size(like: list[Task]) -> float:
        return sum(amount / (totals[name] or 1) for name, amount in like[0].shape.request.resources)

    return [(like[-1], len(like)) for like in sorted(kinds.values(), key=size, reverse=True)]


def _most_on_each_host(newcomer: Newcomer, task: Task) -> Ints:
    """How many such tasks each host may take, whatever its room."""
    limits = [rule.max for rule in task.shape.rules if traits(rule).has_fixed_cap and not rule.soft]
    return newcomer.hosts_open_to(task) * min(limits, default=len(newcomer.tasks))

"""Takes many turns in one call of a kernel, for as long as each only puts a plain new task on its best host.

The turns and the hosts are those that the placer would come to one by one, and no steps are spent either way.
It stops at the first work that is of another kind, does not fit, or might eat into a guarantee, and leaves that to
the placer.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from operator import itemgetter
from typing import TypeVar

import numpy as np

from allotd.engine.fit.bias import Filter, reservation_of
from allotd.engine.fit.finder import Finder
from allotd.engine.fit.quotas import unpromised
from allotd.engine.fit.views import View
from allotd.engine.queue.backlog import Backlog
from allotd.engine.queue.lines import PLENTY, Queue, likeness
from allotd.engine.queue.news import News
from allotd.engine.queue.turns import Node, Turns
from allotd.engine.record import RoundRecord
from allotd.engine.work.draft import Draft
from allotd.kernels.queue.bulk import DRAINED, DROPPED, NEXT, NO_PARENT, SCRATCH, STOP, TURN, Kinds, Tree, place_in_turn
from allotd.kernels.rows import ALL_FENCES
from allotd.state.shapes import ONE
from allotd.state.work import Task

Number = TypeVar("Number", int, float)

FEWEST = 32  # tasks, and one more for each group; fewer are placed sooner than they are made into arrays
_BIAS_BYTES = 16 << 20  # that are copied for one call
_MOST_FILTERS = 64
_LARGEST_SUM = 1 << 61  # of one resource, so that no sum overflows


class Bulk:
    """Good for one round, in a pool with no holds or spares."""

    def __init__(self, ledger: RoundRecord, news: News, finder: Finder, backlog: Backlog, draft: Draft) -> None:
        self._pool, self._ledger, self._news = ledger.pool, ledger, news
        self._finder, self._backlog, self._draft = finder, backlog, draft
        self.pause = 0  # turns before it is worth another try; a try costs in proportion to all that is ready

    def place(self, turns: Turns) -> None:
        active = self._backlog.active
        if len(self._pool.waiting) >= FEWEST and sum(len(queue.ready) for queue in active) >= FEWEST + len(active):
            nodes = turns.in_line()
            sums = [self._pool.hosts.totals, *(node.used for node in nodes)]
            if max(max(amounts.values(), default=0) for amounts in sums) < _LARGEST_SUM:
                self._place(turns, nodes)
        self.pause = FEWEST + len(active) + sum(len(queue.ready) for queue in active) // 2

    def _place(self, turns: Turns, nodes: list[Node]) -> None:
        pool, tasks, ends = self._pool, list[Task](), list[tuple[int, int]]()
        keys: list[Hashable] = []  # equal for tasks that the same hosts suit equally
        for node in nodes:
            front = self._plain_front(node.queue) if node.queue else []
            reservation = reservation_of(pool.hosts, front[0].group) if front else ""
            tasks += front
            keys += [(task.shape, reservation) for task in front] if reservation else [task.shape for task in front]
            drained = node.queue and not node.queue.woken and len(front) == len(node.queue.ready)
            ends.append((len(tasks), DRAINED if drained else STOP))
        if len(tasks) < FEWEST:
            return
        kind_of, shapes = self._kinds(keys, tasks)
        if not len(shapes[0]):
            return
        stops, marks = zip(*ends, strict=True)
        listed = np.insert(np.array([kind_of[key] for key in keys]), stops, marks)
        task_at = np.insert(np.arange(len(tasks)), stops, 0)
        starts = [stop + number for number, stop in enumerate((0, *stops[:-1]))]
        columns = pool.room.columns | {"tasks": pool.room.rows.shape[1]}
        tree, placed = _tree(nodes, starts, columns, unpromised(pool)), np.empty((2, len(tasks)), np.int64)
        before = tree[2].copy()

        count = place_in_turn(self._finder.scorer(tasks[0]).tables, tree, shapes, listed, turns.turn, placed)

        in_turn = [tasks[index] for index in task_at[placed[0, :count]].tolist()]
        pool.note_slots(in_turn, placed[1, :count].tolist())
        self._draft.tasks += in_turn
        self._news.changed += count
        for node, start, row, taken in zip(nodes, starts, tree[0].tolist(), (tree[2] - before).tolist(), strict=True):
            node.turn = row[TURN]
            if node.queue and row[NEXT] > start:
                self._served(node.queue, row[NEXT] - start, {name: taken[at] for name, at in columns.items()})
            if node.queue and listed[row[NEXT]] == DROPPED:
                self._backlog.retire(node.queue)
        turns.turn += count
        turns.line_up(self._backlog.active)

    def _served(self, queue: Queue, count: int, amounts: dict[str, int]) -> None:
        del queue.ready[:count]
        self._pool.groups.charge(queue.group, tuple(item for item in amounts.items() if item[1]), 1)
        self._news.charged.add(queue.group)

    def _plain_front(self, queue: Queue) -> list[Task]:
        """Its first tasks that need only room. They still wait: a pass can end only work that has run."""
        pool, parked, front = self._pool, self._backlog.parked, list[Task]()
        usual = pool.policy.strategy
        if queue.woken or not queue.group.covered:
            return front
        queue.ready.sort(key=itemgetter(0))  # which leaves it a heap
        for _, task in queue.ready:
            if type(task) is not Task or task.job or task.attempt or task.slot >= 0:
                break
            if task.shape.has_seat or task.shape.rules or (task.terms.strategy or usual) != usual:
                break
            if queue.lines and (task.id in parked or likeness(pool, task) in queue.lines):
                break
            front.append(task)
        return front

    def _kinds(self, keys: list[Hashable], tasks: list[Task]) -> tuple[dict[Hashable, int], Kinds]:
        """Each key's kind, or STOP; and the kernel's `shapes`."""
        finder, room = self._finder, self._pool.room
        table, examples = finder.views.table_for(finder.scorer(tasks[0])), dict(zip(keys, tasks, strict=True))
        remembered = set(examples)
        if len(examples) >= len(table):  # views for all would only push one another out
            remembered = {key for key, count in Counter(keys).most_common(len(table) - 1) if count > 1}
        most_filters = min(_MOST_FILTERS, max(1, _BIAS_BYTES // (8 * len(room.rows))))
        kind_of, filters, asks = dict.fromkeys(examples, STOP), dict[Filter, int](), []
        found: list[tuple[View | None, int, int]] = []
        for key, task in examples.items():
            self._ledger.working_on = task.id
            view = finder.view(task, ALL_FENCES) if key in remembered else None
            filter = view.filter if view else finder.filter(task)
            if filter.reads_load or (filter not in filters and len(filters) == most_filters):
                break
            kind_of[key] = len(found)
            found.append((view, filters.setdefault(filter, len(filters)), filter.floor))
            asks.append(room.ask(task.shape))
        self._ledger.working_on = None
        kinds = [(finder.views.row_of(view) if view else SCRATCH, bias, floor) for view, bias, floor in found]
        charges = np.column_stack((np.array(asks), np.full(len(asks), ONE)))
        return kind_of, (np.array(kinds), charges, table, np.array([filter.bias for filter in filters]))


def _tree(nodes: list[Node], starts: list[int], columns: dict[str, int], most: dict[str, int]) -> Tree:
    """`most` is what may be placed in all, and becomes the root's ceiling."""
    number, width = {node: index for index, node in enumerate(nodes)}, columns["tasks"] + 1
    rows, heaps, used, limits, scales = [], list[int](), [], [], []
    floors = np.zeros((len(nodes), width), np.int64)
    for node, start in zip(nodes, starts, strict=True):
        parent = number[node.parent] if node.parent else NO_PARENT
        rows.append((parent, node.tier, node.turn, len(heaps), len(node.heap), start, 0))
        heaps += [number[rank[-1]] for rank in node.heap]
        used.append(_by_column(node.used.items(), columns, [0] * width))
        limits.append(_by_column(node.ceilings, columns, [PLENTY] * width))
        scales.append(_by_column(node.scales, columns, [math.inf] * width))
        if node.guaranteed:
            floors[number[node]] = _by_column(node.guaranteed.items(), columns, [PLENTY] * width)
    used[0], limits[0] = [0] * width, _by_column(most.items(), columns, [PLENTY] * width)
    shares = np.empty(len(nodes))
    return np.array(rows), np.array(heaps), np.array(used), np.array(limits), floors, np.array(scales), shares


def _by_column(amounts: Iterable[tuple[str, Number]], columns: dict[str, int], row: list[Number]) -> list[Number]:
    """A resource with no column is on no host, so no task that asks for it is placed here."""
    for name, amount in amounts:
        if name in columns:
            row[columns[name]] = amount
    return row

"""All the work that waits, sorted by what could unblock it.

New work is tried once before it is parked in a line. A line then sleeps until the news concerns it, so a
round costs what changed. The invariant: the first work of a sleeping line cannot be placed, and the
line's reason is true. It can all be rebuilt from the pool.
"""

import heapq

import numpy as np

from allotd.engine.queue.lines import PLENTY, Line, Queue, likeness, order
from allotd.engine.queue.news import News
from allotd.kernels.queue import sift
from allotd.kernels.queue.sift import ARRIVAL, AWAKE, FULL, LIMITED, RESTLESS, SIFTED, STATUS, TRIED, WITNESS
from allotd.kernels.rows import CPU, PORTS
from allotd.messages.codes import WaitReason
from allotd.state.groups import Group
from allotd.state.pool import Pool
from allotd.state.work import Task, Work, after

ANY_HOST = -2  # as a witness: a change to any host may change the reason
_STATUS: dict[WaitReason, int] = {
    "NO_QUOTA": sift.BARRED,
    "QUOTA_TOO_SMALL": sift.BARRED,
    "NO_MATCHING_HOST": sift.UNMATCHED,
    "NO_HOST_LARGE_ENOUGH": sift.UNMATCHED,
    "QUOTA_EXCEEDED": sift.OVER,
    "INSUFFICIENT_RESOURCES": FULL,
    "RULES_UNSATISFIED": RESTLESS,
    "HELD_FOR_OTHERS": RESTLESS,
    "SEARCH_LIMIT": LIMITED,
}
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_COLUMN = {resource: column for column, resource in enumerate(SIFTED)}
_NO_ROOM = [-1] * len(SIFTED)
_FEW_LINES = 8  # so few are all tried, which lets a small round rearrange for each


class Backlog:
    def __init__(self, pool: Pool, news: News, hosts_interact: bool) -> None:
        self.queues: dict[str, Queue] = {}
        self.parked: dict[str, Line] = {}
        self.arrivals: list[Work] = []
        self.active: dict[Queue, None] = {}  # those with something to try
        self.untold: list[Work] = []  # parked, and perhaps owed a reason
        self.retold: set[Line] = set()  # lines whose reason may have changed
        self.stirred: set[str] = set()  # groups whose first in line may have changed
        self.newly_parked: list[Work] = []  # those among them that can time out
        self._pool, self._news, self._hosts_interact = pool, news, hosts_interact
        self._roused: set[Queue] = set()
        self._restless: set[Queue] = set()
        self._hungry: set[Queue] = set()
        self._limited: set[Line] = set()
        self._opened: set[int] = set()  # since the passes last came to rest
        self._room = _NO_ROOM

    def is_waiting(self, work: Work) -> bool:
        pool = self._pool
        if isinstance(work, Task):
            return work.slot < 0 and pool.waiting.get(work.id) is work and not (work.job and work.id in work.job.gang)
        return pool.jobs.get(work.id) is work and bool(work.gang) and pool.tasks[next(iter(work.gang))].slot < 0

    def park(self, work: Work) -> Line:
        if line := self.parked.get(work.id):
            return line
        queue, key = self._queue(work.group), likeness(self._pool, work)
        line = queue.lines.get(key)
        if line is None:
            line = queue.open_line(key, self._pool.tasks_of(work))
            self._roused.add(queue)
        line.insert(work)
        self.parked[work.id] = line
        self.untold.append(work)
        if work.terms.timeout is not None:
            self.newly_parked.append(work)
        if line.head is work:
            self._note_head(line)
        return line

    def unpark(self, work: Work) -> Line | None:
        """Returns its line, if that has more in it."""
        line = self.parked.pop(work.id, None)
        if line is None:
            return None
        line.remove(work)
        if len(line):
            self._note_head(line)
            return line
        line.queue.close_line(line)
        self.stirred.add(line.queue.group.path)
        self._limited.discard(line)
        self.retold.discard(line)
        return None

    def joins_a_line(self, work: Work, queue: Queue) -> bool:
        """Parks new work if like work already waits, whose fate it then shares."""
        return likeness(self._pool, work) in queue.lines and self.park(work) is not None

    def advance(self, work: Work) -> None:
        """Parked work has been placed, so the next in its line is worth a try."""
        if line := self.unpark(work):
            line.queue.mark(line.row, AWAKE)
            heapq.heappush(line.queue.ready, (order(line.head), line.head))

    def put_to_sleep(self, line: Line, reason: WaitReason, witness: int) -> None:
        queue, status = line.queue, _STATUS[reason]
        if status in (sift.OVER, FULL) and any(resource not in _COLUMN for _, resource, _ in queue.group.ceilings):
            status = RESTLESS  # the sieve cannot see that ceiling
        queue.mark(line.row, status)
        queue.table[line.row, TRIED], queue.table[line.row, WITNESS] = self._news.changed, witness
        if status == RESTLESS:
            self._restless.add(queue)
        elif status == FULL:
            self._hungry.add(queue)
        elif status == LIMITED:
            line.pause = min(2 * line.pause, _LONGEST_PAUSE) or _FIRST_PAUSE
            line.retry_at = after(self._pool.time, line.pause)
            self._limited.add(line)
        line.reason = reason
        if reason != line.told:
            self.retold.add(line)
        self.stirred.add(queue.group.path)
        queue.failures += 1
        if len(queue.woken) > _FEW_LINES and queue.failures * 256 >= len(queue.woken):
            rows = np.array(queue.woken, np.int64)
            queue.woken, queue.failures = self._sift(queue, rows, self._most_room(self._opened)).tolist(), 0

    def wake(self) -> None:
        """List, in the active queues, all that the news could help or give another reason."""
        self._admit()
        for queue in [queue for queue in self.active if not queue.group.live]:
            self.retire(queue)  # its group may have left the tree, where it must not take a turn
        if self.parked:
            if self._news.opened:
                self._opened |= self._news.opened
                self._room = list(map(max, self._room, self._most_room(self._news.opened)))
            self._rouse()
            for queue in self._concerned():
                rows = self._sift(queue, np.arange(len(queue.table)), self._room)
                queue.woken, queue.failures = queue.in_order(rows)[::-1].tolist(), 0
                if queue.woken:
                    self.active[queue] = None
        self._roused.clear()
        self._news.take()

    def rest(self) -> None:
        """Nothing is left to try."""
        self._opened, self._room = set(), _NO_ROOM

    def park_the_rest(self) -> None:
        """Line up the new work that has not had its turn."""
        self._admit()
        for queue in self.active:
            for _, work in queue.ready:
                if self.is_waiting(work):
                    self.park(work)
            queue.ready = []
            self._roused.add(queue)

    def forget(self) -> None:
        """Come to the state of a backlog that was just built from the pool."""
        self.park_the_rest()
        self.rest()
        self.active.clear()
        self._limited.clear()
        self.retold.clear()
        for queue in self.queues.values():
            queue.rouse()
            queue.woken = []
            self._roused.add(queue)
            for line in queue.lines.values():
                line.forget()
        self.untold = [work for work in self.untold if work.reason is None]

    def tidy(self) -> None:
        """Drop the stirred queues that are empty."""
        for path in self.stirred:
            if (queue := self.queues.get(path)) and not queue.lines and queue not in self.active:
                self._drop(queue)

    def retire(self, queue: Queue) -> None:
        del self.active[queue]
        if not queue.lines:
            self._drop(queue)

    def next_retry(self) -> float | None:
        return min((line.retry_at for line in self._limited if self._deserves_retry(line)), default=None)

    def _admit(self) -> None:
        waiting, queues, active = self._pool.waiting, self.queues, self.active
        for work in self.arrivals:
            if waiting.get(work.id) is not work and not self.is_waiting(work):
                continue
            queue = queues.get(work.group.path)
            if queue is None or queue.group is not work.group:
                queue = self._queue(work.group)
            if not (queue.lines and self.is_waiting(work) and self.joins_a_line(work, queue)):
                heapq.heappush(queue.ready, (work.arrival - (work.terms.priority << 64), work))
                active[queue] = None
        self.arrivals.clear()

    def _queue(self, group: Group) -> Queue:
        queue = self.queues.get(group.path) or self.queues.setdefault(group.path, Queue(group))
        queue.group = group  # a group that emptied may have been made anew
        return queue

    def _drop(self, queue: Queue) -> None:
        del self.queues[queue.group.path]
        for listed in (self._roused, self._restless, self._hungry):
            listed.discard(queue)

    def _note_head(self, line: Line) -> None:
        line.queue.table[line.row, ARRIVAL] = line.head.arrival
        self.stirred.add(line.queue.group.path)

    def _deserves_retry(self, line: Line) -> bool:
        row = line.queue.table[line.row]
        return bool(row[STATUS] == LIMITED and row[TRIED] < self._news.loosened)

    def _rouse(self) -> None:
        """Wake outright the lines whose quota or hosts are no longer what they were."""
        news, groups = self._news, self._pool.groups
        for path in news.requoted:
            top = groups.root if path == "*" else groups.by_path.get(path)
            for queue in self._queues_under(top) if top else ():
                queue.rouse()
                self._roused.add(queue)
        if news.redescribed:
            changed = np.zeros(self._pool.hosts.slots - ANY_HOST, np.bool_)
            changed[[*news.redescribed, ANY_HOST]] = True
            for queue in self.queues.values():
                statuses, witnesses = queue.table[:, STATUS], queue.table[:, WITNESS]
                queue.rouse(self._hosts_interact or (statuses == sift.UNMATCHED) | changed[witnesses])
                self._roused.add(queue)
        for line in [line for line in self._limited if line.retry_at <= self._pool.time and self._deserves_retry(line)]:
            self._limited.remove(line)
            line.queue.mark(line.row, AWAKE)
            self._roused.add(line.queue)

    def _concerned(self) -> set[Queue]:
        news = self._news
        queues = self._roused | {queue for queue in self.active if queue.lines}
        if news.changed > news.seen:
            self._restless = {queue for queue in self._restless if queue.counts[RESTLESS]}
            queues |= self._restless
            if self._pool.groups.lenders:
                queues.update(q for q in self.queues.values() if q.group.preemptible or q.group.guarded)
        if news.opened:
            self._hungry = {queue for queue in self._hungry if queue.counts[FULL]}
            queues |= self._hungry
        for top in {group.ceilings[-1][0] for group in news.charged if group.ceilings}:
            queues.update(self._queues_under(top))
        return queues

    def _queues_under(self, top: Group) -> list[Queue]:
        return [queue for group in top.subtree() if (queue := self.queues.get(group.path)) and queue.lines]

    def _most_room(self, slots: set[int]) -> list[int]:
        if not slots:
            return _NO_ROOM
        return [*self._pool.room.rows[list(slots), CPU:PORTS].max(axis=0).tolist(), PLENTY]

    def _sift(self, queue: Queue, rows: np.typing.NDArray[np.int64], room: list[int]) -> np.typing.NDArray[np.int64]:
        group, headroom, reclaimable = queue.group, [PLENTY] * len(SIFTED), _NO_ROOM
        for node, resource, limit in group.ceilings:
            if (column := _COLUMN.get(resource)) is not None:
                headroom[column] = min(headroom[column], max(limit - node.used[resource], 0))
        if group.guarded and self._pool.groups.lenders:
            owners = [node for node in group.lineage if node.guaranteed]
            reclaimable = [max(_unused(node, resource) for node in owners) for resource in SIFTED]
        bounds = np.array((headroom, room, reclaimable), np.int64)
        outranks = min(group.preemptible, default=PLENTY)
        return sift.sift(queue.table, rows, bounds, self._news.changed, self._news.loosened, outranks)


def _unused(group: Group, resource: str) -> int:
    return max(group.guaranteed[resource] - group.used[resource], 0) if resource in group.guaranteed else PLENTY

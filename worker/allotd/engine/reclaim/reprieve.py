"""Puts back every lifted victim that the newcomer can do without, those that would lose most first."""

from collections.abc import Callable

from allotd.engine.fit.finder import Place
from allotd.engine.reclaim.grounds import Grounds
from allotd.engine.reclaim.victims import Victim
from allotd.kernels.rows import CPU
from allotd.state.pool import Pool
from allotd.state.rules import binds_outsiders, rules_of, traits
from allotd.state.trial import Trial
from allotd.state.work import Task, one_of_each

Find = Callable[[list[Victim]], list[Place] | None]  # given the victims that are lifted


def by_searching(trial: Trial, lifted: list[Victim], places: list[Place], find: Find, has_rules: bool) -> list[Place]:
    """Shortens `lifted`, and returns the places that remain. Many are tried at once, and then by halves."""
    again = True
    while again:
        again, batches = False, [lifted.copy()] if len(lifted) > 1 else []
        while batches:
            batch = batches.pop()
            spared = set(map(id, batch))
            rest, tasks = (
                [v for v in lifted if id(v) not in spared],
                [task for victim in batch for task in victim.tasks],
            )
            if rest:
                trial.put_back(tasks)
                if found := find(rest):
                    lifted[:], places, again = rest, found, has_rules  # under a rule, that may make another needless
                    continue
                trial.lift(tasks)
            if len(batch) > 1:
                batches += batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return places


def around_places(
    pool: Pool, trial: Trial, lifted: list[Victim], tasks: list[Task], places: list[Place], grounds: Grounds
) -> None:
    """Shortens `lifted` to those that these very places need gone. It takes no search, however large the job."""
    for task, place in zip(tasks, places, strict=True):
        pool.occupy([task], [place])
    used, needed = {slot for slot, _ in places}, list[Victim]()
    ceilings = [
        ceiling for ceiling in tasks[0].group.ceilings if ceiling[1] in grounds.amounts and not tasks[0].started
    ]
    conflicts = _Conflicts(pool, tasks, used)
    for victim in reversed(lifted):
        trial.put_back(victim.tasks)
        if (
            any(task.slot in used and _overfills(pool, task) for task in victim.tasks)
            or any(node.used[key] > limit and node in victim.group.lineage for node, key, limit in ceilings)
            or any(map(conflicts.with_task, victim.tasks))
            or (victim.is_own and not grounds.is_covered(lifted, placed=True))
        ):
            trial.lift(victim.tasks)
            needed.append(victim)
    for task in tasks:
        pool.vacate([task])
    lifted[:] = reversed(needed)


def _overfills(pool: Pool, task: Task) -> bool:
    room, slot, seat = pool.room, task.slot, task.seat
    free, ask = room.rows[slot].tolist(), room.ask(task.shape).tolist()
    if any(has < 0 < asked for has, asked in zip(free[CPU:], ask[CPU:], strict=True)):
        return True
    if seat is None:
        return False
    shares_a_port = any(room.ports_taken[slot][port] > 1 for port in seat.ports)
    return shares_a_port or bool((room.devices[slot] < 0).any() or (room.cells[slot] < 0).any())


class _Conflicts:
    """Whether a rule could forbid a victim to stay beside the newcomer's places."""

    def __init__(self, pool: Pool, tasks: list[Task], used: set[int]) -> None:
        self._hosts, self._used, self._domains = pool.hosts, list(used), dict[str, set[int]]()
        self._rules = {
            key: rule for task in one_of_each(tasks) for key, rule in rules_of(task).items() if not rule.soft
        }
        self._excluding = [rule.level for rule in self._rules.values() if binds_outsiders(rule)]

    def with_task(self, task: Task) -> bool:
        own = rules_of(task) if task.shape.rules else {}
        shared = [key for key in own if key in self._rules]
        levels = [
            *self._excluding,
            *(key.level for key in shared),
            *(r.level for r in own.values() if binds_outsiders(r)),
        ]
        return any(traits(key).gathers for key in shared) or any(self._is_near(task, level) for level in levels)

    def _is_near(self, task: Task, level: str) -> bool:
        codes = self._hosts.label(level).codes
        if level not in self._domains:
            self._domains[level] = set(codes[self._used].tolist())
        return codes.item(task.slot) in self._domains[level]

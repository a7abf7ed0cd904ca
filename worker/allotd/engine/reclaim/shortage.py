"""Works out for which resources a plan evicts. A guarantee allows that for some resources and not for others."""

from collections import Counter
from collections.abc import Sequence

from allotd.engine.reclaim.victims import Victim, tasks_of
from allotd.kernels.rows import Ints
from allotd.messages.quantities import resource_of
from allotd.state.pool import Pool
from allotd.state.rules import shut_others_out
from allotd.state.trial import Trial
from allotd.state.work import Place, Task


def short_resources(pool: Pool, trial: Trial, tasks: list[Task], places: list[Place], lifted: list[Victim]) -> set[str]:
    """The resources that the tasks would lack, in these places or under their ceilings, if the victims stayed."""
    victim_tasks = tasks_of(lifted)
    victim_places = [trial.origins[task] for task in victim_tasks]
    short: set[str] = set()

    freed_by_slot = _asks_by_slot(pool, victim_tasks, victim_places)
    for slot, asked in _asks_by_slot(pool, tasks, places).items():
        free_if_they_stayed = pool.room.rows[slot] - freed_by_slot.get(slot, 0)
        is_lacking = (asked > 0) & (asked > free_if_they_stayed)
        short.update(name for name, column in pool.room.columns.items() if is_lacking[column])

    if not _gpus_of(places).isdisjoint(_gpus_of(victim_places)):
        short.add("gpu")

    charges = total_charges(pool, tasks, places)
    if shut_others_out(tasks):
        short.update(_taken_in_domains(pool, tasks, places, victim_tasks, victim_places))
    for owner, key, ceiling in tasks[0].group.ceilings:
        if key in charges:
            inside = [task for task in victim_tasks if owner in task.group.lineage]
            freed = total_charges(pool, inside, [trial.origins[task] for task in inside]).get(key, 0)
            if owner.used[key] + freed + charges[key] > ceiling:
                short.add(resource_of(key))
    return short


def total_charges(pool: Pool, tasks: Sequence[Task], places: Sequence[Place]) -> dict[str, int]:
    """What these tasks count under quotas in these places. The result is not to be changed."""
    if shut_others_out(tasks):
        return pool.shut_out.charges(tasks, [slot for slot, _ in places])
    if len(tasks) == 1:
        return pool.charges(tasks[0], places[0][0])
    total = Counter[str]()
    for task, (slot, _) in zip(tasks, places, strict=True):
        total.update(pool.charges(task, slot))
    return total


def _taken_in_domains(
    pool: Pool, tasks: list[Task], places: list[Place], victims: list[Task], victim_places: list[Place]
) -> set[str]:
    """The resources of which the victims have some in the domains that the tasks need to themselves."""
    is_needed = pool.shut_out.domains_of(tasks, [slot for slot, _ in places])
    taken: set[str] = set()
    for victim, place in zip(victims, victim_places, strict=True):
        if is_needed[place[0]]:
            taken.update(map(resource_of, total_charges(pool, [victim], [place])))
    return taken - {"tasks"}


def _asks_by_slot(pool: Pool, tasks: list[Task], places: list[Place]) -> dict[int, Ints]:
    asks: dict[int, Ints] = {}
    for task, (slot, _) in zip(tasks, places, strict=True):
        asks[slot] = asks.get(slot, 0) + pool.room.ask(task.shape)
    return asks


def _gpus_of(places: list[Place]) -> set[tuple[int, int]]:
    return {(slot, gpu) for slot, seat in places if seat for gpu in seat.gpus}

"""What must be true of any pool after any round, judged by the naive model."""

import itertools
from contextlib import contextmanager

from allotd.engine.reclaim.preemption import Preemption
from allotd.kernels.rows import FENCES, SPARE
from tests.engine.naive_hosts import demand, lineage
from tests.state.recount import world_of

_MOST_TASKS = 5  # of one piece of work; more would take the brute force too long
_MOST_VICTIMS = 2


def _world(pool):
    world = world_of(pool)
    world.spares = {id for id, host in pool.hosts.by_id.items() if pool.room.rows[host.slot, FENCES] & SPARE}
    return world


def waiting_work(pool):
    """That which could be placed, as far as back-offs and dependencies go."""
    return [work for work in (*pool.jobs.values(), *pool.waiting.values()) if work.state == "waiting"]


def _tasks(pool, world, work):
    return [world.tasks[task.id] for task in pool.tasks_of(work)]


@contextmanager
def _without(tasks):
    places = [task.lift() for task in tasks]
    yield
    for task, place in zip(tasks, places, strict=True):
        task.put(*place)


def check_placements(pool, events, adopted):
    """Each task that the round placed could take its place again, the others being where they are."""
    world = world_of(pool)
    moved = {event["id"] for event in events if event.get("reason") in ("HOST_DRAINING", "JOB_RESTART")}
    members_left = any(event["type"].endswith(".failed") for event in events)
    for event in events:
        if event["type"] != "task.assigned" or (event["attempt"] == 1 and event["id"] in adopted):
            continue
        task = world.tasks[event["id"]]
        host, job = task.host, pool.jobs.get(task.job)
        assert not (job and job.gang and task.attempt == 1), f"a part of {task.job} was left out"
        with _without([task]):
            assert not world.mismatches(task, host) | host.shortages(task), event
            assert (task.gpus, task.cells) in [seat[:2] for seat in host.seats(task)], event
            assert len(set(task.ports) & set(host.free_ports())) == task.request.ports, event
            assert task.id in moved or (world.is_covered(task.group) and not world.limits_in_the_way([task])), event
            passing = ("balance", "quorum") if members_left else ("balance",)  # these hold only at the moment
            excused = {f"rule:{rule.name or rule.kind}" for rule in task.request.rules if rule.kind in passing}
            assert world.broken_rules(task, host) <= excused, event


def check_settled(pool):
    """Nothing waits that could be placed, moved or made room for, and each reason given is true."""
    world = _world(pool)
    _check_spares(pool, world)
    held = sum(len(claim.hosts) for claim in world.claims)
    assert sum(bool(claim.hosts) for claim in world.claims) <= 1 or held <= len(world.hosts) // 10
    for work in waiting_work(pool):
        assert work.deadline is None or work.deadline > pool.time
        if len(tasks := _tasks(pool, world, work)) <= _MOST_TASKS:
            reason = world.reason(work.id, tasks)
            assert work.reason == reason, f"{work.id} was told {work.reason}, but the truth is {reason}"
            _check_nobody_could_give_way(world, work.id, tasks)
    for task in world.running():
        if task.host.state == "draining":
            _check_it_cannot_move(pool, world, task)


def check_rearranging(pool, placed):
    """No other arrangement of the tasks that a round placed would have admitted more."""
    world = world_of(pool)
    movable = [world.tasks[id] for id in placed]
    for work in waiting_work(pool):
        tasks = _tasks(pool, world, work)
        is_balanced = any(rule.kind == "balance" for task in movable for rule in task.request.rules)
        if len(tasks) + len(movable) <= _MOST_TASKS and not is_balanced and world.quotas_allow(work.id, tasks):
            with _without(movable):
                assert not world.can_place(work.id, tasks + movable), f"{work.id} would fit if {placed} were moved"


def check_tallies(pool, events):
    world = _world(pool)
    for event in events:
        if event["type"] == "task.pending" and "hosts" in event:
            assert event["hosts"] == world.tally(world.tasks[event["id"]]), event


def _check_spares(pool, world):
    def load(host):
        return max(1 - host.free(name) / amount for name, amount in host.machine.resources)

    held = {id for claim in world.claims for id in claim.hosts}
    ready = [host for host in world.hosts.values() if host.usable and host.state == "ready"]
    able = [host for host in ready if not host.reserved_for and host.id not in held]
    assert len(world.spares) == min(pool.policy.spares, len(able)), "the number of spares"
    assert world.spares <= {host.id for host in able}
    if world.spares and not any(task.ports or _is_off_the_scale(task) for task in world.running()):
        fullest = max(load(world.hosts[id]) for id in world.spares)
        assert all(load(host) >= fullest - 1e-9 for host in able if host.id not in world.spares), "an emptier host"


def _is_off_the_scale(task):
    return any(not task.host.capacity(name) for name, _ in task.request.resources)


def _check_it_cannot_move(pool, world, task):
    whole = task.job and pool.jobs[task.job].restart == "job"
    tasks = [other for other in world.running() if other.job == task.job] if whole else [task]
    if len(tasks) <= _MOST_TASKS and not any(other.attempt == other.terms.max_attempts for other in tasks):
        spares, world.spares = world.spares, set()
        with _without(tasks):
            assert not world.can_place(task.id, tasks), f"{task.id} could leave {task.host}"
        world.spares = spares


# Preemption


def _victims(world, tasks):
    """Each is a task, or all that runs of a job."""
    taker, asks, found = tasks[0], demand(tasks), {}
    owner = None
    for group in lineage(taker.group):
        floors = [(name, amount) for name, amount in world.guarantee(group).items() if asks[name]]
        if floors and all(world.used(group, name) + asks[name] <= amount for name, amount in floors):
            owner = group
    for task in world.running():
        outranked = task.group == taker.group and task.terms.priority < taker.terms.priority
        if task.terms.preemptible and (outranked or (owner and owner not in lineage(task.group))):
            found.setdefault(task.job or task.id, []).append(task)
    return list(found.values())


def _guarantees_allow(world, tasks, victims):
    """Only what a group does not reach anyway, and the pool does not lack, may end up below its guarantee."""
    usable = [host for host in world.hosts.values() if host.usable]
    asked = {name: amount for name, amount in demand(tasks).items() if name != "tasks"}
    lacking = {name for name, amount in asked.items() if sum(host.free(name) for host in usable) < amount}
    gone = [task for victim in victims for task in victim]
    for victim in victims:
        for group in set(lineage(victim[0].group)) - set(lineage(tasks[0].group)):
            floors = {name: amount for name, amount in world.guarantee(group).items() if demand(victim)[name]}
            unreached = {name for name, amount in floors.items() if world.used(group, name) < amount}
            with _without(gone):
                below = {name for name, amount in floors.items() if world.used(group, name) < amount}
            if below and (below == floors.keys() or below - unreached or below & lacking):
                return False
    return True


def _makes_room(world, id, tasks, victims):
    if not _guarantees_allow(world, tasks, victims):
        return False
    with _without([task for victim in victims for task in victim]):
        return world.quotas_allow(id, tasks) and world.can_place(id, tasks)


def _check_nobody_could_give_way(world, id, tasks):
    victims = _victims(world, tasks)
    few = [chosen for count in range(_MOST_VICTIMS) for chosen in itertools.combinations(victims, count + 1)]
    for chosen in [*few[: 40 // len(tasks) ** 2], victims] if victims else ():
        assert not _makes_room(world, id, tasks, chosen), f"{id} could evict {[victim[0].id for victim in chosen]}"


class WatchedPreemption(Preemption):
    """Judges each plan at the moment when it is made."""

    def __init__(self, ledger, finder, draft, work):
        super().__init__(ledger, finder, draft, work)
        self.watched = finder.pool, work

    def plan(self):
        (pool, work), plan = self.watched, super().plan()
        if plan and len(pool.tasks_of(work)) <= _MOST_TASKS:
            world = _world(pool)
            tasks = _tasks(pool, world, work)
            victims = [[world.tasks[task.id] for task in victim.tasks] for victim in plan.victims]
            assert {*map(frozenset, victims)} <= {*map(frozenset, _victims(world, tasks))}, "not open to eviction"
            assert _makes_room(world, work.id, tasks, victims), "no room even so, or a guarantee is broken"
            for spared in victims:
                others = [victim for victim in victims if victim is not spared]
                assert not _makes_room(world, work.id, tasks, others), f"{work.id} could spare {spared[0].id}"
        return plan

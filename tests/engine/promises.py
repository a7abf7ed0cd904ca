"""What must be true of any pool after any round, judged by the naive model."""

from dataclasses import replace

from allotd.kernels.rows import FENCES, SPARE
from tests.engine.naive import MOST_TASKS, OWED
from tests.engine.naive_hosts import lifted
from tests.engine.naive_victims import missed_victims, must_move
from tests.state.recount import world_of


def _world(pool):
    world = world_of(pool)
    world.spares = {id for id, host in pool.hosts.by_id.items() if pool.room.rows[host.slot, FENCES] & SPARE}
    return world


def waiting_work(pool):
    """That which could be placed, as far as back-offs and dependencies go."""
    return [work for work in (*pool.jobs.values(), *pool.waiting.values()) if work.state == "waiting"]


def _tasks(pool, world, work):
    return [world.tasks[task.id] for task in pool.tasks_of(work)]


def check_placements(pool, events, adopted):
    """Each task that the round placed could take its place again, the others being where they are."""
    world = world_of(pool)
    moved = {event["id"] for event in events if event.get("reason") in ("HOST_DRAINING", "JOB_RESTART")}
    members_left = any(event["type"].endswith(".failed") for event in events)
    came_back = {e.get("job") for e in events if e["type"] == "task.assigned" and e["attempt"] > 1}
    for event in events:
        if event["type"] != "task.assigned" or (event["attempt"] == 1 and event["id"] in adopted):
            continue
        task = world.tasks[event["id"]]
        host, job = task.host, pool.jobs.get(task.job)
        is_partial = job and job.gang and task.attempt == 1 and job.id not in came_back
        assert not is_partial, f"a part of {task.job} was left out"
        with lifted([task]):
            assert not world.mismatches(task, host) | host.shortages(task), event
            assert (task.gpus, task.cells) in [seat[:2] for seat in host.seats(task)], event
            assert len(set(task.ports) & set(host.free_ports())) == task.request.ports, event
            assert task.id in moved or (world.is_covered(task.group) and not world.limits_in_the_way([task])), event
            passing = ("balance", "quorum") if members_left else ("balance",)  # these hold only at the moment
            excused = {f"rule:{rule.name or rule.kind}" for rule in task.request.rules if rule.kind in passing}
            assert world.broken_rules(task, host) <= excused, event


def check_answered(pool, events, is_busy):
    """A job that has just come back is tried for its growth in the next round, which must follow at once."""
    came_back = {e.get("job") for e in events if e["type"] == "task.assigned" and e["attempt"] > 1}
    for work in waiting_work(pool):
        assert work.reason or (is_busy and work.id in came_back), f"{work.id} waits with no answer"


def check_settled(pool):
    """Nothing waits that could be placed, moved or made room for, and each reason given is true."""
    world = _world(pool)
    _check_spares(pool, world)
    for work in waiting_work(pool):
        assert work.deadline is None or work.deadline > pool.time
        if len(tasks := _tasks(pool, world, work)) <= MOST_TASKS:
            reasons, missed = world.reasons(work.id, tasks), missed_victims(world, work.id, tasks)
            assert work.reason in reasons, f"{work.id} was told {work.reason}, not {reasons or 'placed'}"
            assert not missed, f"{work.id} could evict {missed}"
    for task in world.running():
        if must_move(task):
            _check_it_cannot_move(pool, world, task)


def check_rearranging(pool, placed):
    """No other arrangement of the tasks that a round placed would have admitted more."""
    world = world_of(pool)
    movable = [world.tasks[id] for id in placed]
    for work in waiting_work(pool):
        tasks = _tasks(pool, world, work)
        is_balanced = any(rule.kind == "balance" for task in movable for rule in task.request.rules)
        if len(tasks) + len(movable) <= MOST_TASKS and not is_balanced and world.quotas_allow(work.id, tasks, OWED):
            with lifted(movable):
                assert not world.can_place(work.id, tasks + movable, OWED), (
                    f"{work.id} would fit if {placed} were moved"
                )


def check_tallies(pool, events):
    world = _world(pool)
    for event in events:
        if event["type"] == "task.pending" and "hosts" in event:
            world.check_tally(world.tasks[event["id"]], event["hosts"])


def _check_spares(pool, world):
    def load(host):
        sizes = {name: size for name, _ in host.machine.resources if (size := host.capacity(name))}  # less bad GPUs
        return max((1 - host.free(name) / size for name, size in sizes.items()), default=0)

    held = {id for hold in world.holds for id in hold.hosts}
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
    is_paced = (task.job and not whole) or any(rule.name for each in tasks for rule in each.request.rules)
    if len(tasks) <= MOST_TASKS and not is_paced and not any(other.on_last_attempt for other in tasks):
        moved = [replace(each, displaced=True, start_after=world.now + each.grace, limit=None) for each in tasks]
        others, world.tasks = world.tasks, world.tasks | {each.id: each for each in moved}
        with lifted(tasks):
            for each in moved:
                each.host = None
            assert not world.can_place(task.id, moved, OWED), f"{task.id} could leave its host"
        world.tasks = others

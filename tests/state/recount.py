"""Counts a pool's books again from its hosts, tasks and quotas, and compares."""

from collections import Counter

from allotd.kernels.rows import EXCLUSIVE, FENCES, HELD, PORTS, TASKS
from allotd.state.apply.tasks import TASK_OVERHEAD_BYTES
from tests.engine.naive import World
from tests.engine.naive_hosts import DEVICE, Host, Task, demand, lineage


def world_of(pool):
    """The pool in the naive model's terms, places on trial included."""
    world = World()
    world.quotas, world.had_quota = dict(pool.groups.quotas), pool.groups.had_quota
    world.claims = list(pool.holds.claims.values())
    for id, host in pool.hosts.by_id.items():
        world.hosts[id] = Host(id, host.machine, host.state, host.taints, host.reserved_for, host.lapsed)
    for id, task in pool.tasks.items():
        job, seat = task.job and task.job.id, task.seat
        copy = Task(id, task.group.path, task.shape.request, task.terms, job, task.attempt, task.displaced)
        world.tasks[id] = copy
        if task.slot >= 0:
            host = world.hosts[pool.hosts.by_slot[task.slot].id]
            copy.put(host, *((seat.gpus, seat.cells, seat.ports) if seat else ((), (), ())))
    return world


def check_books(pool):
    world = world_of(pool)
    for host in world.hosts.values():
        _check_host(pool, world, host)
    _check_work(pool, world)
    _check_groups(pool, world)
    _check_rules(pool, world)


def _check_host(pool, world, host):
    room, listed = pool.room, pool.hosts.by_id[host.id]
    row = room.rows[listed.slot].tolist()
    assert set(listed.tasks) == {task.id for task in host.tasks}
    assert not (listed.lost and host.tasks)
    assert (row[TASKS], row[PORTS]) == (len(host.tasks), len(host.free_ports()))
    assert {name for task in host.tasks for name, _ in task.request.resources} <= room.columns.keys()
    lent = demand(task for task in host.tasks if task.terms.preemptible)
    for name, column in room.columns.items():
        assert (row[column], room.lent[listed.slot, column]) == (host.free(name), lent[name]), name
    for device in range(host.capacity("gpu") // DEVICE):
        taken = sum(min(task.asks["gpu"], DEVICE) for task in host.tasks if device in task.gpus)
        assert room.devices[listed.slot, device] == DEVICE - taken
    for cell, sizes in enumerate(host.machine.cells):
        taken = [sum(t.in_each_cell(name) for t in host.tasks if cell in t.cells) for name in ("cpu", "memory")]
        assert (room.cells[listed.slot, cell] + taken).tolist() == list(sizes)
    exclusive_levels = {
        rule.level
        for task in world.running()
        for rule in task.request.rules
        if rule.kind == "exclusivity" and not rule.soft
        if host.label(rule.level) is not None and host.label(rule.level) == task.host.label(rule.level)
    }
    assert row[FENCES] // EXCLUSIVE == len(exclusive_levels)
    assert bool(row[FENCES] & HELD) == sum(host.id in claim.hosts for claim in world.claims)


def _check_work(pool, world):
    waiting = [task for task in pool.tasks.values() if not task.running]
    assert {task.id for task in waiting} == set(pool.waiting) == {id for id, t in world.tasks.items() if not t.host}
    assert pool.waiting_bytes == sum(TASK_OVERHEAD_BYTES + len(task.meta) + task.shape.size_bytes for task in waiting)
    for job in pool.jobs.values():
        assert set(job.members) == {task.id for task in world.tasks.values() if task.job == job.id} != set()
        assert job.gang.keys() <= job.members.keys() & pool.waiting.keys()
    waiting_work = pool.waiting.keys() | {job.id for job in pool.jobs.values() if job.gang}
    assert pool.holds.claims.keys() | pool.holds.setbacks.keys() <= waiting_work
    for claim in world.claims:
        tasks = [world.tasks[task.id] for task in pool.tasks_of(pool.work(claim.id))]
        assert claim.amounts == demand(tasks)


def _check_groups(pool, world):
    named = {*world.quotas, *(task.group for task in world.tasks.values())} - {"*"}
    assert set(pool.groups.by_path) == {path for leaf in named for path in lineage(leaf)}
    for path, group in pool.groups.by_path.items():
        inside = [task for task in world.tasks.values() if path in lineage(task.group)]
        own = [task for task in inside if task.host and task.group == path]
        assert dict(group.used) == demand(task for task in inside if task.host)
        assert pool.groups.accounts.named(pool.groups.accounts.table.used[group.leaf]) == demand(own)
        assert group.waiting == sum(not task.host for task in inside)
        assert group.covered == world.is_covered(path)
        assert {id for ids in group.preemptible.values() for id in ids} == {t.id for t in own if t.terms.preemptible}
    if pool.groups.guarantors:
        assert dict(pool.groups.root.used) == demand(world.running())
        for name in ("cpu", "memory"):
            unused = sum(world.unused_guarantee(group, name) for group in world.subgroups(""))
            assert pool.groups.root.below.get(name, 0) == unused
    usable = [Counter(dict(host.machine.resources)) for host in world.hosts.values() if host.usable]
    assert pool.hosts.totals == sum(usable, Counter())


def _check_rules(pool, world):
    live, placed = Counter(), Counter()
    for task in world.tasks.values():
        for rule in task.request.rules:
            key = lineage(task.group)[0] if rule.name else task.job or task.id, rule.kind, rule.name, rule.level
            live[key] += 1
            if task.host and (domain := task.host.label(rule.level)) is not None:
                placed[key, domain] += 1
    assert {key: members.live for key, members in pool.rules.members.items()} == live
    assert placed == {
        (key, pool.hosts.label(key[3]).values[code]): count
        for key, members in pool.rules.members.items()
        for code, count in members.placed.items()
    }

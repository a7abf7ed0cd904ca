"""Counts a pool's books again from its hosts, tasks and quotas, and compares."""

import math
from collections import Counter

import numpy as np

from allotd.kernels.lives import TASK_OVERHEAD_BYTES
from allotd.kernels.rows import EXCLUSIVE, FENCES, HELD, PORTS, TASKS
from allotd.kernels.tasks import ENDED, HAS_HOME
from allotd.kernels.times import after
from allotd.state.rules import shut_others_out
from allotd.state.work import FINISHED
from tests.engine.naive import Hold, World
from tests.engine.naive_hosts import DEVICE, Host, Stop, Task, demand, lineage

_OF_A_HOST = "machine", "state", "taints", "reserved_for", "bad_gpus", "down_at", "lapsed", "silent", "left"
_OF_A_HOST += "fault", "awaits_executor"
_OF_A_TASK = "terms", "attempt", "displaced", "since", "start_after", "excused", "began"


def world_of(pool):
    """The pool in the naive model's terms, places on trial included."""
    world = World()
    world.quotas, world.had_quota = dict(pool.groups.quotas), pool.groups.had_quota
    world.now = pool.time
    world.hold_after = pool.policy.hold_after
    world.holds = [_hold_of(pool, claim) for claim in pool.holds.claims.values()]
    world.priority_holds = [_hold_of(pool, claim) for claim in pool.holds.by_priority.claims.values()]
    for id, host in pool.hosts.by_id.items():
        fields = {name: getattr(host, name) for name in _OF_A_HOST}
        world.hosts[id] = Host(id, **fields, on_probation=host.probation_ends is not None)
    for id, task in pool.tasks.items():
        job, seat = task.job and task.job.id, task.seat
        fields = {name: getattr(task, name) for name in _OF_A_TASK}
        copy = world.tasks[id] = Task(id, task.group.path, task.shape.request, job=job, limit=task.time_limit, **fields)
        copy.has_begun, copy.longest_grace = not task.postponement, task.grace
        copy.unsuited = task.unsuited_hosts
        if job and task.job.restart == "job":
            finished = {id.rpartition("/")[0] for id, ending in task.job.retired.items() if ending == FINISHED}
            copy.lacks_a_rank = id.rpartition("/")[0] in finished
        if task.slot >= 0:
            host = world.hosts[pool.hosts.by_slot[task.slot].id]
            copy.put(host, *((seat.gpus, seat.cells, seat.ports) if seat else ((), (), ())))
    for stop in pool.stops.by_attempt.values():
        asks = dict(stop.request.resources)
        world.stops.append(Stop(stop.id, stop.attempt, stop.job, world.hosts[stop.host], stop.until, asks, (), ()))
    return world


def _hold_of(pool, claim):
    needs = {id: dict(amounts) for id, amounts in claim.hosts.items()}
    return Hold.of(claim, pool.work(claim.id), claim.group, needs)


def check_books(pool):
    world = world_of(pool)
    for host in world.hosts.values():
        _check_host(pool, world, host)
    _check_work(pool, world)
    _check_table(pool)
    _check_states(pool)
    _check_starts_and_stops(pool, world)
    _check_groups(pool, world)
    _check_rules(pool, world)


def _check_host(pool, world, host):
    room, listed = pool.room, pool.hosts.by_id[host.id]
    row = room.rows[listed.slot].tolist()
    in_order = sorted((pool.tasks[task.id] for task in host.tasks), key=lambda task: task.started)
    assert pool.tasks_on(listed.slot) == in_order
    assert not (listed.lost and host.tasks)
    assert (row[TASKS], row[PORTS]) == (len(host.tasks), len(host.free_ports()))
    assert {name for task in host.tasks for name, _ in task.request.resources} <= room.columns.keys()
    lent = demand(task for task in host.tasks if task.terms.preemptible)
    for name, column in room.columns.items():
        assert (row[column], room.lent[listed.slot, column]) == (host.free(name), lent[name]), name
    for device in host.good_devices():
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
    assert bool(row[FENCES] & HELD) == sum(host.id in hold.hosts for hold in world.holds)


def _check_work(pool, world):
    waiting = [task for task in pool.tasks.values() if not task.running]
    assert {task.id for task in waiting} == set(pool.waiting) == {id for id, t in world.tasks.items() if not t.host}
    assert pool.table.waiting_bytes == sum(
        TASK_OVERHEAD_BYTES + len(task.meta) + task.shape.size_bytes for task in waiting
    )
    for job in pool.jobs.values():
        assert set(job.members) == {task.id for task in world.tasks.values() if task.job == job.id} != set()
        assert (job.gang | job.deferred).keys() <= job.members.keys() & pool.waiting.keys()
        assert job.gang or not job.deferred
    waiting_work = pool.waiting.keys() | {job.id for job in pool.jobs.values() if job.gang}
    may_move = {t.id for t in world.running() if t.host.state == "draining" or (t.job and pool.jobs[t.job].mending)}
    assert pool.holds.claims.keys() | pool.holds.history.setbacks.keys() <= waiting_work | may_move
    assert pool.holds.by_priority.claims.keys() <= waiting_work
    for hold in world.holds:
        tasks = [world.tasks[task.id] for task in pool.tasks_of(pool.work(hold.id))]
        held = {key: n for key, n in hold.amounts.items() if "[" not in key}
        if shut_others_out(pool.tasks_of(pool.work(hold.id))):  # the rest of its domains will count as its use
            assert all(held[key] >= n for key, n in demand(tasks).items())
        else:
            assert held == demand(tasks)


def _check_table(pool):
    """What the columns repeat of a submission, and what is worked out from them."""
    table, columns = pool.table, pool.table.columns
    assert [task for task in table.by_row if task] == sorted(pool.tasks.values(), key=lambda task: task.row)
    assert (columns.state != ENDED).sum() == len(pool.tasks)
    for task in pool.tasks.values():
        row, terms = task.row, task.terms
        assert (columns.account[row], columns.priority[row]) == (task.group.leaf, terms.priority)
        assert table.asks(np.array([row]))[0].tolist() == pool.room.ask(task.shape).tolist()
        assert table.job_sizes[columns.job[row]] == (len(task.job.members) if task.job else 1)
        assert task.host == task.slot
        assert bool(task.flags & HAS_HOME) == (task.last_host is not None)
        has_an_end = task.time_limit and task.began < math.inf
        assert task.ends == (after(task.began, task.time_limit) if has_an_end else math.inf)
        assert columns.limit_due[row] == (task.ends if task.answer_by is None else math.inf)
    assert (table.first_limit() or math.inf) == columns.limit_due.min(initial=math.inf)
    live = Counter(task.shape for task in pool.tasks.values())
    assert all(pool.shapes.table.live[shape.row] == live[shape] for shape in pool.shapes.values())
    assert live.keys() <= set(pool.shapes.values())
    assert {row for column in table.rare for row in column} <= {task.row for task in pool.tasks.values()}


def _check_states(pool):
    blocked = {}
    for work in (*pool.tasks.values(), *pool.jobs.values()):
        if work.id in pool.jobs:
            assert (work.state == "running") == (not work.gang), work.id
        else:
            assert (work.state == "running") == (work.slot >= 0), work.id
            assert (work.state == "in gang") == bool(work.job and work.id in work.job.gang | work.job.deferred), work.id
        assert work.state not in ("drafted", "ended"), work.id
        assert (work.state == "blocked") == bool(work.blockers), work.id
        for id in work.blockers or ():
            assert id in work.terms.dependencies
            blocked.setdefault(id, set()).add(work.id)
    assert blocked.keys() <= pool.tasks.keys() | pool.jobs.keys()
    assert blocked == {id: {work.id for work in works} for id, works in pool.dependents.items()}


def _check_starts_and_stops(pool, world):
    for task in pool.tasks.values():
        assert task.attempts_left == world.tasks[task.id].attempts_left, task.id
        assert task.running or (task.postponement, task.answer_by, task.cut_grace) == (None, None, None), task.id
        assert not (task.postponement and task.answer_by), task.id
        assert not task.postponement or task.postponement.begins > pool.time, task.id
    by_host, by_work = {}, {}
    for key, stop in pool.stops.by_attempt.items():
        assert stop.until > pool.time and not pool.hosts.by_id[stop.host].lost, stop
        by_host.setdefault(stop.host, {})[key] = stop
        for id in filter(None, (stop.id, stop.job)):
            by_work.setdefault(id, {})[key] = stop
    assert (pool.stops.by_host, pool.stops.by_work) == (by_host, by_work)
    assert all(kind.streaks and kind.streaks.keys() <= world.hosts.keys() for kind in pool.streaks.kinds.values())


def _check_groups(pool, world):
    assert set(pool.groups.by_path) == world.groups()
    assert set(pool.groups.accounts.rows) == world.groups() | pool.groups.accounts.idle.keys()
    for path, group in pool.groups.by_path.items():
        inside = [task for task in world.tasks.values() if path in lineage(task.group)]
        own = [task for task in inside if task.host and task.group == path]
        assert {name: n for name, n in group.used.items() if "[" not in name} == world.use(
            task for task in inside if task.host
        )
        assert pool.groups.accounts.named(pool.groups.accounts.table.used[group.leaf]) == world.use(own)
        postponed = pool.groups.accounts.table.postponed[pool.groups.accounts.rows[path]]
        assert pool.groups.accounts.named(postponed) == demand(task for task in inside if not task.has_begun)
        assert group.grace == (None if world.longest_grace(path) == math.inf else world.longest_grace(path))
        assert group.waiting == sum(not task.host for task in inside)
        waiting_in = {(*lineage(task.group), "")[len(group.lineage)] for task in inside if not task.host}
        assert pool.groups.accounts.waiting_children[group.account] == len(waiting_in)
        assert (group.time_limit or math.inf) == world.longest_limit(path)
        assert group.covered == world.is_covered(path)
        assert group.preemptible == Counter(task.terms.priority for task in own if task.terms.preemptible)
        assert all(group.used[key] == world.used(path, key) for key in pool.labelled.parts)
    assert dict(pool.groups.root.used) == world.use(world.running())
    lent = (world.shut_out(host) for host, payer in world.payers().items() if payer.terms.preemptible)
    assert dict(pool.groups.root.lent) == sum(lent, demand(t for t in world.running() if t.terms.preemptible))
    assert pool.groups.owners.keys() == set(filter(world.guarantee, world.groups()))
    assert pool.hosts.totals == world.totals()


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

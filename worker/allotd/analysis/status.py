"""A pool at a glance: its hosts, its groups against their quotas, and its waiting work by reason."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from operator import attrgetter
from typing import get_args

import numpy as np

from allotd.analysis.redaction import HOST_FAULT
from allotd.analysis.rentals import rentals_status
from allotd.analysis.scope import Scope
from allotd.answers.status import (
    GroupStatus,
    HoldStatus,
    HostsStatus,
    KeptRoom,
    PoolStatus,
    ResourceStatus,
    TenantStatus,
    TenantTopics,
)
from allotd.engine.reserve.enforce import kept
from allotd.kernels.rows import CPU
from allotd.messages.codes import HostState, WaitReason
from allotd.messages.events import Number
from allotd.messages.quantities import plain, resource_order
from allotd.state.claim import Claim
from allotd.state.groups import Group
from allotd.state.hosts import Host
from allotd.state.pool import Pool
from allotd.state.shapes import ONE

_HOSTS_NAMED = 20


def status(
    pool: Pool,
    scope: Scope,
    reasons: dict[WaitReason, int],
    tenants: Mapping[str, TenantTopics],
    most_groups: int | None,
    now: float,
) -> PoolStatus:
    """Of too many groups it keeps the busiest."""
    out_of_service = sorted((pool.hosts.by_slot[slot] for slot in pool.hosts.unusable), key=attrgetter("id"))
    doubted = sorted((pool.hosts.by_slot[slot] for slot in pool.hosts.doubted), key=attrgetter("id"))
    seen = list(filter(scope.sees_group, pool.groups.by_path.values()))
    groups = seen if most_groups is None else heapq.nsmallest(most_groups, seen, key=busiest_first)
    table = pool.table
    stopping = (stop for stop in pool.stops.by_attempt.values() if stop.until > max(now, pool.time))
    return PoolStatus(
        round=pool.round,
        seq=pool.seq,
        time=pool.time,
        hosts=hosts_status(pool),
        resources=resources_status(pool),
        running=table.running if scope.tenant is None else sum(map(scope.owns, table.at(table.running_rows()))),
        waiting=sum(reasons.values()),
        reasons=reasons,
        group_count=len(seen),
        groups=[group_status(pool, group, now) for group in sorted(groups, key=lambda group: group.path.split("/"))],
        remembered=_idle_shares(pool, scope, most_groups, now),
        kept={path: room for path, room in kept_room(pool).items() if scope.owns_group(path)},
        holds=[_hold_status(scope, claim) for claim in pool.holds.claims.values() if scope.owns_id(claim.id)],
        probation={host.id: probation_ends(pool, host) for host in out_of_service if is_on_probation(host)},
        down_at={host.id: host.down_at for host in out_of_service if host.down_at is not None},
        failing=[host.id for host in out_of_service if host.failing_kind],
        doubted={host.id: ends for host in doubted if (ends := doubt_ends(pool, host))},
        faults={host.id: HOST_FAULT if scope.tenant else host.fault for host in out_of_service if host.fault},
        not_begun=sum(scope.owns(table.by_row[row]) for row in table.rare.postponement),
        overdue=sum(scope.owns(table.by_row[row]) for row in table.rare.answer_by),
        stopping=sum(scope.owns_id(stop.id) for stop in stopping),
        tenants=tenants_status(pool, scope, tenants),
        rented=rentals_status(pool, now),
    )


def tenants_status(pool: Pool, scope: Scope, topics: Mapping[str, TenantTopics]) -> list[TenantStatus]:
    """Those in trouble come first, and then those that are furthest behind."""

    def worst_first(id: str) -> tuple[bool, int, str]:
        its = topics.get(id) or TenantTopics(0)
        return not (its.trouble or its.events_trouble or its.stalled_seconds), -its.lag, id

    ids = sorted(pool.tenants, key=worst_first) if scope.tenant is None else [scope.tenant]
    return [TenantStatus(id, pool.tenants[id].group, pool.tenants[id].user, topics.get(id)) for id in ids]


def busiest_first(group: Group) -> tuple[int, int, str]:
    """By waiting tasks, then by running ones."""
    return -group.waiting, -group.used.get("tasks", 0), group.path


def is_on_probation(host: Host) -> bool:
    return host.probation_ends is not None or (host.lapsed and host.probation > 0)


def why_unattended(host: Host) -> str | None:
    """Why the host takes no work whatever its state, in words that can follow "is"."""
    if host.lapsed:
        return "lost, because its lease ran out"
    if host.left:
        return "without an executor"
    if host.fault:
        return f"unable to run tasks: {host.fault}"
    if host.failing_kind:
        return "on probation, because work that runs well elsewhere keeps failing there"
    return None if host.probation_ends is None else "on probation, because its lease keeps running out"


def attempts_on(pool: Pool, host: Host, now: float) -> int:
    """Those that run or are stopping there. A host is empty only without either."""
    return pool.count_on(host.slot) + len(pool.stops.on(host.id, now))


def probation_ends(pool: Pool, host: Host) -> float | None:
    return None if host.probation_ends is None or host.lapsed else host.probation_ends + pool.missed


def doubt_ends(pool: Pool, host: Host) -> float | None:
    """A doubt is worth telling only while the host takes work."""
    return None if host.doubt_ends is None or not host.attended else host.doubt_ends + pool.missed


def promised_start(claim: Claim) -> float | None:
    """A hold on quota alone promises no host."""
    return claim.starts_by if claim.hosts else None


def _hold_status(scope: Scope, claim: Claim) -> HoldStatus:
    hosts = sorted(claim.hosts)
    return HoldStatus(
        scope.own_id(claim.id), claim.group, hosts[:_HOSTS_NAMED], len(hosts), list(claim.groups), promised_start(claim)
    )


def kept_room(pool: Pool) -> dict[str, KeptRoom]:
    found = {}
    for owner, room in kept.choose(pool).items():
        hosts = sorted({pool.hosts.by_slot[slot].id for slot in room.slots.tolist()})
        amounts = pool.room.amounts(room.amounts.sum(axis=0))
        found[owner.path] = KeptRoom(in_plain_units(amounts), hosts[:_HOSTS_NAMED], len(hosts))
    return dict(sorted(found.items()))


def hosts_status(pool: Pool) -> HostsStatus:
    hosts = pool.hosts
    states = Counter[HostState]("down" if (h := hosts.by_slot[slot]).lost else h.state for slot in hosts.unusable)
    states["provisioning"] = int(np.count_nonzero(hosts.usable & hosts.provisioning))
    states["ready"] = len(hosts.by_id) - states.total()
    in_order = {state: states[state] for state in get_args(HostState)}
    on_probation = sum(hosts.by_slot[slot].probation_ends is not None for slot in hosts.unusable)
    faulty = sum(bool(hosts.by_slot[slot].fault) for slot in hosts.unusable)
    held = len(pool.holds.on_slot)
    return HostsStatus(len(hosts.by_id), in_order, len(overcommitted(pool)), held, on_probation, faulty)


def overcommitted(pool: Pool) -> list[int]:
    """The slots of the hosts that are charged more than they have, in all or on one device or cell."""
    room = pool.room
    short = (room.rows[:, CPU:] < 0).any(axis=1) | (room.devices < 0).any(axis=1) | (room.cells < 0).any(axis=(1, 2))
    slots: list[int] = np.flatnonzero(short & pool.hosts.present).tolist()
    return slots


def resources_status(pool: Pool) -> dict[str, ResourceStatus]:
    hosts, room = pool.hosts, pool.room
    alive = hosts.present & ~hosts.mask(slot for slot in hosts.unusable if hosts.by_slot[slot].lost)
    found = {}
    for name in sorted(room.columns, key=resource_order):
        capacity, free = room.capacity[:, room.columns[name]], room.rows[:, room.columns[name]]
        free = free - room.shut_out[:, room.columns[name]]
        # Summed as Python's integers, which do not overflow.
        totals = [
            sum(part.tolist()) for part in (capacity[alive], (capacity - free)[alive], free[hosts.usable].clip(0))
        ]
        if any(totals):
            found[name] = ResourceStatus(*(plain(name, total) for total in totals))
    return found


def group_status(pool: Pool, group: Group, now: float = 0.0) -> GroupStatus:
    quota, remembered = group.quota, _remembered(pool, group.path, now)
    return GroupStatus(
        group.path,
        group.used.get("tasks", 0) // ONE,
        group.waiting,
        in_plain_units((name, amount) for name, amount in group.used.items() if amount),
        in_plain_units(quota.max),
        in_plain_units(quota.guaranteed),
        quota.tier,
        plain("weight", quota.weight),
        group.covered,
        in_plain_units((name, round(amount)) for name, amount in remembered.items() if round(amount)),
        _share(pool, group.used),
        _share(pool, remembered),
        quota.grace,
    )


def _idle_shares(pool: Pool, scope: Scope, most: int | None, now: float) -> dict[str, float]:
    """Of those that were last active."""
    paths = sorted(islice(filter(scope.owns_group, reversed(pool.groups.accounts.idle)), most))
    return {path: share for path in paths if (share := _share(pool, _remembered(pool, path, now)))}


def _remembered(pool: Pool, path: str, now: float) -> dict[str, float]:
    """It goes on fading, or growing, between rounds."""
    return pool.groups.accounts.remembered(path, max(now, pool.time), pool.policy.half_life)


def _share(pool: Pool, amounts: Mapping[str, float]) -> float:
    return round(
        max((amounts.get(name, 0) / total for name, total in pool.hosts.totals.items() if total), default=0), 6
    )


def in_plain_units(amounts: Iterable[tuple[str, int]]) -> dict[str, Number]:
    return {name: plain(name, amount) for name, amount in sorted(amounts, key=lambda pair: resource_order(pair[0]))}

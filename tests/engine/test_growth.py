"""Nothing that the engine keeps grows without bound, while all that a pool has comes and goes."""

from collections import Counter, deque

import numpy as np
import pytest

from allotd.engine import timers
from allotd.messages import limits
from allotd.state import mix, shapes
from tests.engine.kit import (
    Bench,
    cancel,
    cancel_job,
    crash,
    host,
    job,
    part,
    policy,
    quota,
    remove,
    rule,
    task,
    unquota,
    update,
)

DAY = 86_400


def sizes(root):
    """How many entries can be reached, by the class and field that lead to them."""
    found, seen, left = Counter(), set(), deque([("", root)])
    while left:
        path, value = left.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray):
            found[path] += value.size
        elif isinstance(value, dict | list | tuple | set | frozenset | deque):
            found[path] += len(value)
            left += ((path, item) for item in (*value, *(value.values() if isinstance(value, dict) else ())))
        elif type(value).__module__.startswith("allotd."):
            names = getattr(value, "__dict__", None) or getattr(value, "__struct_fields__", None) or value.__slots__
            left += ((f"{type(value).__name__}.{name}", getattr(value, name, None)) for name in names)
    return found


def come_and_go(pool, n):
    """Every name in it is new, and all that it brings has gone by the next day."""
    team, oak, rules = f"team{n}", f"oak{n}", [rule("exclusivity", level=f"row{n}", name=f"db{n}")]
    offers = {"resources": {"cpu": 4, f"dongle{n}": 2}, "labels": {f"row{n}": n}, "taints": [f"new{n}"], "lease": 10**9}
    asks = {"resources": {"cpu": 1, f"dongle{n}": 1}, "tolerate": [f"new{n}"], "rules": rules}
    terms = {"group": f"{team}/user{n}", "time_limit": 10**8, "timeout": 10**8, "max_attempts": 5, "preemptible": True}
    floors = quota(team, guaranteed={"cpu": 1, f"cpu[row{n}={n}]": 1}), quota(f"{team}/*", max={"cpu": 4})
    pool.send(host(oak) | offers, floors, [task(f"{name}{n}", **terms) | asks for name in "ab"], at=n * DAY)
    pool.send(task(f"c{n}", after=[f"a{n}", f"b{n}"], **terms), task(f"d{n}", after=["for ever"], **terms))
    pool.send(job(f"j{n}", part("p", 2) | asks, **terms), crash(f"a{n}"))
    pool.send(update(oak, state="draining", down_at=10**9), at=n * DAY + 1_000)
    pool.send(cancel(f"b{n}"), cancel(f"a{n}"), cancel(f"d{n}"), cancel_job(f"j{n}"), cancel(f"never{n}"))
    pool.send(remove(oak), unquota(team), unquota(f"{team}/*"))
    assert list(pool.pool.tasks) == ["for ever"]


@pytest.fixture
def small_limits(monkeypatch):
    for name in ("ENDED_IDS", "IDLE_GROUPS", "USAGE_DAYS", "LABELLED_KEYS", "RESOURCE_NAMES", "RECENT_MISHAPS"):
        monkeypatch.setattr(limits, name, 10)
    monkeypatch.setattr(timers, "_LEAST_TO_SWEEP", 5)
    monkeypatch.setattr(shapes, "_UNUSED_KEPT", 5)
    monkeypatch.setattr(mix, "PLAIN_SAMPLES", 16)


def test_groups_resources_hosts_rules_and_dependencies_leave_nothing_behind(small_limits):
    pool, peaks = Bench(policy(hold_after=100), quota("default"), host("elm"), task("for ever")), [Counter(), Counter()]
    for n in range(1, 60):
        come_and_go(pool, n)
        peaks[n >= 30] |= sizes(pool.engine) if n % 30 >= 24 else Counter()
    assert {event["reason"] for event in pool.of("message.rejected")} <= {"UNKNOWN_ID"}
    assert {path: (peaks[0][path], size) for path, size in peaks[1].items() if size > 1.2 * peaks[0][path] + 5} == {}

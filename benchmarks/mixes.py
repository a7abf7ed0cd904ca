"""What ordinary situations cost `allotd simulate` on 10,000 hosts, in times the cost of placing a plain task."""

import random
from collections.abc import Callable, Iterator

from benchmarks.figures import Figure
from benchmarks.in_process import Bench, SimulatedBench
from benchmarks.workload import GIB, Message, finish, submission

_HOSTS, _CORES, _PER_RACK = 10_000, 64, 40
_EIGHTH = {"cpu": _CORES // 8, "memory": 16 * GIB}
_ROUNDS = 300


def _pool(*setup: Message, gpus: int = 0) -> Bench:
    size = {"cpu": _CORES, "memory": 256 * GIB} | ({"gpu": gpus} if gpus else {})
    models = [{"model": f"m{n % 4}"} if gpus else {} for n in range(_HOSTS)]
    labels = ({"rack": f"r{n // _PER_RACK}", "zone": f"z{n // _PER_RACK % 3}"} | models[n] for n in range(_HOSTS))
    hosts = [{"type": "host.set", "id": f"h{n}", "resources": size, "labels": own} for n, own in enumerate(labels)]
    return SimulatedBench([*hosts, *setup])


def _stream(count: int, more: Callable[[int], Message] = lambda _: {}, gpu_every: int = 0) -> list[Message]:
    draw, tasks = random.Random(0), []
    for n in range(count):
        resources: Message = {"cpu": draw.choice((1, 2, 4, 8)), "memory": draw.randint(1, 25) * GIB}
        resources |= {"gpu": draw.choice((0.5, 1))} if gpu_every and n % gpu_every == 0 else {}
        tasks.append(submission(f"t{n}", f"g{n // 10 % 100}", resources) | more(n))
    return tasks


def _eighths(count: int, groups: int, **more: object) -> list[Message]:
    return [submission(f"e{n}", f"g{n % groups}", _EIGHTH) | more for n in range(count)]


def _job(id: str, count: int, cpu: int, *rules: Message) -> Message:
    part = {"name": "w", "count": count, "resources": {"cpu": cpu}, "rules": rules}
    return {"type": "job.submit", "id": id, "group": "g0", "tasks": [part]}


def _quota(group: str, **amounts: Message) -> Message:
    return {"type": "quota.set", "group": group, **amounts}


def _unlike(count: int, groups: int, least_cpu: int, most_cpu: int, **more: int) -> list[Message]:
    """Tasks of which hardly two ask for the same, so that each stands in a line of its own."""
    draw = random.Random(0)
    asks = ({"cpu": draw.randint(least_cpu, most_cpu), "memory": draw.randint(GIB, 9 * GIB)} for _ in range(count))
    return [submission(f"u{n}", f"g{n % groups}", ask | more) for n, ask in enumerate(asks)]


def _per_task(bench: Bench, work: list[Message], size: int = 5_000) -> float:
    """The first tenth is left out, since what is learnt once is no cost of a task."""
    bench.feed(work[: len(work) // 10], size)
    return 1 / bench.rate(work[len(work) // 10 :], size)


def _finishes(bench: Bench, count: int) -> list[Message]:
    running = [task.id for task in bench.engine.pool.tasks.values() if task.running and task.id[0] == "e"]
    return [finish(id) for id in random.Random(0).sample(running, count)]


def _per_small_task(bench: Bench) -> float:
    """Each has a round to itself."""
    return _per_task(bench, [submission(f"s{n}", "web", {"cpu": 0.1}) for n in range(_ROUNDS)], 1)


def _per_replacement(bench: Bench) -> float:
    """In each round a task finishes, and another takes its place."""
    pairs = ((ending, submission(f"n{n}", "g0", _EIGHTH)) for n, ending in enumerate(_finishes(bench, _ROUNDS)))
    return _per_task(bench, [message for pair in pairs for message in pair], 2)


def plain() -> float:
    return _per_task(_pool(), _stream(10 * _HOSTS))


def few_gpus() -> float:
    return _per_task(_pool(gpus=8), _stream(10 * _HOSTS, gpu_every=100))


def spares() -> float:
    return _per_task(_pool({"type": "policy.set", "spares": 20}), _stream(10 * _HOSTS))


def time_limits() -> float:
    return _per_task(_pool(), _stream(10 * _HOSTS, lambda n: {"time_limit": 3_600 * (1 + n % 48)}))


def services() -> float:
    def spread(n: int) -> Message:
        name = {"name": f"s{n // 10}"}
        return {"rules": [{"kind": "diversity"} | name, {"kind": "balance", "level": "zone"} | name]}

    return _per_task(_pool(), _stream(2 * _HOSTS, spread))


def gangs() -> float:
    rules = {"kind": "affinity", "level": "rack"}, {"kind": "diversity"}
    return _per_task(_pool(), [_job(f"j{n}", 4, 4, *rules) for n in range(_HOSTS // 2)])


def backlog() -> float:
    bench = _pool(*_eighths(12 * _HOSTS, 1_000))
    return _per_task(bench, _finishes(bench, 2 * _HOSTS), 500)


def hungry_groups() -> float:
    bench = _pool(*_eighths(10 * _HOSTS, _HOSTS))
    return _per_task(bench, _finishes(bench, _ROUNDS), 1)


def stuck_drain() -> float:
    stuck = [f"h{n}" for n in range(_HOSTS // 10)]
    bench = _pool(*(submission(f"on-{id}", "g0", {"cpu": 1}) | {"require": {"host": id}} for id in stuck))
    bench.feed([{"type": "host.update", "id": id, "state": "draining"} for id in stuck])
    bench.feed(_eighths(4 * _HOSTS, 100))
    return _per_replacement(bench)


def ceilings_on_a_label() -> float:
    waiting = [task | {"require": {"model": "m0"}} for task in _unlike(2 * _HOSTS, 100, 1, 8, gpu=1)]
    return _per_small_task(_pool(_quota("*", max={"gpu[model=m0]": 8}), *waiting, gpus=8))


def idle_guarantee() -> float:
    bench = _pool(_quota("*"), _quota("web", guaranteed={"cpu": 10 * _CORES}))
    bench.feed([submission(f"f{n}", "filler", {"cpu": 9}) for n in range(7 * _HOSTS)])
    bench.feed(_unlike(_HOSTS // 2, 50, 8, 48))
    return _per_small_task(bench)


def guarantees_on_a_label() -> float:
    owners = [_quota(f"g{n}", guaranteed={f"gpu[model=m{n % 4}]": 8, "cpu": 32}) for n in range(1_000)]
    draw = random.Random(0)
    work = [task | {"group": f"g{draw.randrange(1_000)}"} for task in _stream(_HOSTS // 2, gpu_every=1)]
    return _per_task(_pool(*owners, gpus=8), work, 100)


def unlike_gangs() -> float:
    bench = _pool(*_eighths(8 * _HOSTS, 100))
    draw = random.Random(0)
    rack = {"kind": "affinity", "level": "rack"}
    jobs = [_job(f"j{n}", draw.randint(2, 16), draw.randint(32, 48), rack) for n in range(_HOSTS // 2)]
    bench.feed([job | {"group": f"g{n % 50}"} for n, job in enumerate(jobs)])
    return _per_replacement(bench)


def reclaiming() -> float:
    owner = _quota("owner", guaranteed={"cpu": _CORES * _HOSTS // 4})
    bench = _pool(_quota("*"), owner, *_eighths(8 * _HOSTS, 1_000, preemptible=True))
    return _per_task(bench, [submission(f"o{n}", "owner", _EIGHTH) for n in range(_HOSTS // 2)])


def preempting_job() -> float:
    bench = _pool(*_eighths(8 * _HOSTS, 1, preemptible=True))
    return 1 / bench.rate([_job("urgent", 4_000, 8, {"kind": "diversity"}) | {"priority": 1}])


def measure() -> Iterator[Figure]:
    base = min(plain(), plain())
    yield Figure("simulate: a plain task", base * 1e6, "µs")
    for name, cost, most in (
        ("a task, where one in a hundred asks for a GPU", few_gpus, 1.5),
        ("a task, with 20 spares", spares, 1.5),
        ("a task with a time limit", time_limits, 1.5),
        ("a service's replica, with diversity and balance", services, 4),
        ("a task of a gang of four in one rack", gangs, 6),
        ("a finish, with a backlog in 1,000 groups", backlog, 4),
        ("a round with one finish, while 10,000 groups wait", hungry_groups, 100),
        ("a round with one finish, while 1,000 drains are stuck", stuck_drain, 100),
        ("a round with one task, while 20,000 wait under ceilings on a label", ceilings_on_a_label, 150),
        ("a round with one task, while 5,000 wait beside an idle guarantee", idle_guarantee, 150),
        ("a round with one finish, while 5,000 unlike gangs wait for a rack", unlike_gangs, 150),
        ("a task, where 1,000 groups have guarantees on a label", guarantees_on_a_label, 20),
        ("a task that reclaims from 1,000 groups", reclaiming, 50),
        ("a task of a job of 4,000 that preempts", preempting_job, 30),
    ):
        yield Figure(f"  {name}", cost() / base, "x", at_most=most)

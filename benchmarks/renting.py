"""What it costs the engine to decide which hosts to rent, as the backlog and the number of templates grow."""

import random
import statistics
import time
from collections.abc import Iterator

from allotd.analysis.boots import Boots
from allotd.analysis.capacity.growth import growth
from allotd.engine.plugins import Plugins
from allotd.messages.commands import SetHost
from benchmarks import workload
from benchmarks.figures import Figure
from benchmarks.in_process import Bench
from benchmarks.workload import Message, finish, submission

TEMPLATES = 500
_HOSTS = 1_000
_SAMPLES = 100
_CEILING = {"type": "quota.set", "group": "*", "max": {"cpu": 200}}


def templates(count: int, most: int) -> list[Message]:
    """The standard kinds of host, at prices that differ."""
    draw = random.Random(4)
    return [
        {"type": "template.set", "id": host["id"], "resources": host["resources"], "max": most}
        | {"cost": round(host["resources"]["cpu"] * draw.uniform(0.04, 0.06), 3)}
        for host in workload.fleet(count, draw)
    ]


class Renter(Bench):
    """A pool with a backlog, whose hosts come as soon as they are wanted."""

    def __init__(self, setup: list[Message], waiting: int) -> None:
        super().__init__([*setup, {"type": "policy.set", "max_waiting": 10**7}])
        draw = random.Random(2)
        requests = [workload.request(draw) for _ in range(500)]
        submitted = 0
        while (lacking := waiting - len(self.engine.pool.waiting)) > 0:
            numbers = range(submitted, submitted + min(max(lacking, 100), 50_000))
            self.feed([submission(f"t{n}", f"g{n % workload.GROUPS}", draw.choice(requests)) for n in numbers])
            submitted += len(numbers)

    def tick(self, messages: list[Message]) -> float:
        """The seconds of a round that comes a second after the last, so that the pool looks at what to rent."""
        return self.round(self.decode(messages), later=1.0)

    def rent(self, templates: list[Message]) -> float:
        """The seconds that it takes to want all the hosts that are of use. They then register."""
        pool = self.engine.pool
        seconds = self.tick(templates)
        wanted = -1
        while wanted < pool.rentals.count:
            wanted = pool.rentals.count
            seconds += self.tick([])
        boots = Boots(dict.fromkeys(pool.rentals.supplies, 0.0))
        boots.expect_those_booting(pool)
        self.round(boots.take_due(pool, pool.time))
        return seconds

    def freeing_one(self) -> float:
        running = [task.id for task in self.engine.pool.tasks.values() if task.running]
        return statistics.median(self.tick([finish(id)]) for id in random.Random(5).sample(running, _SAMPLES))

    def advising(self) -> float:
        """The seconds that `capacity --add` takes with four types, once it has the pool."""
        types = [each for each in self.decode(workload.fleet(4, random.Random(4))) if isinstance(each, SetHost)]
        started = time.process_time()
        growth(self.engine.pool, Plugins(), types)
        return time.process_time() - started


def at_ceilings(waiting: int) -> tuple[float, float, float]:
    """The seconds of a round that frees one task, without templates and with them; and those of `capacity --add`."""
    pool = Renter([*workload.fleet(_HOSTS, random.Random(2)), _CEILING], waiting)
    without = pool.freeing_one()
    advising = pool.advising()
    pool.rent(templates(TEMPLATES, most=100))
    return without, pool.freeing_one(), advising


def at_max(waiting: int) -> tuple[float, float]:
    """In a pool that owns no host, the seconds to want all that it may, and then of a round that frees one task."""
    pool = Renter([], waiting)
    return pool.rent(templates(TEMPLATES, most=_HOSTS // TEMPLATES)), pool.freeing_one()


def measure() -> Iterator[Figure]:
    without, rented, advising = at_ceilings(1_000_000)
    yield Figure("renting: a round that frees one task, 1,000,000 at their ceilings", without * 1e6, "µs")
    yield Figure("  with 500 templates, against that", rented / without, "x", at_most=2)
    yield Figure("renting: capacity --add beside them", advising, "s")
    wanting, freeing = at_max(50_000)
    wanting_for_more, freeing_with_more = at_max(1_000_000)
    yield Figure("renting: wanting 1,000 hosts of 500 templates, 50,000 waiting", wanting, "s")
    yield Figure("  1,000,000 waiting, against that", wanting_for_more / wanting, "x", at_most=3)
    yield Figure("renting: a round that frees one task on those hosts, 50,000 waiting", freeing * 1e6, "µs")
    yield Figure("  1,000,000 waiting, against that", freeing_with_more / freeing, "x", at_most=3)

"""An unreliable cloud that acts on a pool's events, and checks by those what the pool does with its machines."""

import heapq
import itertools
from collections import Counter

from tests.engine import kit
from tests.engine.traffic import EVERYTHING, Traffic

_FATES = {"comes": 12, "is small": 2, "is unavailable": 2, "never comes": 1, "is late": 1, "vanishes": 2}
_MACHINE = ("resources", "overcommit", "numa", "ports")
BOOT_TIMEOUT = 20


class Cloud(Traffic):
    """Random traffic on a few owned hosts, with templates that come, change and go."""

    def __init__(self, seed):
        super().__init__(seed, EVERYTHING, hosts=(1, 1, 2, 3)[seed % 4], messages=8)
        self.templates = {}  # as each was last set
        self.wanted = set()
        self.rented = {}  # each with its template's id, from host.wanted to host.unwanted
        self.reasons = Counter()
        self._tasks_on = Counter()
        self._due = []
        self._order = itertools.count()

    def opening(self):
        return [*super().opening(), *(self._template(id) for id in "abc")]

    def next_round(self, pool):
        messages = super().next_round(pool)
        if self.random.random() < 0.08:
            id = self.random.choice("abcd")
            messages.append(self._template(id) if self.random.random() < 0.7 else kit.untemplate(id))
        if self.rented and self.random.random() < 0.08:
            id = self.random.choice(sorted(self.rented))
            state = self.random.choice(("draining", "cordoned", "down", "ready"))
            messages.append(kit.update(id, state=state) if self.random.random() < 0.8 else kit.remove(id))
        return [*self.messages_due(), *messages]

    def messages_due(self):
        due = []
        while self._due and self._due[0][0] <= self.now:
            due.append(heapq.heappop(self._due)[2])
        return due

    def next_due(self):
        return self._due[0][0] if self._due else None

    def follow(self, events, pool):
        for event in events:
            if event["type"] == "task.assigned":
                assert event["host"] in self.rented or event["host"] not in self.wanted, event
                self._tasks_on[event["host"]] += 1
            elif event["type"] in ("task.evicted", "task.released") and "host" in event:
                self._check_it_was_not_killed(event, events)
                self._tasks_on[event["host"]] -= 1
            elif event["type"] == "host.wanted":
                self._start(event)
            elif event["type"] == "host.unwanted":
                self._stop(event, pool)

    def _template(self, id):
        described = {name: value for name, value in self._host(id).items() if name in (*_MACHINE, "labels", "taints")}
        most = self.random.choice((1, 3, 6, 20))
        terms = self._some((None, 0.2, "min", (1,)), (None, 0.7, "idle", (0, 3, 20)), (None, 0.8, "cost", (1, 2, 9)))
        self.templates[id] = kit.template(id, max=most, boot_timeout=BOOT_TIMEOUT, **terms) | described
        return self.templates[id]

    def _start(self, wanted):
        id, template = wanted["id"], self.templates[wanted["template"]]
        assert id not in self.wanted, "an id is used twice"
        self.wanted.add(id)
        self.rented[id] = template["id"]
        assert Counter(self.rented.values())[template["id"]] <= template["max"]

        (fate,) = self.random.choices(list(_FATES), list(_FATES.values()))
        delay = BOOT_TIMEOUT + 10 if fate == "is late" else self.random.choice((1, 3, 8))
        message = {"type": "host.set", "id": id} | {name: template[name] for name in _MACHINE if name in template}
        if fate == "is small":
            message["resources"] = template["resources"] | {"memory": "3G"}
        elif fate == "vanishes":
            message["lease"] = 6
        if fate != "never comes":
            self._later(delay, kit.unavailable(id) if fate == "is unavailable" else message)

    def _stop(self, unwanted, pool):
        id, reason = unwanted["id"], unwanted["reason"]
        assert id in self.wanted, "only a wanted host may be unwanted"
        assert (id in self.rented) == (reason != "LATE"), unwanted
        assert not self._tasks_on[id], f"{id} is unwanted while it runs work"
        assert id not in pool.hosts.by_id and not pool.stops.on(id, pool.time)
        self.rented.pop(id, None)
        self.reasons[reason] += 1
        self._later(2, kit.machine_stopped(id, unwanted_at=unwanted["time"]))

    def _check_it_was_not_killed(self, event, events):
        """Only the machine's own loss, or an operator, may take a rented host from under its tasks."""
        if event["reason"] == "HOST_LOST" and event["host"] in self.rented:
            given_back = (each for each in events if each["type"] == "host.unwanted" and each["id"] == event["host"])
            assert next(given_back)["reason"] in ("LOST", "REMOVED"), event

    def _later(self, seconds, message):
        heapq.heappush(self._due, (self.now + seconds, next(self._order), message))

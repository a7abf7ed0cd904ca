"""A month of a busy pool of 96 GPUs, with five teams, maintenance, drains and losses.

`python -m tests.engine.month [SEED]` prints what each team's lead would want to know of it.
"""

import math
import random
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import mean, median

from tests.engine.kit import Bench, host, job, part, policy, quota, rule, task, update

HOUR, DAY = 3_600, 86_400
DAYS, HOSTS, REPLICAS = 30, 12, 5
TEAMS = "serving", "vision", "speech", "llm", "students"
GUARANTEED = {"serving": 9, "vision": 24, "speech": 8}


@dataclass
class Story:
    """Of one task or job."""

    id: str
    team: str
    gpus: float
    sent: float
    preemptible: bool
    runs: list = field(default_factory=list)  # when each attempt began and ended, and why
    within_guarantee: bool = False
    outcome: str | None = None

    @property
    def wait(self):
        return self.runs[0][0] - self.sent


def _gpus(count):
    return {"gpu": count, "cpu": 8 * count, "memory": f"{round(64 * count)}G"}


def _opening():
    hosts = [
        host(f"h{n}", rack=f"r{n % 4}", labels={"model": "h100" if n < 8 else "a100"}, **_gpus(8)) for n in range(HOSTS)
    ]
    floors = [quota(team, guaranteed={"gpu": gpus}) for team, gpus in GUARANTEED.items()]
    others = (
        quota("llm", weight=2, time_limit=2 * DAY),
        quota("llm/*", max={"gpu": 48}),
        quota("students", max={"gpu[model=h100]": 24}),
    )
    api = job(
        "api", part("replica", REPLICAS, **_gpus(1), rules=[rule("quorum", "rack"), rule("diversity")]), group="serving"
    )
    return [policy(hold_after=HOUR), *hosts, *floors, *others, api]


def _work(chance):
    def timed(least, most):
        duration = round(chance.uniform(least, most) * HOUR)
        return {"duration": duration, "time_limit": min(round(duration * chance.uniform(1.1, 2.5)), 2 * DAY)}

    def gang(id, hosts, **terms):
        return job(id, part("rank", hosts, **_gpus(8)), restart="job", **terms)

    def times(each_day):
        return enumerate(sorted(round(chance.uniform(0, DAYS * DAY)) for _ in range(round(each_day * DAYS))))

    for n, at in times(1.5):
        yield at, gang(f"llm{n}", chance.choice((2, 2, 4, 6)), group=f"llm/{chance.choice('abc')}", **timed(6, 30))
    for n, at in times(6):
        yield at, task(f"vision{n}", **_gpus(chance.choice((1, 2, 4, 8, 8))), group="vision", **timed(4, 30))
    for n, at in times(4):  # this team gives no limits
        yield (
            at,
            task(f"speech{n}", **_gpus(chance.choice((1, 1, 2, 4))), group="speech", duration=timed(2, 36)["duration"]),
        )
    for n, at in times(1):
        yield at, task(f"peak{n}", **_gpus(4), group="serving", duration=2 * HOUR, time_limit=3 * HOUR)
    for n, at in times(0.7):
        for trial in range(chance.choice((8, 16, 30))):
            terms = {"group": f"students/{n % 3}", "preemptible": True, "duration": timed(2, 10)["duration"]}
            yield at, task(f"sweep{n}.{trial}", **_gpus(chance.choice((0.5, 1, 4, 4))), **terms)


def _operations(chance):
    for week in range(4):
        monday = week * 7 * DAY
        for id in (f"h{n}" for n in range(week, HOSTS, 4)):
            yield monday + DAY, update(id, state="draining", down_at=monday + 3 * DAY + HOUR)
            yield monday + 3 * DAY + 5 * HOUR, update(id, state="ready")
        lost, drained, ailing = (f"h{n}" for n in chance.sample(range(HOSTS), 3))
        yield monday + 4 * DAY, update(drained, state="draining")
        yield monday + 6 * DAY + 12 * HOUR, update(drained, state="ready")
        yield monday + 5 * DAY, update(lost, state="down")
        yield monday + 5 * DAY + 6 * HOUR, update(lost, state="ready")
        yield monday + 4 * DAY, update(ailing, bad_gpus=[3])
        yield monday + 6 * DAY, update(ailing, bad_gpus=[])


class Month:
    def __init__(self, seed):
        chance = random.Random(seed)
        self.pool, self.stories = Bench(_opening()), {}
        self.fewest_replicas, self.left_on_drained = REPLICAS, []
        self.pool.at_rest = self._count_replicas
        by_time = defaultdict(list)
        for at, message in (*_operations(chance), *_work(chance)):
            by_time[at].append(message)
        for at, messages in sorted(by_time.items()):
            self.pool.wait(at - 0.001)
            for message in messages:
                self._note(at, message)
            self.pool.send(messages, at=at)
        self.pool.wait((DAYS + 6) * DAY)
        self._read_events()

    def of(self, team):
        return [story for story in self.stories.values() if story.team == team]

    def busy_share(self):
        first_day = 2  # until then the pool is still filling
        spans = ((each.gpus, start, end or math.inf) for each in self.stories.values() for start, end, _ in each.runs)
        used = sum(gpus * max(min(end, DAYS * DAY) - max(start, first_day * DAY), 0) for gpus, start, end in spans)
        return (used / ((DAYS - first_day) * DAY) + REPLICAS) / (8 * HOSTS)

    def wasted_share(self, team):
        runs = [(story.gpus * (end - start), why) for story in self.of(team) for start, end, why in story.runs if why]
        return sum(seconds for seconds, why in runs if why != "FINISHED") / sum(seconds for seconds, _ in runs)

    def evictions(self, team):
        return Counter(why for story in self.of(team) for *_, why in story.runs if why != "FINISHED")

    def _count_replicas(self):
        now = self.pool.pool.time
        serving = [
            task for task in self.pool.pool.running_tasks(self.pool.pool.jobs["api"]) if (task.start_after or 0) <= now
        ]
        self.fewest_replicas = min(self.fewest_replicas, len(serving))

    def _note(self, at, message):
        if message["type"] == "host.update":
            listed = self.pool.pool.hosts.by_id[message["id"]]
            if message.get("state") == "ready" and listed.state == "draining":
                self.left_on_drained += [task.id for task in self.pool.pool.tasks_on(listed.slot)]
            return
        team = message["group"].partition("/")[0]
        gpus = sum(each.get("count", 1) * each["resources"]["gpu"] for each in message.get("tasks", [message]))
        story = self.stories[message["id"]] = Story(message["id"], team, gpus, at, message.get("preemptible", False))
        live = sum(task.shape.gpu for task in self.pool.pool.tasks.values() if task.group.path == team) / 1000
        story.within_guarantee = live + gpus <= GUARANTEED.get(team, 0)

    def _read_events(self):
        for event in self.pool.events:
            id, _, rank = event.get("id", "").partition("/")
            if not (story := self.stories.get(id)) or rank not in ("", "rank/0"):
                continue
            if event["type"] == "task.assigned":
                story.runs.append([event["time"], None, None])
            elif event["type"] in ("task.evicted", "task.released"):
                story.runs[-1][1:] = event["time"], event["reason"]
            if not rank and event["type"].endswith((".released", ".failed")):
                story.outcome = event["reason"]


def main(seed=0):
    month = Month(int(seed))
    print(f"{month.busy_share():.0%} busy; at least {month.fewest_replicas} of {REPLICAS} replicas served")
    print(f"left on drained hosts: {month.left_on_drained}")
    for team in TEAMS:
        stories = month.of(team)
        waits = sorted(story.wait / HOUR for story in stories if story.runs)
        late = {story.id: round(story.wait / HOUR, 1) for story in stories if story.within_guarantee and story.wait}
        print(f"{team}: {dict(Counter(story.outcome for story in stories))}, {month.wasted_share(team):.1%} wasted")
        print(f"  hours waited: median {median(waits):.1f}, mean {mean(waits):.1f}, most {waits[-1]:.1f}")
        print(f"  evictions: {dict(month.evictions(team))}; most attempts {max(len(story.runs) for story in stories)}")
        print(f"  late though within the guarantee: {late}")


if __name__ == "__main__":
    main(*sys.argv[1:])

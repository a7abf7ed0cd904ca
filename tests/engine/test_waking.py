"""A line sleeps through the changes that cannot help it, and through no others."""

import json
from collections import Counter

import pytest

from allotd.engine.engine import Engine
from allotd.engine.place.placer import Placer
from allotd.engine.report.reasons import diagnose_afresh
from allotd.state.pool import Pool
from tests.engine import kit
from tests.engine.kit import Bench, adopt, finish, host, job, many, part, policy, quota, rule, task
from tests.engine.traffic import EVERYTHING, Traffic
from tests.seeds import seeds

_OBSTACLES = (
    {"rules"},
    {"guarantees"},
    {"models", "ceilings"},
    {"guarantees", "models", "gpus"},
    {"spares", "rules"},
    {"holds", "limits"},
    {"guarantees", "holds", "rules"},
)
_SELDOM = {"dependencies", "timeouts", "queue_limits", "mistakes", "leases", "faults", "sickness", "numa", "ports"}


class Obstructed(Traffic):
    """Tasks come and go in a pool that seldom changes otherwise, so that lines sleep for long."""

    def __init__(self, seed):
        super().__init__(seed, EVERYTHING, hosts=(3, 5, 9)[seed % 3], shapes=10)
        self.on -= {feature for feature in sorted(_SELDOM | {"holds"}) if self.random.random() < 0.8}
        self.on |= _OBSTACLES[seed % len(_OBSTACLES)] | {"jobs"}
        self._requests = [self._request() for _ in range(10)]

    def opening(self):
        return [*super().opening(), kit.quota("*")]

    def next_round(self, pool):
        if self.random.random() < 0.15:
            return super().next_round(pool)
        self.now += 1
        kinds = {self._submit: 4, self._submit_job: 2, self._finish: 5, self._cancel: 0.5}
        return [kind(pool) for kind in self.random.choices(list(kinds), list(kinds.values()), k=2)]


@pytest.mark.parametrize("seed", seeds(28))
def test_another_try_would_give_each_sleeping_line_the_reason_that_it_has(seed):
    traffic = Obstructed(seed)
    engine = Engine(Pool())
    messages = traffic.opening()
    for _ in range(80):
        events = kit.as_dicts(engine.run_round([kit.batch(messages)], traffic.now).events)
        print(f"--- at {traffic.now}", *map(json.dumps, messages), *kit.transcript(events), sep="\n")
        messages = []
        if not engine.busy:
            for line in engine.lines():
                assert line.reason in ("SEARCH_LIMIT", diagnose_afresh(engine.finder, line.head)), line.head.id
            messages = traffic.next_round(engine.pool)


@pytest.fixture
def tries(monkeypatch):
    """By id, how often the placer has tried each piece of work."""
    counts = Counter()
    real_try = Placer._try

    def counted_try(placer, work):
        counts[work.id] += 1
        return real_try(placer, work)

    monkeypatch.setattr(Placer, "_try", counted_try)
    return counts


def unlike(count, **fields):
    """Tasks that each stand in a line of their own."""
    return [task(f"w{n}", memory=f"{1 + n}M", **fields) for n in range(count)]


def gangs(count, *rules, **fields):
    return [job(f"w{n}", part("p", 3, cpu=2, memory=f"{1 + n}M", rules=rules), **fields) for n in range(count)]


def hosts(*racks, **fields):
    return [host(f"h{n}", cpu=4, memory="1G", rack=rack, **fields) for n, rack in enumerate(racks)]


def busy(*numbers, cpu=4, **fields):
    return [adopt(f"on{n}", on=f"h{n}", cpu=cpu, **fields) for n in numbers]


# Each has its reason, its pool, its waiting work, and the message that lets some of that start.
SITUATIONS = {
    "a full rack": (
        "INSUFFICIENT_RESOURCES",
        [hosts("a", "b"), busy(0)],
        unlike(30, cpu=2, require={"rack": "a"}),
        finish("on0"),
    ),
    "too few hosts for a gang": (
        "INSUFFICIENT_RESOURCES",
        [hosts("a", "a", "a", "a", "a"), busy(0, 1, 2, 3, cpu=3)],
        gangs(30),
        finish("on0"),
    ),
    "a ceiling": (
        "QUOTA_EXCEEDED",
        [hosts("a", "b"), quota("*"), quota("t", max={"cpu": 2, "cpu[rack=a]": 2}), busy(0, cpu=2, group="t")],
        unlike(30, cpu=2, group="t"),
        finish("on0"),
    ),
    "a ceiling on a label": (
        "QUOTA_EXCEEDED",
        [hosts("a", "a"), quota("*"), quota("t", max={"cpu[rack=a]": 2}), busy(0, cpu=2, group="t")],
        unlike(30, cpu=2, group="t"),
        finish("on0"),
    ),
    "a ceiling on the label that has room": (
        "QUOTA_EXCEEDED",
        [hosts("a", "a", "b"), quota("*"), quota("t", max={"cpu[rack=a]": 0}), busy(2)],
        unlike(30, cpu=2, group="t"),
        finish("on2"),
    ),
    "an idle guarantee": (
        "HELD_FOR_OTHERS",
        [hosts("a", "a", "a"), quota("*"), quota("owner", guaranteed={"cpu": 4}), busy(0, 1, cpu=3)],
        unlike(30, cpu=2),
        finish("on0"),
    ),
    "an idle guarantee, and its own that is too small": (
        "HELD_FOR_OTHERS",
        [
            hosts("a", "a", "a"),
            [quota("*"), quota("owner", guaranteed={"cpu": 3.5}), quota("t", guaranteed={"cpu": 0.5})],
            busy(0, 1, cpu=3),
        ],
        unlike(30, cpu=2, group="t"),
        finish("on0"),
    ),
    "a ceiling, beside a guarantee on a label and work that could be evicted": (
        "QUOTA_EXCEEDED",
        [
            [hosts("a", "a"), quota("*"), quota("t", max={"cpu": 2}, guaranteed={"cpu[rack=a]": 2})],
            [busy(0, cpu=2, group="t"), busy(1, cpu=1, preemptible=True)],
        ],
        unlike(30, cpu=2, group="t"),
        finish("on0"),
    ),
    "a ceiling on a label, beside work that could be evicted": (
        "QUOTA_EXCEEDED",
        [
            [hosts("a", "a"), quota("*"), quota("t", max={"cpu[rack=a]": 2}, guaranteed={"cpu[rack=a]": 2})],
            [busy(0, cpu=2, group="t"), busy(1, cpu=1, preemptible=True)],
        ],
        unlike(30, cpu=2, group="t"),
        finish("on0"),
    ),
    "a full pool with too little to evict": (
        "INSUFFICIENT_RESOURCES",
        [hosts("a", "a"), busy(0, cpu=3), task("low", cpu=0.1, preemptible=True), busy(1, cpu=3)],
        unlike(30, cpu=2, priority=1),
        finish("on0"),
    ),
    "gangs beside an idle guarantee": (
        "HELD_FOR_OTHERS",
        [hosts(*"aaaaa"), quota("*"), quota("owner", guaranteed={"cpu": 8}), busy(0, 1, cpu=3), busy(2, cpu=2)],
        gangs(30),
        finish("on0"),
    ),
    "a sibling's guarantee under a ceiling": (
        "HELD_FOR_OTHERS",
        [
            hosts("a", "a", "a", "a"),
            [quota("*"), quota("t", max={"cpu": 4}), quota("t/owner", guaranteed={"cpu": 2})],
            busy(0, cpu=2, group="t/guest"),
        ],
        unlike(30, cpu=2, group="t/guest"),
        finish("on0"),
    ),
    "a spare": (
        "HELD_FOR_OTHERS",
        [hosts("a", "a", "a"), policy(spares=1), busy(0, 1, cpu=3)],
        unlike(30, cpu=2),
        finish("on0"),
    ),
    "no rack for a gang": (
        "RULES_UNSATISFIED",
        [hosts("a", "a", "b", "c"), busy(0)],
        gangs(30, rule("affinity", "rack")),
        finish("on0"),
    ),
    "too few hosts to be apart": (
        "RULES_UNSATISFIED",
        [hosts("a", "a", "a"), busy(0)],
        gangs(30, rule("diversity")),
        finish("on0"),
    ),
    "a fellow member in each rack": (
        "RULES_UNSATISFIED",
        [hosts("a", "a", "b"), busy(0, 2, cpu=1, rules=[rule("diversity", "rack", name="db")])],
        unlike(30, cpu=2, rules=[rule("diversity", "rack", name="db")]),
        finish("on0"),
    ),
    "no empty host": (
        "RULES_UNSATISFIED",
        [hosts("a", "a"), busy(0, cpu=1), busy(1, cpu=1.5)],
        unlike(30, cpu=2, rules=[rule("exclusivity")]),
        finish("on0"),
    ),
    "another's exclusive rack": (
        "RULES_UNSATISFIED",
        [hosts("a", "a", "b"), busy(0, cpu=1, rules=[rule("exclusivity", "rack")]), busy(2, cpu=3)],
        unlike(30, cpu=2),
        finish("on0"),
    ),
}


@pytest.mark.parametrize(("reason", "opening", "waiting", "relief"), SITUATIONS.values(), ids=SITUATIONS)
def test_waiting_work_is_not_tried_for_other_work_that_comes_and_goes(tries, reason, opening, waiting, relief):
    pool = Bench(opening)
    pool.send(waiting)
    assert Counter(pool.waiting.values()) == {reason: 30}
    tries.clear()
    for id in "one", "two":
        pool.send(task(id, cpu=0.5, group="web"))
        assert id in pool.running
        pool.send(job("huge", part("p", cpu=99), group="web") | {"id": f"huge-{id}"}, finish(id))
    assert not [id for id in tries if id.startswith("w")]
    pool.send(relief)
    assert "w0" not in pool.waiting


def test_a_finish_under_a_ceiling_on_a_label_does_not_try_all_the_groups_lines(tries):
    pool = Bench(hosts("a", "a"), quota("t", max={"cpu[rack=a]": 2}), busy(0, cpu=2, group="t"))
    pool.send(unlike(200, cpu=2, group="t"))
    tries.clear()
    assert pool.send(finish("on0"))[1:] == ["w0 starts on h0"]
    assert tries.total() <= 3


def test_room_that_an_owner_uses_elsewhere_goes_to_those_who_wait_once_it_is_enough(tries):
    pool = Bench(hosts("a", "a", "a"), quota("*"), quota("owner", guaranteed={"cpu": 4}), busy(0, 1, cpu=3))
    pool.send(unlike(30, cpu=2))
    tries.clear()
    assert pool.send(task("first", group="owner")) == ["first starts on h0"]
    assert tries.keys() <= {"first"}
    assert pool.send(task("second", group="owner")) == ["second starts on h1", "w0 starts on h2"]


def test_work_takes_the_kept_host_that_can_be_replaced_though_another_fits_it_better():
    owners = quota("wide", guaranteed={"cpu[rack=a]": 3}), quota("any", guaranteed={"cpu": 4})
    pool = Bench(host("only", cpu=3, rack="a"), many(2, host, "h", cpu=4), quota("*"), owners)
    assert pool.send(task("t", cpu=3, require={"host": ["only", "h0"]})) == ["t starts on h0"]


@pytest.mark.parametrize("is_crowded", [False, True], ids=["when a member opens it", "when a guest leaves"])
def test_work_that_could_not_pay_for_a_host_by_itself_joins_the_host_of_a_fellow_member(is_crowded):
    ours = [rule("exclusivity", name="ours")]
    pool = Bench(host("oak", cpu=4), quota("lab"), quota("lab/small", max={"cpu": 2}))
    opener = task("opener", cpu=3, group="lab/large", rules=ours)
    if is_crowded:
        pool.send(opener, task("guest", group="lab/large", rules=ours))
    assert pool.send(task("t", group="lab/small", rules=ours)) == ["t waits: QUOTA_TOO_SMALL"]
    assert "t starts on oak" in pool.send(finish("guest") if is_crowded else opener)

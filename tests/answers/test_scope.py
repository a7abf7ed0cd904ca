"""What a tenant is told. All that is somebody else's has "secret" in its name."""

import json
import random
from collections import Counter

import msgspec
import pytest

from allotd.analysis import estimate
from allotd.analysis.queries import Source, answer
from allotd.answers.questions import (
    AskConfiguration,
    AskExplain,
    AskHostList,
    AskHosts,
    AskIds,
    AskList,
    AskPlan,
    AskStatus,
    AskSubmissions,
    AskUsage,
)
from allotd.engine.plugins import Plugins
from tests.engine.kit import (
    Bench,
    by,
    cancel,
    crash,
    finish,
    host,
    job,
    part,
    quota,
    rule,
    task,
    tenant,
    update,
)

HOSTS = [f"h{n}" for n in range(5)]
# By whose topic it comes: how its ids begin, and its groups. The operator also puts work in the tenant's group.
OWNERS = {
    "ml": ("own", ["org/ml", "org/ml/vision"]),
    "secret": ("secret", ["org/secret", "org/secret/b"]),
    "secret-lab": ("secret", ["org/ml/secret-lab"]),
    None: ("secret", ["secret-ops", "org/ml"]),
}


def opening(draw):
    return [
        quota("*"),
        quota("org", max={"cpu": draw.choice((12, 100))}),
        quota("org/ml", max={"cpu": draw.choice((6, 100))}),
        quota("org/secret", guaranteed={"cpu": draw.choice((1, 4, 8))}),
        quota("org/ml/secret-lab"),
        [host(id, cpu=4, rack=f"r{n % 2}") for n, id in enumerate(HOSTS)],
    ]


def submission(draw, owner, number, earlier):
    name, groups = OWNERS[owner]
    terms = {"group": draw.choice(groups), "priority": draw.randint(0, 2), "preemptible": draw.random() < 0.4}
    terms |= draw.choice(({}, {"time_limit": 900}, {"time_limit": 900, "grace": 60}, {"retries": 2}))
    if earlier and draw.random() < 0.2:
        terms[draw.choice(("after", "after_any"))] = [draw.choice(earlier)]
    request = {"cpu": draw.choice((1, 2, 4))}
    if draw.random() < 0.25:
        request["rules"] = [rule(draw.choice(("exclusivity", "diversity")), draw.choice(("host", "rack")), name=name)]
    if draw.random() < 0.3:
        return job(f"{name}{number}", part(name, draw.randint(1, 3), **request), **terms)
    return task(f"{name}{number}", meta=name, **request, **terms)


def moments(seed):
    """A pool after each of some steps, with the tenant's ids so far."""
    draw = random.Random(seed)
    bench = Bench(opening(draw), task("ml:secret-live", group="org/ml"), task("ml:secret-ended", group="org/ml"))
    bench.send(finish("ml:secret-ended"))
    bench.send([tenant(id, group=groups[0]) for id, (_, groups) in OWNERS.items() if id])
    sent = {owner: [] for owner in OWNERS}
    for number in range(24):
        owner = draw.choice(["ml", *OWNERS])
        message = submission(draw, owner, number, sent[owner])
        sent[owner].append(message["id"])
        messages = by(owner, message) if owner else [message]
        if bench.running and draw.random() < 0.3:
            messages.append(draw.choice((finish, crash, cancel))(draw.choice(sorted(bench.running))))
        if draw.random() < 0.1:
            messages.append(update(draw.choice(HOSTS), state=draw.choice(("draining", "ready"))))
        bench.send(messages, at=bench.pool.time + draw.choice((0.5, 1, 120)))
        if number % 4 == 3:
            yield bench, sent["ml"]


def source(bench, *, leads=False):
    return Source(bench.pool, Plugins(), bench.pool.time, engine=bench.engine if leads else None)


def plan_of(*messages):
    return AskPlan("file", list(enumerate(map(json.dumps, messages), 1)))


def test_no_answer_to_a_tenant_names_the_work_of_another(monkeypatch):
    monkeypatch.setattr(estimate, "STEPS", 1)  # an estimate names no work, and would take most of the time
    withheld = Counter()
    for seed in range(12):
        for bench, own in moments(seed):
            live = [id.removeprefix("ml:") for id, work in bench.pool.tasks.items() if work.tenant == "ml"]
            guesses = ["secret-live", "secret-ended", *(id for id in bench.pool.tasks if "secret" in id)]
            questions = [AskStatus(), AskList(), AskList(by_job=True), AskUsage(), AskIds([*own, *guesses])]
            questions += [AskSubmissions("org"), AskSubmissions("org/secret"), AskHosts(HOSTS, explained=5)]
            questions += [AskList(host=id) for id in HOSTS] + [AskExplain(id) for id in {*own, *live, *guesses}]
            questions += [AskHostList(), AskConfiguration()]
            for question in questions:
                text = msgspec.json.encode(answer(question, source(bench), "ml")).decode()
                assert "secret" not in text and "ml:" not in text, (seed, question, text)
                withheld.update(
                    sign for sign in ("(other work)", "(another group)", "rule:exclusivity") if sign in text
                )
            assert sorted(row.id for row in answer(AskList(), source(bench), "ml").work) == sorted(live)
            assert all(answer(AskExplain(id), source(bench), "ml").work.id == id for id in live)

        planned = answer(plan_of(task("boss", cpu=4, priority=9), job("gang", part("x", 2))), source(bench), "ml")
        text = msgspec.json.encode(planned).decode()
        assert "boss" in text and "secret" not in text and "ml:" not in text, (seed, text)
    assert len(withheld) == 3


def test_a_leaders_lines_give_the_reasons_that_a_diagnosis_does():
    for seed in range(8):
        for bench, _ in moments(seed):
            for asker in (None, "ml"):
                leaders, others = (answer(AskList(), source(bench, leads=leads), asker) for leads in (True, False))
                assert leaders == others, seed
                counted = answer(AskStatus(), source(bench, leads=True), asker).reasons
                assert counted == Counter(row.reason for row in others.work if row.reason), seed


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (task("t", group="secret"), "FORBIDDEN"),
        (host("mine"), "WRONG_TOPIC"),
        (cancel("theirs"), "UNKNOWN_ID"),
        (finish("theirs"), "UNKNOWN_ID"),
    ],
)
def test_a_tenants_plan_is_checked_as_its_messages_would_be(message, reason):
    bench = Bench(tenant("ml"), host("h"), task("theirs"))
    planned = answer(plan_of(message), source(bench), "ml")
    assert [rejected.reason for rejected in planned.rejected] == [reason]
    assert bench.pool.state_of("theirs") == "running"


def test_a_file_can_be_seen_as_a_tenant_sees_it(allotd):
    file = allotd.file(
        [tenant("ml"), tenant("secret"), quota("ml"), quota("secret", guaranteed={"cpu": 1}), host("h")],
        by("ml", task("own", preemptible=True)),
        by("secret", task("secret", at=5), task("secret-too", group="ml", at=5)),
    )
    flags = "--file", file, "--tenant", "ml"
    for words in (["status"], ["list"], ["usage"], ["explain", "own"], ["plan", allotd.file(task("next"))]):
        assert "secret" not in allotd(*words, *flags).output
    timeline = allotd.json("explain", "own", *flags)["timeline"]
    assert [moment["what"] for moment in timeline] == ["assigned", "evicted", "pending"]
    assert "no tenant 'nobody'" in allotd("list", "--file", file, "--tenant", "nobody", status=2).stderr

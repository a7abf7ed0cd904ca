"""A few rounds that reach every kernel."""

from allotd.engine.rounds import Message
from allotd.messages.commands import (
    CancelJob,
    CancelTask,
    FinishTask,
    Machine,
    Part,
    Request,
    ResizeJob,
    Rule,
    SetHost,
    SetPolicy,
    SetQuota,
    SubmitJob,
    SubmitTask,
    Terms,
    UpdateHost,
)


def rehearsal() -> list[list[Message]]:
    machine = Machine((("cpu", 10_000), ("gpu", 2_000)), (("rack", "a"),), ((5_000, 0), (5_000, 0)), ((1, 9),))
    seated = Request((("cpu", 1_000), ("gpu", 500)), numa=1, ports=1)
    apart = Request((("cpu", 1_000),), rules=(Rule("diversity"), Rule("affinity", level="rack")))
    small = Request((("cpu", 1),))
    large = Request((("cpu", 6_000),))
    together = Request((("cpu", 5_000),), rules=(Rule("affinity"),))
    hosts: list[Message] = [SetHost(f"h{n}", machine, UpdateHost(f"h{n}")) for n in range(12)]
    balanced = Request(small.resources, rules=(Rule("balance"),))
    lone = Request((("lone", 1_000),))
    other = Request((("other", 1_000),))
    others = [SetHost(f"o{n}", Machine(other.resources), UpdateHost(f"o{n}")) for n in range(20)]
    return [
        [*hosts, SetPolicy(hold_after=1), SubmitTask("seated", "a", seated, Terms())],
        # The best host has room for only one of these, so another must be found.
        [SubmitJob("together", "a", (Part("p", 2, together),), Terms())],
        [FinishTask("together/p/0"), FinishTask("together/p/1")],
        [SubmitTask("unplaceable", "a", Request((("cpu", 99_000),), rules=apart.rules), Terms(timeout=0))],
        [SubmitJob("apart", "a", (Part("p", 2, apart), Part("q", 2, seated)), Terms())],
        # Few tasks are tried every way, and many go to the local search.
        [SubmitJob("cheap", "a", (Part("p", 5, large),), Terms(strategy="cheapest"))],
        [SubmitJob("many", "a", (Part("p", 4, large), Part("q", 13, small)), Terms(strategy="cheapest"))],
        [SubmitJob("waits", "b", (Part("p", 9, large),), Terms()), FinishTask("seated")],
        [SubmitTask(f"t{n}", "c", large, Terms()) for n in range(4)],
        [SubmitTask(f"s{n}", "h", small, Terms()) for n in range(2)],
        # Two like tasks lose their host, and a job shrinks under a rule.
        [
            SubmitJob("even", "i", (Part("p", 3, balanced),), Terms()),
            SetHost("lost", Machine(lone.resources), UpdateHost("lost")),
        ],
        [SubmitTask(f"lone{n}", "j", Request((("lone", 1),)), Terms()) for n in range(2)],
        [ResizeJob("even", "p", 2), UpdateHost("lost", "down")],
        [UpdateHost("lost", "ready")],
        [FinishTask("apart/p/0")],
        [FinishTask("apart/p/1"), SubmitTask("later", "d", Request((("cpu", 10_000),)), Terms())],
        [FinishTask("waits/p/0"), SetPolicy(spares=1)],
        # On hosts of their own: preemption, a guarantee and a fair share.
        [*others, *(SubmitTask(f"lent{n}", "e", other, Terms(preemptible=True, time_limit=99)) for n in range(20))],
        [SetQuota("*"), SetQuota("f", guaranteed=other.resources), SubmitTask("owed", "f", other, Terms())],
        [SubmitTask("fair", "g", other, Terms(time_limit=9)), SubmitTask("held", "e", other, Terms(time_limit=1))],
        [],
        [SetQuota("idle", guaranteed=small.resources), SubmitTask("beside", "g", other, Terms())],
        [],
        # Once the first hold has gone, another is given a start time, and is planned again.
        [CancelJob("waits"), CancelTask("t3"), CancelTask("later")],
        [],
        [],
        # An eviction frees more room than is taken, while its group has more to place.
        [SubmitTask(f"urgent{n}", "e", Request((("other", 1),)), Terms(priority=1)) for n in range(2)],
    ]

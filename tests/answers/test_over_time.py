"""The text of `status`, `explain` and `plan` shows what is remembered, kept, held, limited and out of service."""

import pytest

from tests.engine.kit import heartbeat, host, policy, quota, task, update

POOL = [
    [host(id, cpu=8, gpu=4, labels={"model": "h100"}) for id in ("a1", "a2")],
    [host("c1", cpu=8), policy(half_life=1_000), quota("*")],
    [quota("ml", max={"gpu[model=h100]": 2}), quota("web", guaranteed={"gpu": 4})],
    task("old", cpu=6, group="gone", duration=1_000, require={"host": "c1"}),
    task("runs", gpu=2, group="ml", time_limit=20_000),
    task("over", gpu=2, group="ml"),
    task("large", gpu=4, group="x"),
    task("later", group="x", after=["runs"]),
    task("pinned", require={"host": "c1"}),
    update("c1", state="draining", down_at=50_000, at=1_910),
    host("flaps", dongles=1, lease=30),
    heartbeat("flaps", at=1_950),
    heartbeat("flaps", at=1_990),
    task("needs-it", dongles=1),
]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            ["status"],
            [
                "c1 goes down at 50,000 s (in 13 h)",
                "flaps is on probation until 2,050 s (in 50 s)",
                "ml 1 1 25.0% 18.8% gpu[model=h100] 2 2 full",
                "remembered shares of groups that have no work now: gone",
                "web 8 cpu, 4 gpu a",
                "20,000 s (in 5 h)",
            ],
        ),
        (["explain", "over"], ["ml gpu[model=h100] 2 2 2", "ml: gpu[model=h100] runs ml 2 gpu"]),
        (["explain", "large"], ["it starts by 20,000 s (in 5 h)", "web has room kept here for its guarantee"]),
        (["explain", "later"], ["DEPENDENCY (for 33 min; in x)", "it starts after runs"]),
        (["explain", "runs"], ["its time limit ends it at 20,000 s (in 5 h)"]),
        (["explain", "pinned"], ["c1 is draining, and the task stays for now: it has nowhere to go"]),
        (["explain", "needs-it"], ["closest: flaps, on probation"]),
        (["plan", "/dev/null"], ["pinned stays on c1: it has nowhere to go"]),
    ],
    ids=lambda words: " ".join(words)[:20],
)
def test_it_is_shown(allotd, words, expected):
    printed = " ".join(allotd(*words, "--file", allotd.file(POOL), "--at", 2_000).stdout.split())
    assert [text for text in expected if text not in printed] == [], printed

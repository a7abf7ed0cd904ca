"""A waiting job's tally names a cause, also when each of its tasks would fit alone."""

import pytest

from tests.engine.kit import Bench, host, job, part, policy, rule


@pytest.mark.parametrize(
    ("tasks", "spares", "reason", "only"),
    [
        (part("w", 3, cpu=3), 0, "INSUFFICIENT_RESOURCES", {"resource:cpu": 2}),
        (part("w", 3, rules=[rule("diversity", name="apart")]), 0, "RULES_UNSATISFIED", {"rule:apart": 2}),
        (part("w", 2, cpu=3), 1, "HELD_FOR_OTHERS", {"resource:cpu": 1, "spare": 1}),
    ],
)
def test_hosts_are_counted_for_the_task_that_is_left_over(tasks, spares, reason, only):
    pool = Bench(host("ash", cpu=4), host("elm", cpu=4), policy(spares=spares))
    assert pool.send(job("j", tasks)) == [f"j waits: {reason}"]
    assert pool.last("job.pending")["hosts"] == {"total": 2, "blocked": only, "only": only}


def test_counting_leaves_the_room_free():
    pool = Bench(host("ash", cpu=4), host("elm", cpu=4))
    pool.send(job("j", part("w", 3, cpu=3)))
    assert pool.send(job("k", part("w", 2, cpu=4)))[-1] == "k is placed"

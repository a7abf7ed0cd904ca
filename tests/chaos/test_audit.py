"""The audit passes a sound history, and names each thing that it is there to catch."""

import pytest

from tests.chaos.audit import audit, audit_starts, audit_tenant, audit_times

SENT = [
    {"type": "quota.set", "group": "ml", "max": {"cpu": 3}},
    {"type": "host.set", "id": "h1", "resources": {"cpu": 2}},
    {"type": "host.set", "id": "h2", "resources": {"cpu": 2}},
    {"type": "task.submit", "id": "t", "group": "ml/vision", "resources": {"cpu": 2}},
    {"type": "job.submit", "id": "j", "group": "ml", "tasks": [{"name": "n", "count": 2, "resources": {"cpu": 1}}]},
]


def assigned(task, host):
    return {"type": "task.assigned", "id": task, "host": host, "attempt": 1}


def released(task, host):
    return {"type": "task.released", "id": task, "host": host}


def numbered(*rounds):
    events = [event | {"round": number} for number, events in enumerate(rounds) for event in events]
    return [event | {"seq": seq} for seq, event in enumerate(events, 1)]


def job_on(host):
    return [assigned("j/n/0", host), assigned("j/n/1", host), {"type": "job.assigned", "id": "j"}]


SET_UP = [{"type": "message.applied"}] * 3
TASK, TASK_ENDS = [assigned("t", "h1")], [released("t", "h1")]
JOB, JOB_ENDS = job_on("h2"), [released("j/n/0", "h2"), released("j/n/1", "h2")]
SOUND = numbered(SET_UP, TASK, TASK_ENDS, JOB, JOB_ENDS)
UNSOUND = {
    "seq is broken": SOUND[:1] + SOUND,
    "never answered": numbered(SET_UP, JOB, JOB_ENDS),
    "never ended": numbered(SET_UP, TASK, TASK_ENDS, JOB),
    "assigned twice": numbered(SET_UP, TASK, [assigned("t", "h2")]),
    "half a job": numbered(SET_UP, TASK, TASK_ENDS, JOB[:1], JOB[1:], JOB_ENDS),
    "host over its limit": numbered(SET_UP, TASK, job_on("h1")),
    "group over its limit": numbered(SET_UP, TASK, JOB, TASK_ENDS, JOB_ENDS),
    "freed in error": numbered(SET_UP, TASK, TASK_ENDS, TASK_ENDS, JOB, JOB_ENDS),
    "a good message was rejected": numbered([{"type": "message.rejected", "reason": "DUPLICATE_ID"}]),
    "a healthy host was lost": numbered(SET_UP, TASK, [TASK_ENDS[0] | {"type": "task.evicted", "reason": "HOST_LOST"}]),
    "work failed": numbered(SET_UP, [{"type": "task.failed", "id": "t"}]),
    "hosts and quotas not acknowledged once each": numbered(SET_UP, SET_UP),
}


def test_a_sound_history_passes():
    assert audit(SENT, SOUND) == []


@pytest.mark.parametrize("violation", UNSOUND)
def test_an_unsound_history_is_caught(violation):
    assert violation in [found.partition(":")[0] for found in audit(SENT, UNSOUND[violation])]


def test_a_start_that_is_repeated_or_was_never_assigned_is_caught():
    assert not audit_starts([("h1", "t", 1)], SOUND)
    assert audit_starts([("h1", "t", 1)] * 2, SOUND) and audit_starts([("h2", "t", 1)], SOUND)


def test_a_tenants_event_that_is_missing_repeated_changed_or_anothers_is_caught():
    events = numbered([assigned("ml:t", "h1"), assigned("web:t", "h1")], [released("ml:t", "h1")])
    first, others, last = (event | {"id": "t"} for event in events)
    assert audit_tenant("ml", [first, last], events) == []
    for own in ([first], [first, last, last], [first, others, last], [first, last | {"host": "h2"}], [last, first]):
        assert audit_tenant("ml", own, events)


def test_a_time_from_outside_the_run_is_caught():
    assert [bool(audit_times([{"time": time}], 5000, 5100)) for time in (1400, 5050, 8650)] == [True, False, True]


def test_only_a_command_may_fail_or_be_reported_again():
    task = SENT[3]
    rejected = {"type": "message.rejected", "id": "t", "reason": "UNKNOWN_ID"}
    failure = [TASK_ENDS[0] | {"type": "task.evicted"}, {"type": "task.failed", "id": "t"}, rejected]
    events = numbered(SET_UP, TASK, failure)
    assert audit([*SENT[:3], task | {"meta": {"command": "false"}}], events) == []
    found = [violation.partition(":")[0] for violation in audit([*SENT[:3], task], events)]
    assert found == ["work failed", "a good message was rejected"]

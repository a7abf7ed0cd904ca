"""The short form of `python -m tests.chaos`."""

from tests.chaos.faults import SHORT
from tests.chaos.trial import is_caught, run_trial, run_unfenced_trial


def test_nothing_is_lost_or_repeated_through_one_fault_of_each_kind(tmp_path):
    verdict = run_trial(SHORT, tmp_path, seed=1, workers=2)
    assert verdict.violations == [], f"the workers' logs are in {tmp_path}"
    assert all(verdict.events[kind] for kind in ("task.assigned", "task.pending", "job.assigned", "job.released"))


def test_the_audit_catches_a_worker_whose_fencing_is_disabled(tmp_path):
    assert is_caught(run_unfenced_trial(tmp_path, seed=1))

"""What each team's lead would look for in a month of a busy pool. `month` has the pool and its work."""

import pytest

from tests.engine.month import DAY, GUARANTEED, REPLICAS, TEAMS, Month


@pytest.fixture(scope="module")
def month():
    return Month(seed=0)


def test_all_work_finishes(month):
    assert {story.outcome for story in month.stories.values()} == {"FINISHED"}
    assert max(story.wait for story in month.stories.values()) < 7 * DAY


def test_work_within_its_guarantee_starts_at_once_unless_it_needs_a_whole_host_and_none_is_left(month):
    """Maintenance takes some, and so does a gang of six, which cannot start in any other way."""
    within = [story for team in GUARANTEED for story in month.of(team) if story.within_guarantee]
    late = [story for story in within if story.wait]
    assert all(story.gpus == 8 and story.wait < DAY for story in late)
    assert len(late) < len(within) / 20


def test_only_preemptible_work_is_evicted_for_other_work_and_little_is_lost(month):
    for team in TEAMS:
        assert team == "students" or not month.evictions(team).keys() & {"RECLAIMED", "PREEMPTED"}
        assert month.wasted_share(team) < (0.15 if team == "students" else 0.05), team
    assert max(len(story.runs) for story in month.stories.values()) <= 5


def test_drains_end_and_take_one_replica_of_the_service_at_a_time(month):
    assert (month.left_on_drained, month.fewest_replicas) == ([], REPLICAS - 1)


def test_the_pool_is_kept_at_work(month):
    """The teams ask for about two thirds of it."""
    assert month.busy_share() > 0.55

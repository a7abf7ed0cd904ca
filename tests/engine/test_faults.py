"""An exception in the engine names its cause, so that the round can be run again without it."""

import pytest

from allotd.engine.engine import Engine
from allotd.engine.plugins import Plugins
from allotd.engine.rounds import Conditions, EngineFaultError
from allotd.journal.snapshot import freeze, thaw
from allotd.state.pool import Pool
from tests.engine.kit import as_dicts, batch, host, job, many, part, quota, resize, task, transcript, update
from tests.state.recount import check_books


def touchy(hosts, request):
    """Throws on any request for 3 cpu, whichever hosts it is shown, once the pool knows of zones."""
    if ("cpu", 3000) in request.resources and "zone" in hosts.labels:
        raise ZeroDivisionError
    return []


PLUGINS = Plugins(constraints={"touchy": touchy})


def recover(opening, messages):
    """As the worker does. Returns the work that was blamed, and the round that then succeeds."""
    engine = Engine(Pool(), PLUGINS)
    engine.run_round([batch(opening)], 1.0)
    saved = list(freeze(engine.pool))
    with pytest.raises(EngineFaultError) as raised:
        engine.run_round([batch(messages)], 2.0)
    assert (type(raised.value.__cause__), raised.value.message_index) == (ZeroDivisionError, None)
    engine = Engine(thaw(saved), PLUGINS)
    decided = engine.run_round([batch(messages)], 2.0, Conditions(condemned=(raised.value.work_id,)))
    check_books(engine.pool)
    return raised.value.work_id, transcript(as_dicts(decided.events))


def test_one_tasks_fault_does_not_cost_the_others_their_round():
    assert recover([host("oak", cpu=9, zone="odd")], [task("a"), task("bad", cpu=3), task("b")]) == (
        "bad",
        ["bad fails: INTERNAL_ERROR", "a starts on oak", "b starts on oak"],
    )


def test_work_that_was_waiting_can_be_the_cause():
    assert recover([task("bad", cpu=3), task("a")], [host("oak", zone="odd")]) == (
        "bad",
        ["bad fails: INTERNAL_ERROR", "a starts on oak"],
    )


def test_a_job_fails_whole_and_what_ran_of_it_is_stopped():
    opening = [host("oak", cpu=9, zone="odd"), job("j", part("p"), part("q", 0, cpu=3))]
    assert recover(opening, [resize("j", name="q", count=1)]) == (
        "j",
        ["j/p/0 leaves oak: JOB_RESTART", "j fails: INTERNAL_ERROR"],
    )


def test_so_is_a_task_whose_move_is_the_cause():
    moving = [host("elm", cpu=9, zone="odd"), update("oak", state="draining")]
    assert recover([host("oak", cpu=9), task("bad", cpu=3), task("a")], moving)[1] == [
        "bad leaves oak: HOST_DRAINING",
        "bad fails: INTERNAL_ERROR",
        "a leaves oak: HOST_DRAINING",
        "a starts on elm",
    ]


def test_a_fault_while_reading_names_the_message():
    broken = batch(task("a"), quota("lab"))
    broken.commands[1].max = None
    with pytest.raises(EngineFaultError) as raised:
        Engine(Pool()).run_round([batch(host("elm"), host("oak")), broken], 1.0)
    assert (raised.value.message_index, raised.value.work_id) == (3, None)


def test_condemning_what_has_gone_does_nothing():
    assert Engine(Pool()).run_round([], 1.0, Conditions(condemned=("gone",))).events == []


@pytest.mark.parametrize("draining", [[], [update("oak", state="draining")]], ids=["alone", "after a move"])
def test_the_cause_is_named_among_tasks_that_the_loop_places(draining):
    opening = [host("oak", cpu=9), task("moves")]
    arrivals = [many(16, task, "t"), task("bad", cpu=3)]
    assert recover(opening, [host("elm", cpu=50, zone="odd"), draining, arrivals])[0] == "bad"

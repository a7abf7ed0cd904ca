"""The rules of docs/holds.md, and of "Holds" in docs/internals/scheduling.md, one at a time."""

import pytest

from allotd.messages.commands import RemoveHost
from allotd.state.apply import hosts as apply_to_hosts
from tests.engine.kit import (
    Bench,
    adopt,
    cancel,
    crash,
    finish,
    host,
    job,
    many,
    part,
    policy,
    quota,
    remove,
    rule,
    started,
    task,
    update,
)

HOUR, DAY = 3_600, 86_400
SOON = policy(hold_after=10)
OTHERS = quota("*")


def busy(id, on, until, **fields):
    """It runs to its limit."""
    return adopt(id, on=on, time_limit=until, duration=until, **fields)


def holders(pool, at):
    pool.wait(at)
    return sorted(pool.pool.holds.claims)


def starts_by(pool, id):
    """After one more round, in which the holds are looked at."""
    pool.send(policy(spares=0))
    return pool.pool.holds.claims[id].starts_by


def assert_hold_begins(pool, id, at):
    assert holders(pool, at - 1) == []
    assert holders(pool, at + 1) == [id]


# When a hold begins


def half_busy_oak(*opening):
    return Bench(host("oak", cpu=8), opening, busy("old", "oak", 99 * DAY, cpu=4))


@pytest.mark.parametrize(("limit", "wait"), [(20, 600), (1_000, 2_000), (30 * HOUR, 36 * HOUR)])
def test_work_with_a_limit_waits_for_twice_that_but_ten_minutes_at_least_and_36_hours_at_most(limit, wait):
    assert_hold_begins(half_busy_oak(task("big", cpu=8, time_limit=limit)), "big", at=wait)


def test_the_default_limit_of_its_group_counts_as_its_own():
    pool = half_busy_oak(OTHERS, quota("lab", time_limit=1_000), task("big", cpu=8, group="lab"))
    assert_hold_begins(pool, "big", at=2_000)


@pytest.mark.parametrize(("run", "wait"), [(20, 600), (5_000, 5_000), (3 * DAY, 36 * HOUR)])
def test_work_with_no_limit_waits_for_the_longest_run_but_ten_minutes_at_least_and_36_hours_at_most(run, wait):
    pool = half_busy_oak(task("sample", duration=run))
    pool.send(task("big", cpu=8), at=4 * DAY)
    assert_hold_begins(pool, "big", at=4 * DAY + wait)


def test_work_with_a_limit_waits_no_longer_than_that_either():
    pool = half_busy_oak(task("sample", duration=5_000))
    pool.send(task("big", cpu=8, time_limit=DAY), at=6_000)
    assert_hold_begins(pool, "big", at=11_000)


def test_the_longest_run_is_halved_in_four_times_its_length():
    pool = half_busy_oak(task("long", duration=10_000))
    pool.send(task("short", duration=1_000), at=49_000)
    pool.send(task("big", cpu=8), at=60_000)
    assert_hold_begins(pool, "big", at=65_000)


def test_work_within_its_guarantee_waits_only_for_hold_after():
    pool = half_busy_oak(OTHERS, quota("lab", guaranteed={"cpu": 8}), task("big", cpu=8, group="lab", time_limit=DAY))
    assert_hold_begins(pool, "big", at=600)


@pytest.mark.parametrize("change", [remove("elm"), update("elm", state="draining")], ids=["lost", "draining"])
def test_work_that_is_displaced_from_its_host_waits_only_for_hold_after(change):
    pool = half_busy_oak(host("elm", cpu=8), adopt("service", on="elm", cpu=8), task("sample", duration=5_000))
    pool.send(change, at=6_000)
    assert_hold_begins(pool, "service", at=6_600)


# Who gets one


def half_busy_hosts(count):
    return Bench(SOON, many(count, host, "h", cpu=2), [busy(f"old{n}", f"h{n}", DAY) for n in range(count)])


def test_a_group_has_one_hold_at_a_time_on_the_same_hosts():
    pool = half_busy_hosts(30)
    pool.send(task("first", cpu=2, group="lab"), task("second", cpu=1.5, group="lab"))
    pool.send(task("theirs", cpu=2, group="shop"))
    assert holders(pool, at=100) == ["first", "theirs"]


def test_one_piece_of_work_may_hold_more_than_a_tenth_of_the_hosts():
    pool = half_busy_hosts(10)
    pool.send(job("wide", part("p", 6, cpu=2)))
    assert holders(pool, at=100) == ["wide"]
    assert len(pool.pool.holds.claims["wide"].hosts) == 6


def half_busy_zones():
    hosts = [host(f"{zone}{n}", cpu=2, zone=zone) for zone in "ab" for n in range(3)]
    return Bench(SOON, hosts, [busy(f"on {each['id']}", each["id"], DAY) for each in hosts])


def wide(id, zone, **terms):
    return job(id, part("p", 3, cpu=2, require={"zone": zone}), **terms)


@pytest.mark.parametrize("group", ["lab", "shop"])
@pytest.mark.parametrize(("zone", "expected"), [("a", ["first"]), ("b", ["first", "second"])])
def test_a_hold_waits_only_for_those_with_which_it_competes(zone, expected, group):
    pool = half_busy_zones()
    pool.send(wide("first", "a", group="lab"))
    pool.send(wide("second", zone, group=group))
    assert holders(pool, at=100) == expected


def test_work_within_its_guarantee_takes_the_hosts_of_a_hold_that_has_none():
    pool = half_busy_zones()
    pool.send(OTHERS, wide("first", "a", group="shop"))
    assert holders(pool, at=100) == ["first"]
    pool.send(quota("lab", guaranteed={"cpu": 6}), wide("owed", "a", group="lab"))
    assert holders(pool, at=200) == ["owed"]
    pool.wait(DAY)
    assert started(pool, "owed/p/0") == DAY


def test_a_guarantee_has_as_many_holds_as_fit_within_it():
    pool = half_busy_hosts(5)
    owed = [task(f"t{n}", cpu=2, group="lab", require={"host": f"h{n}"}) for n in range(4)]
    pool.send(OTHERS, quota("lab", guaranteed={"cpu": 4}), [each | {"time_limit": DAY} for each in owed])
    assert holders(pool, at=100) == ["t0", "t1"]


def queue_for_oak(*opening, lab_runs=4):
    """`first` has the hold on oak. Behind it wait `older`, from 1,000, and `newer`, whose group has the lower share."""
    all_of_oak = {"cpu": 8, "require": {"host": "oak"}}
    load = adopt("load", on="farm", cpu=lab_runs, group="lab")
    pool = half_busy_oak(host("farm", cpu=32), load, opening, task("first", **all_of_oak))
    pool.send(task("older", group="lab", **all_of_oak), at=1_000)
    pool.send(task("newer", group="shop", **all_of_oak), at=10 * HOUR)
    return pool


def next_holders(pool, older_has_waited):
    assert holders(pool, at=1_000 + older_has_waited) == ["first"]
    pool.send(cancel("first"))
    return holders(pool, at=1_010 + older_has_waited)


@pytest.mark.parametrize(("waited", "holder"), [(DAY - 60, "newer"), (DAY, "older")])
def test_the_next_hold_goes_by_rank_until_some_work_has_waited_a_day(waited, holder):
    assert next_holders(queue_for_oak(), waited) == [holder]


def test_work_that_has_waited_a_day_does_not_go_before_a_better_tier():
    assert next_holders(queue_for_oak(OTHERS, quota("shop", tier=-1)), DAY) == ["newer"]


@pytest.mark.parametrize(("lab_runs", "holder"), [(27, "older"), (28, "newer")])
def test_age_does_not_count_for_a_group_that_runs_half_of_the_pool_besides_one_such_piece_of_work(lab_runs, holder):
    """The pool has 40 cores, and `older` asks for 8."""
    assert next_holders(queue_for_oak(lab_runs=lab_runs), DAY) == [holder]


def test_a_hold_is_not_taken_away_for_work_that_ranks_better_and_has_waited_long():
    pool = queue_for_oak(OTHERS, quota("shop", tier=-1))
    pool.send(task("unrelated", require={"host": "farm"}), at=5 * DAY)
    assert holders(pool, at=6 * DAY) == ["first"]


@pytest.mark.parametrize(
    "hopeless",
    [job("hopeless", part("p", 3, cpu=6)), task("hopeless", cpu=7)],
    ids=["larger than the pool", "larger than an idle guarantee leaves"],
)
def test_work_that_no_hold_could_help_is_passed_over_for_the_next_of_its_group(hopeless):
    pool = half_busy_oak(OTHERS, quota("idle", guaranteed={"cpu": 2}), hopeless, task("big", cpu=6))
    assert holders(pool, at=700) == ["big"]


def beside_an_idle_guarantee(*work):
    return Bench(SOON, many(4, host, "h", cpu=8), OTHERS, quota("owner", guaranteed={"cpu": 8}), work)


def test_work_that_could_never_start_beside_kept_hosts_takes_them_and_leaves_the_guarantee_in_pieces():
    pool = beside_an_idle_guarantee(job("wide", part("p", 4, cpu=6), time_limit=100, duration=100))
    pool.wait(201)
    assert started(pool, "wide/p/0") == pytest.approx(200, abs=1)
    assert pool.send(task("guest")) == ["guest waits: HELD_FOR_OTHERS"]
    assert pool.send(task("small", cpu=2, group="owner", duration=1))[0].startswith("small starts")
    pool.send(task("whole", cpu=8, group="owner"), at=250)
    pool.wait(302)
    assert started(pool, "whole") == started(pool, "wide/p/0") + 100


@pytest.mark.parametrize(
    "work",
    [
        job("wide", part("p", 4, cpu=6)),
        job("wide", part("p", 4, cpu=7), time_limit=100),
        many(20, task, "t", cpu=6, time_limit=100, duration=100),
    ],
    ids=["with no limit", "leaving too little", "able to take turns"],
)
def test_but_no_other_work_does(work):
    pool = beside_an_idle_guarantee(work)
    pool.send(task("whole", cpu=8, group="owner"), at=450)
    assert "whole" in pool.running


def test_a_hold_that_has_won_its_quota_and_lapses_for_want_of_hosts_does_not_bar_the_work():
    running = busy("a", "oak", 9_000, cpu=4), busy("b", "oak", 1_000, cpu=2, group="lab")
    pool = Bench(SOON, host("oak", cpu=8), OTHERS, quota("lab", max={"cpu": 6}), running)
    pool.send(task("first", cpu=8, time_limit=20, duration=20))
    pool.send(task("second", cpu=6, group="lab", time_limit=20), at=100)
    assert holders(pool, at=900) == ["first", "second"]
    assert holders(pool, at=2_000) == ["first"]
    assert holders(pool, at=9_010) == ["second"]


# The start time


def test_the_start_comes_nearer_when_work_in_the_way_ends_early():
    pool = Bench(SOON, host("oak", cpu=8), busy("a", "oak", 1_000), busy("b", "oak", 3_000), task("big", cpu=8))
    pool.wait(100)
    assert starts_by(pool, "big") == 3_000
    pool.send(finish("b"))
    assert starts_by(pool, "big") == 1_000


def test_the_start_is_put_off_when_the_held_host_goes_down():
    running = busy("a", "oak", 1_000, max_attempts=1), busy("b", "elm", 3_000)
    pool = Bench(SOON, host("oak", cpu=8), host("elm", cpu=8), running, task("big", cpu=8))
    pool.wait(100)
    assert starts_by(pool, "big") == 1_000
    pool.send(update("oak", state="down"))
    assert starts_by(pool, "big") == 3_000


@pytest.mark.parametrize("what", ["host", "quota"])
def test_the_start_is_put_off_with_no_further_message_when_work_that_passes_the_hold_takes_the_room(what):
    pool = holding(what)
    boss = task("boss", cpu=4, group="lab/big", priority=1, time_limit=2_000)
    assert pool.send(boss, at=800) == ["boss starts on oak"]
    pool.wait(801)
    assert pool.pool.holds.claims["big"].starts_by == 2_800


def test_no_start_is_promised_that_maintenance_would_prevent():
    running = busy("a", "oak", 1_000), busy("b", "elm", 3_000)
    pool = Bench(SOON, host("oak", cpu=8), host("elm", cpu=8), running, task("big", cpu=8, time_limit=40))
    pool.wait(100)
    assert starts_by(pool, "big") == 1_000
    pool.send(update("oak", state="draining", down_at=1_030))
    assert starts_by(pool, "big") == 3_000
    assert pool.send(task("fits", cpu=7, require={"host": "oak"}, time_limit=900)) == ["fits starts on oak"]
    pool.send(update("elm", state="draining", down_at=3_030))
    assert holders(pool, at=300) == []


def test_a_hold_works_on_a_host_whose_maintenance_comes_late_enough():
    pool = Bench(SOON, host("oak", cpu=8), update("oak", state="draining", down_at=DAY), busy("old", "oak", 1_000))
    pool.send(task("big", cpu=8, time_limit=40))
    assert pool.send(task("long", time_limit=2_000), at=500) == ["long waits: HELD_FOR_OTHERS"]
    assert "big starts on oak" in pool.wait(1_000)


def test_a_hold_whose_host_is_removed_does_not_lapse_but_moves_to_another():
    running = busy("a", "oak", 1_000, max_attempts=1), busy("b", "elm", 3_000)
    pool = Bench(SOON, host("oak", cpu=8), host("elm", cpu=8), running, task("big", cpu=8))
    pool.send(remove("oak"), at=500)
    assert starts_by(pool, "big") == 3_000
    assert not pool.pool.holds.history.setbacks


def test_a_hold_that_loses_its_start_time_with_a_host_has_all_its_patience_left():
    running = busy("a", "oak", 1_000, max_attempts=1), task("b", cpu=4, require={"host": "elm"})
    pool = Bench(SOON, host("oak", cpu=8), host("elm", cpu=8), running, task("big", cpu=8))
    pool.wait(500)
    assert starts_by(pool, "big") == 1_000
    pool.send({"type": "host.update", "id": "oak", "state": "down"})
    went_down_at = pool.pool.time
    pool.wait(SOON["hold_after"])
    claim = pool.pool.holds.claims["big"]
    assert (list(claim.hosts), claim.starts_by) == (["elm"], None)
    assert claim.progress >= went_down_at
    assert not pool.pool.holds.history.setbacks


def test_the_removal_of_a_held_host_in_a_journal_of_format_2_gives_the_state_that_it_gave_then():
    pool = Bench(SOON, host("oak", cpu=8), busy("a", "oak", 1_000), task("big", cpu=8))
    pool.wait(100)
    state = pool.pool
    claim = state.holds.claims["big"]
    state.begin_round(state.round + 1, 500.0, 0.0, 2)
    apply_to_hosts.remove(state, RemoveHost("oak"))
    assert (claim.starts_by, claim.progress) == (None, claim.began)


# Who may use what is held


def holding(what, *opening):
    """`big` needs 6 of 8 cores, on a host or under a ceiling. `old` has 4 of them until 1,000, and it is now 700."""
    limits = {"host": [host("oak", cpu=8), quota("lab")], "quota": [host("oak", cpu=99), quota("lab", max={"cpu": 8})]}
    old = busy("old", "oak", 1_000, cpu=4, group="lab/old")
    pool = Bench(limits[what], opening, old, task("big", cpu=6, group="lab/big", time_limit=20))
    pool.wait(699)
    assert starts_by(pool, "big") == 1_000
    return pool


on_a_host_or_a_quota = pytest.mark.parametrize("what", ["host", "quota"])


@on_a_host_or_a_quota
def test_work_may_have_what_will_be_left_over_and_no_more(what):
    pool = holding(what)
    assert pool.send(task("three", cpu=3, group="lab/x")) == ["three waits: HELD_FOR_OTHERS"]
    assert pool.send(task("two", cpu=2, group="lab/x"))[0] == "two starts on oak"
    assert "big starts on oak" in pool.wait(1_000)


@on_a_host_or_a_quota
@pytest.mark.parametrize("group", ["lab/x", "lab/big"], ids=["of another group", "of the holder's group"])
def test_preemptible_work_is_let_in_and_reclaimed_at_the_start(what, group):
    pool = holding(what)
    assert pool.send(task("guest", cpu=4, group=group, preemptible=True)) == ["guest starts on oak"]
    assert pool.wait(1_000)[1:3] == ["guest leaves oak: RECLAIMED by big", "big starts on oak"]


def test_work_that_borrowed_a_held_quota_is_reclaimed_from_any_host():
    pool = holding("quota")
    guest = task("guest", cpu=4, group="lab/x", preemptible=True, require={"host": "elm"})
    assert pool.send(host("elm", cpu=4), guest) == ["guest starts on elm"]
    assert pool.wait(1_000)[1:3] == ["guest leaves elm: RECLAIMED by big", "big starts on oak"]


def test_held_work_does_not_evict_work_that_borrowed_from_another_hold():
    hosts = host("oak", cpu=8), host("elm", cpu=4), many(18, host, "tiny")
    running = busy("a", "oak", 5_000, cpu=4), busy("b", "elm", 2_000, cpu=3)
    pool = Bench(hosts, running, task("big", cpu=8, group="lab"))
    assert pool.send(task("guest", cpu=4, group="guest", preemptible=True), at=700) == ["guest starts on oak"]
    pool.send(OTHERS, quota("guest", tier=-1), task("small", cpu=4, group="shop", time_limit=20))
    assert holders(pool, at=1_999) == ["big", "small"]
    assert pool.of("task.evicted") == []


def test_preemptible_work_is_not_let_in_once_it_has_come_to_its_last_attempt():
    pool = holding("host")
    assert pool.send(task("guest", cpu=4, group="lab/x", preemptible=True, max_attempts=2)) == ["guest starts on oak"]
    pool.send(crash("guest"))
    assert pool.wait(800) == ["guest waits: HELD_FOR_OTHERS"]


@on_a_host_or_a_quota
@pytest.mark.parametrize(("guaranteed", "answer"), [(4, "a starts on oak"), (1, "a waits: HELD_FOR_OTHERS")])
def test_work_passes_a_hold_only_within_its_guarantee(what, guaranteed, answer):
    pool = holding(what)
    assert pool.send(quota("lab/x", guaranteed={"cpu": guaranteed}), task("a", cpu=4, group="lab/x"))[0] == answer


@pytest.mark.parametrize(("zone", "answer"), [("a", "a starts on oak"), ("b", "a waits: HELD_FOR_OTHERS")])
def test_a_guarantee_on_a_label_passes_holds_only_on_hosts_with_that_label(zone, answer):
    pool = holding("host", host("oak", cpu=8, zone="a"))
    owner = quota("lab/x", guaranteed={f"cpu[zone={zone}]": 4})
    assert pool.send(owner, task("a", cpu=4, group="lab/x"))[0] == answer


@on_a_host_or_a_quota
def test_higher_priority_in_the_holders_group_passes_the_hold_and_puts_the_start_off(what):
    pool = holding(what)
    urgent = task("urgent", cpu=4, group="lab/big", priority=1, time_limit=2_000)
    assert pool.send(urgent, at=800) == ["urgent starts on oak"]
    assert starts_by(pool, "big") == 2_800


@pytest.mark.parametrize(
    "passer",
    [
        task("passer", cpu=4, group="owner"),
        job("passer", part("p", 1, cpu=3), part("q", 1, cpu=0.5, require={"host": "elm"}), group="owner"),
        task("passer", cpu=4, group="lab/big", priority=1),
        task("passer", cpu=4, group="lab/x", preemptible=True),
    ],
    ids=["guaranteed", "a guaranteed job", "of higher priority", "preemptible"],
)
def test_work_that_may_pass_a_hold_takes_other_room_if_there_is_any(passer):
    """Oak would be the tighter fit."""
    pool = holding("host")
    pool.send(host("elm", cpu=5), quota("owner", guaranteed={"cpu": 4}) if passer["group"] == "owner" else [], passer)
    assert {host for id, host in pool.running.items() if id != "old"} == {"elm"}
    assert "big starts on oak" in pool.wait(1_000)


def test_work_whose_host_was_lost_passes_a_held_quota():
    running = busy("old", "oak", 1_000, cpu=4, group="lab/old"), busy("service", "elm", 900, cpu=2, group="lab/x")
    pool = Bench(SOON, host("oak", cpu=99), host("elm", cpu=2), quota("lab", max={"cpu": 8}), running)
    pool.send(task("big", cpu=8, group="lab/big", time_limit=20))
    assert holders(pool, at=500) == ["big"]
    assert pool.send(remove("elm"))[:2] == ["service leaves elm: HOST_LOST", "service starts on oak"]


def test_preemptible_work_whose_host_was_lost_only_borrows_held_room():
    pool = holding("host", host("elm", cpu=4), adopt("guest", on="elm", cpu=4, group="lab/x", preemptible=True))
    assert pool.send(remove("elm")) == ["guest leaves elm: HOST_LOST", "guest starts on oak"]
    assert pool.wait(1_000)[1:3] == ["guest leaves oak: RECLAIMED by big", "big starts on oak"]


@pytest.mark.parametrize(("grace", "runs_on"), [(10, "oak"), (400, None)])
def test_the_grace_that_an_evicted_attempt_still_has_counts_towards_when_the_next_would_end(grace, runs_on):
    """It could not be evicted again, since the next attempt is its last."""
    pool = holding("host", host("elm", cpu=4, zone="b"))
    terms = {"cpu": 4, "group": "lab/x"}
    pool.send(adopt("victim", on="elm", preemptible=True, max_attempts=2, time_limit=200, grace=grace, **terms))
    pool.send(task("boss", priority=1, require={"zone": "b"}, **terms))
    assert pool.last("task.evicted")["id"] == "victim"
    assert pool.running.get("victim") == runs_on


def test_held_work_does_not_evict_preemptible_work_that_was_there_before_its_hold():
    old = busy("old", "oak", 1_000, cpu=4, group="lab", preemptible=True)
    pool = Bench(SOON, host("oak", cpu=8), old, task("big", cpu=8, group="lab", time_limit=20))
    pool.wait(1_000)
    assert (pool.of("task.evicted"), started(pool, "big")) == ([], 1_000)


def test_a_promised_start_does_not_count_on_room_that_goes_back_to_a_guarantee():
    running = busy("theirs", "oak", 100, cpu=8, group="owner"), busy("other", "elm", 200, cpu=8)
    hosts = host("oak", cpu=8), host("elm", cpu=8)
    pool = Bench(SOON, OTHERS, quota("owner", guaranteed={"cpu": 8}), hosts, running, task("big", cpu=8, time_limit=20))
    assert holders(pool, at=90) == ["big"]
    assert starts_by(pool, "big") == 200
    pool.wait(200)
    assert started(pool, "big") == 200


def test_hosts_rest_after_a_hold_that_had_no_start_time_until_its_room_was_free():
    pool = Bench(SOON, OTHERS, host("oak", cpu=8), task("past", cpu=8, duration=100))
    pool.send(task("old", cpu=3, duration=250), at=100)
    pool.send(task("big", cpu=6, group="a"), task("next", cpu=4, group="b", after=["old"]), at=100)
    assert holders(pool, at=210) == ["big"]
    assert holders(pool, at=640) == []  # twice the 150 s from its beginning to the start of `big`
    assert holders(pool, at=660) == ["next"]


def test_a_guarantee_on_a_label_brings_no_hold_forward_on_other_hosts():
    hosts = host("oak", cpu=8, zone="a"), host("elm", cpu=8, zone="b")
    running = busy("one", "oak", 1_000, cpu=8), busy("two", "elm", 2_000, cpu=8)
    pool = Bench(SOON, OTHERS, quota("owner", guaranteed={"cpu[zone=b]": 8}), hosts, running)
    pool.send(task("outside", cpu=8, time_limit=100, group="owner", require={"zone": "a"}), at=0)
    assert holders(pool, at=50) == []
    assert holders(pool, at=300) == ["outside"]
    pool.send(task("anywhere", cpu=8, time_limit=100, group="owner"))
    assert holders(pool, at=350) == ["anywhere", "outside"]
    assert starts_by(pool, "anywhere") == 2_000


@pytest.mark.parametrize(("running", "first"), [(6, "wide"), (4, "older")])
def test_wide_work_follows_wide_work(running, first):
    pool = Bench(SOON, OTHERS, host("oak", cpu=8), task("past", cpu=8, duration=100))
    pool.send(task("holder", cpu=running, time_limit=500), task("rest", cpu=8 - running, time_limit=500), at=100)
    pool.send(task("first", cpu=running, time_limit=500, group="a"))
    pool.send(task("older", cpu=4, time_limit=50, group="b"), at=330)
    pool.send(task("wide", cpu=7, time_limit=50, group="c"), at=340)
    assert holders(pool, at=500) == ["first"]
    pool.send(cancel("first"), at=501)
    assert holders(pool, at=510) == [first]


# Rules that reach beyond a host


def holding_oak_under(rules):
    """Oak and elm are in rack r, and ash in s. `big` holds oak, and starts at 1,000."""
    hosts = host("oak", cpu=8, rack="r"), host("elm", cpu=2, rack="r"), host("ash", cpu=2, rack="s")
    pool = Bench(SOON, hosts, busy("old", "oak", 1_000, cpu=4), task("big", cpu=8, time_limit=20, rules=rules))
    assert holders(pool, at=500) == ["big"]
    return pool


@pytest.mark.parametrize(
    ("kind", "shut", "open"), [("affinity", "ash", "elm"), ("quorum", "elm", "ash"), ("diversity", "elm", "ash")]
)
def test_long_work_that_shares_the_holders_rule_keeps_off_the_racks_from_which_it_would_bar_it(kind, shut, open):
    rules = [rule(kind, "rack", name="n")]
    pool = holding_oak_under(rules)
    assert pool.send(task("a", rules=rules, require={"host": shut})) == ["a waits: HELD_FOR_OTHERS"]
    assert pool.send(task("b", rules=rules, require={"host": open}))[0] == f"b starts on {open}"
    assert "big starts on oak" in pool.wait(1_000)


@pytest.mark.parametrize(("kind", "shut"), [("affinity", "ash"), ("quorum", "elm"), ("diversity", "elm")])
def test_work_that_ends_by_the_start_may_use_those_racks(kind, shut):
    rules = [rule(kind, "rack", name="n")]
    short = task("short", rules=rules, require={"host": shut}, time_limit=99)
    assert holding_oak_under(rules).send(short)[0] == f"short starts on {shut}"

"""What the questions say of a pool that rents."""

import pytest

from tests.engine.kit import Bench, by, host, job, part, quota, task, template, tenant, unavailable

HOUR = 3_600


@pytest.mark.parametrize(
    ("messages", "cause", "words"),
    [
        ([template("m"), task("t")], "ON_ITS_WAY", "a host is on its way for it: m-1-"),
        ([template("m"), task("t", require={"os": "bsd"})], "NO_MATCHING_TEMPLATE", "labels"),
        ([template("m"), task("t", gpu=1, ports=1)], "NO_TEMPLATE_LARGE_ENOUGH", "none has enough gpu or ports"),
        ([template("m"), quota("default", max={"cpu": 1}), task("first"), task("t")], "QUOTA", "a quota"),
        ([template("m", max=2), job("t", part("w", 3))], "AT_MAX", "(m) leaves too few hosts"),
        ([template("m", boot_timeout=5), task("t")], "TEMPLATES_PAUSED", "(m) have failed"),
    ],
)
def test_explain_says_that_a_host_is_on_its_way_or_why_none_is(allotd, messages, cause, words):
    asking = "explain", "t", "--file", allotd.file(messages), "--at", 10
    assert allotd.json(*asking)["waiting"]["renting"]["cause"] == cause
    assert words in allotd(*asking).stdout


def test_status_and_hosts_show_what_is_rented_what_boots_and_what_it_costs(allotd):
    templates = template("quick", cost=1.5, boot=5, max=1), template("slow", cost=2, boot=500)
    asking = "--file", allotd.file(host("own"), *templates, [task(id) for id in "abc"]), "--at", 60
    assert "1 host rented and 1 booting, for 3.5 an hour" in allotd("status", *asking).stdout
    listed = [(each.get("template"), each["state"]) for each in allotd.json("hosts", *asking)["hosts"]]
    assert listed == [(None, "ready"), ("quick", "ready"), ("slow", "booting")]


def test_the_bill_is_by_group_with_what_was_idle_apart_and_a_tenant_sees_only_its_own(allotd):
    work = task("a", cpu=2, group="web", duration=HOUR), by("ml", task("b", duration=HOUR))
    file = allotd.file(tenant("ml"), template("m", cpu=4, cost=8, boot=HOUR / 4, idle=HOUR / 4), *work)
    assert allotd.json("usage", "--file", file)["rent"] == {"groups": {"ml": 2, "web": 4}, "idle": 6, "total": 12}
    own = allotd.json("usage", "--file", file, "--tenant", "ml")["rent"]
    assert own == {"groups": {"ml": 2}, "idle": None, "total": None}


def test_a_replay_gives_the_cost_and_the_wait_with_other_templates(allotd):
    history = allotd.file(template("m", cost=10, boot=HOUR, boot_timeout=2 * HOUR, idle=0), task("t", duration=HOUR))
    other = allotd.file(template("m", cost=4, boot=HOUR / 2, boot_timeout=HOUR, idle=0))
    printed = allotd("replay", "--file", history, "--with", other).stdout
    assert "20.00 → 6.00" in printed and "60 min → 30 min" in printed


def test_in_a_replay_a_template_that_was_sold_out_fails_as_quickly_as_it_did(allotd):
    opening = template("spot", cost=1), template("sure", cost=3, boot=60), task("first", duration=100)
    pool = Bench(*opening)
    pool.wait(1)
    refusal = unavailable(pool.last("host.wanted")["id"]) | {"at": 3}
    later = task("second", group="late", duration=100, at=HOUR), task("last", at=2 * HOUR)
    history = allotd.file(*opening, refusal, *later)
    other = allotd.file(template("sure", cost=2, boot=30))
    late = allotd.json("replay", "--file", history, "--with", other)["changed"]["groups"]["late"]
    assert late["never_started"] == 0 and 30 <= late["median"] <= 35

"""What a team looks for on the page during a working day."""

import re
import time

import pytest

from allotd.journal.snapshot import freeze, thaw
from allotd.messages import limits
from allotd.runtime.status import Status
from tests.engine.kit import Bench, crash, host, many, quota, task, template, unavailable, update
from tests.http.served import served_bench, served_status

DAY = 86_400
TEAM = "צוות"
# Where each of these pieces of an element's text is drawn, from the left.
LEFT_EDGES = """((selector, pieces) => {
    const walker = document.createTreeWalker(document.querySelector(selector), NodeFilter.SHOW_TEXT), texts = [];
    while (walker.nextNode()) texts.push(walker.currentNode);
    return pieces.map((piece) => {
        const text = texts.find((one) => one.data.includes(piece)), range = new Range();
        range.setStart(text, text.data.indexOf(piece));
        range.setEnd(text, text.data.indexOf(piece) + piece.length);
        return range.getBoundingClientRect().left;
    });
})"""


def bench_of_today(*messages):
    bench = Bench()
    bench.send(*messages, at=time.time() - 60)
    return bench


def after_a_restart(bench):
    return served_status(Status(role="leader", pool=thaw(freeze(bench.pool))))


async def test_failures_are_counted_and_found_with_their_status_cause_and_attempt(tab):
    bench = Bench(host("oak", cpu=8))
    bench.send(task("old"), at=time.time() - 2 * DAY)
    bench.send(crash("old", result={"exit": 3}))
    bench.send(task("train", group="ml", retries=1, retry_delay=0), task("big"), at=time.time() - 60)
    bench.send(crash("train", result={"exit": 3}), crash("big", result={"exit": 137, "error": "<i>out of memory"}))
    bench.send(task("report", after=["train"]))
    bench.send(crash("train", attempt=2, result={"exit": 3}))
    async with after_a_restart(bench) as worker:
        await tab.go(worker.client.make_url("/"))
        text = await tab.text("failures", "4 failures in the last 24 hours")
        assert "Exit status 3\n2" in text and "Exit status 137\n1" in text and "did not finish\n1" in text
        await tab.click("#failures a", "Exit status 3")
        text = await tab.text("found", "2 failures since")
        assert re.findall(r"attempt \d on oak", text) == ["attempt 2 on oak", "attempt 1 on oak"]
        assert text.count("It is not tried again.") == 1 and "big" not in text and "old" not in text

        await tab.look_up("big")
        text = await tab.text("found", "<i>out of memory")
        assert "big\nfailed" in text and "Exit status 137" in text and "attempt 1 on oak" in text
        await tab.look_up("OUT OF MEM")
        assert "big" in await tab.text("found", "Names with")
    assert not tab.errors


async def test_a_parent_of_a_group_with_a_ceiling_on_a_label_has_a_bar_against_the_pool(tab):
    bench = bench_of_today(
        *(host(f"h{n}", cpu=8, gpu=4, labels={"model": model}) for n, model in enumerate(["h100", "h100", "a100"])),
        quota("ml"),
        quota("ml/vision", max={"gpu[model=h100]": 4}),
        task("train", gpu=2, group="ml/vision", require={"model": "h100"}),
    )
    async with served_bench(bench) as worker:
        await tab.go(worker.client.make_url("/"))
        await tab.text("groups", "ml/vision")
        widths = await tab.value("""[...document.querySelectorAll('#groups .meter')]
            .filter((meter) => meter.innerText.includes('h100'))
            .map((meter) => meter.querySelector('.used').style.width)""")
    assert widths == ["25%", "50%"]


async def test_default_quotas_are_shown_by_themselves_and_on_the_groups_that_get_them(tab):
    bench = bench_of_today(host("oak", cpu=8, gpu=8), quota("llm/*", max={"gpu": 2}), task("a", group="llm/ann"))
    async with served_bench(bench) as worker:
        await tab.go(worker.client.make_url("/#group=llm/bob"))
        each = "Each subgroup of llm without a quota of its own has at most 2 GPUs."
        assert "no quota" not in await tab.text("found", each)
        groups = await tab.text("groups", f"llm/*\n{each}")
        assert "under the quota llm/*" in groups and "0 of 2 GPUs" in groups and "no quota covers" not in groups

        bench.send(quota("*", max={"cpu": 3}))
        await tab.look_up("*")
        await tab.click("#found a[href='#group=*']")
        assert "live work" not in await tab.text(
            "found", "Each top-level group without a quota of its own has at most 3"
        )
    assert not tab.errors


@pytest.mark.parametrize(
    ("asks", "shown"),
    [
        (
            {"require": {"model": ["h100", "h200"], "cuda": {"min": 12}}},
            "It requires cuda at least 12; model=h100 or h200.",
        ),
        ({"memory": "100Gi", "group": "capped"}, "asks for 100 GiB memory, and capped uses 0 of its 20 GiB"),
        ({"memory": "100Gi"}, "short of 36 GiB of memory"),
    ],
)
async def test_a_waiting_task_says_what_it_requires_and_gives_sizes_in_units(tab, asks, shown):
    quotas = [quota("*"), quota("capped", max={"memory": "20Gi"})]
    bench = bench_of_today(host("oak", cpu=8, memory="64Gi"), quotas, task("waits", **asks))
    async with served_bench(bench) as worker:
        await tab.go(worker.client.make_url("/#id=waits"))
        text = await tab.text("found", "It has waited")
    assert shown in text and not re.search(r"[\d,]{8}", text)


async def test_a_lost_host_tells_what_left_it_after_a_restart_and_admits_what_is_forgotten(tab, monkeypatch):
    monkeypatch.setattr(limits, "RECENT_MISHAPS", 2)
    bench = bench_of_today(host("ash", cpu=1), task("forgotten", require={"host": "ash"}))
    bench.send(update("ash", state="down"), host("oak", cpu=2), many(2, task, "t"))
    bench.send(host("elm", cpu=1), update("oak", state="down"))
    async with after_a_restart(bench) as worker:
        await tab.go(worker.client.make_url("/#id=oak"))
        text = await tab.text("found", "What left it")
        assert sorted(re.findall(r"the host was lost\s+(to elm|waits)", text)) == ["to elm", "waits"]
        await tab.look_up("ash")
        assert "use allotd explain" in await tab.text("found", "Nothing has been evicted from it since")


async def test_a_rack_is_found_by_its_name(tab):
    bench = bench_of_today(*(host(f"h{n}", cpu=1, labels={"rack": f"Cage-{n // 2}"}) for n in range(6)))
    async with served_bench(bench) as worker:
        await tab.go(worker.client.make_url("/"))
        await tab.text("racks")
        for typed in ("cage-1", "rack=Cage-1"):
            await tab.look_up(typed)
            assert "rack=Cage-1\t2" in await tab.text("found", f"Names with “{typed}”")
        await tab.click("#found a", "rack=Cage-1")
        assert re.findall(r"h\d", await tab.text("found", "h2")) == ["h2", "h3"]


async def test_a_tap_shows_a_days_use_and_the_menus_outlast_a_reload(tab):
    yesterday = (time.time() // DAY - 1) * DAY
    bench = Bench(host("oak", cpu=8, gpu=8, labels={"rack": "r1", "zone": "north"}))
    bench.send(task("long", cpu=2, gpu=1, group="ml"), at=yesterday - DAY)
    bench.send(task("other"), at=time.time())
    async with served_bench(bench) as worker:
        await tab.go(worker.client.make_url("/#id=long"), width=390)
        await tab.text("found", "On oak")
        await tab.press("Escape")
        await tab.tap(f"#usage button[value='{int(yesterday // DAY)}']")
        assert time.strftime("%a", time.gmtime(yesterday)) in await tab.text("usage", "ml 24 GPU-hours")

        choices = {"label": "zone", "resource": "gpu", "usage-resource": "cpu"}
        for id, value in choices.items():
            await tab.choose(id, value)
        await tab.reload()
        await tab.text("racks", "north")
        await tab.text("usage", "core-hours")
        assert {id: await tab.value(f"document.getElementById('{id}').value") for id in choices} == choices
    assert not tab.errors


async def test_names_written_right_to_left_leave_the_figures_in_place(tab):
    gang = {"type": "job.submit", "id": "gang", "group": TEAM, "tasks": [{"name": "n", "count": 3}]}
    gang["tasks"][0]["resources"] = {"cpu": 1}
    bench = bench_of_today(host("oak", cpu=8, labels={"rack": "a\u202eb"}), gang)
    async with served_bench(bench) as worker:
        await tab.go(worker.client.make_url("/#state=running"))
        await tab.text("found", f"{TEAM}, 3 tasks")
        await tab.text("usage", TEAM)
        for selector, pieces in [("#found td", [TEAM, "3", "tasks"]), ("#usage .legend span", [TEAM, "0.", "core"])]:
            edges = await tab.value(f"{LEFT_EDGES}({selector!r}, {pieces!r})")
            assert edges == sorted(edges)
        await tab.look_up("oak")
        await tab.text("found", "rack=a\\u202eb")


async def test_details_show_an_array_an_address_an_estimate_and_a_priority_hold(tab):
    bench = bench_of_today(
        {"type": "policy.set", "hold_after": 10},
        host("oak", cpu=4, ports=[[21000, 21009]]),
        {"type": "host.sync", "id": "oak", "executor": "e", "address": "10.0.0.7"},
        task("notebook", ports=1, time_limit=3_600),
        [task(f"sweep/{n}", time_limit=3_600, array={"size": 5, "at_once": 2}) for n in range(5)],
    )
    bench.send(task("urgent", cpu=4, priority=5, time_limit=60))
    bench.send(task("lowly", cpu=2))
    bench.wait(time.time())
    async with served_bench(bench) as worker:
        await tab.go(worker.client.make_url("/#state=running"))
        await tab.text("found", "10.0.0.7:21000")
        await tab.look_up("notebook")
        await tab.text("found", "Its address is 10.0.0.7:21000.")
        await tab.look_up("sweep")
        text = await tab.text("found", "It has 5 tasks, of which 2 may run at once.")
        assert "running\t0-1\t2" in text and "Its next task, sweep/2" in text and "together" not in text
        await tab.look_up("urgent")
        text = await tab.text("found", "Its priority is 5.")
        assert "may not put it off on oak." in text and "Estimated start" in text
    assert not tab.errors


async def test_it_shows_what_is_rented_what_boots_and_what_is_wrong_with_a_template(tab):
    bench = bench_of_today(template("<i>spot", cost=1), template("sure", cpu=2, cost=2.5), task("t"))
    bench.wait(1)
    bench.send(unavailable(bench.last("host.wanted")["id"]))
    bench.wait(1)
    booting = bench.last("host.wanted")["id"]
    async with after_a_restart(bench) as worker:
        await tab.go(worker.client.make_url("/#id=t"))
        text = await tab.text("rentals", "0 hosts rented and 1 booting, for 2.5 an hour")
        assert "not known to be stopped: <i>spot-1-" in text and "1 failure in a row" in text
        await tab.click("#found a", booting)
        assert "from the template sure" in await tab.text("found", "It gets no work until it registers")

    bench.send(host(booting, cpu=1.5))
    async with after_a_restart(bench) as worker:
        await tab.go(worker.client.make_url(f"/#id={booting}"))
        assert "1.5 cpu instead of 2" in await tab.text("rentals", "1 host rented and 0 booting")
        assert "at 2.5 an hour" in await tab.text("found", "ready")
    assert not tab.errors

import asyncio
import re

import pytest

from tests.runtime.messages import host, quota, task, tasks
from tests.runtime.sites import until

MARKUP = """<img src=x onerror=document.title='taken'>&amp;"'#=%"""
PIXELS_BY_COLOUR = """(() => {
    const canvas = document.getElementById('heat'), counts = {};
    const data = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data;
    for (let at = 0; at < data.length; at += 4) {
        const colour = '#' + [...data.slice(at, at + 3)].map((n) => n.toString(16).padStart(2, '0')).join('');
        if (data[at + 3] === 255) counts[colour] = (counts[colour] ?? 0) + 1;
    }
    const style = getComputedStyle(canvas);
    return ['idle', 'full', 'down'].map((name) => counts[style.getPropertyValue('--' + name).trim()]);
})()"""

IN_VIEW = """(() => {
    const {left, top, right, bottom} = document.querySelector('#found h2').getBoundingClientRect();
    return left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight;
})()"""


async def first_square(tab):
    await tab.text("racks")
    left, top = await tab.value(
        "(({left, top}) => [left, top])(document.getElementById('heat').getBoundingClientRect())"
    )
    return left + 1, top + 18


async def test_ten_thousand_hosts_are_each_drawn_by_load_and_state(worker, tab):
    await worker.send(
        *(
            host(f"h{n}", 4, labels={"rack": f"r{n // 40}"}, state="ready" if n < 9_900 else "down")
            for n in range(10_000)
        ),
        quota("ml", max={"cpu": 12_000}, guaranteed={"cpu": 3_000}),
        task("t0", 4, group="ml", require={"host": "h0"}),
        *(task(f"t{n}", 4, group="ml", meta="hunter2") for n in range(1, 3_005)),
    )
    await tab.go(worker.client.make_url("/"))
    assert "100 down" in await tab.text("legend", "down")
    assert await tab.value("document.getElementById('heat').ariaLabel") == "10,000 hosts in 250 values of rack"
    idle, full, down = await tab.value(PIXELS_BY_COLOUR)
    assert (idle / down, full / down) == (69, 30)
    assert "The group is at its ceiling\n5" in await tab.text("reasons")
    assert "12,000 of 12,000 cores" in await tab.text("groups")
    marks = await tab.value("[...document.querySelectorAll('#groups i')].map((mark) => mark.style.cssText)")
    assert marks == ["width: 100%;", "left: 25%;", "left: 100%;"]

    await tab.point(*await first_square(tab))
    assert await tab.text("tip", "h0") == "h0 · r0 · 100%"
    await tab.point(*await first_square(tab), click=True)
    assert "t0" in await tab.text("found", "4 of 4 cores")
    await tab.look_up("t3002")
    assert "number 3 of 5 in its group's queue" in await tab.text("found", "QUOTA_EXCEEDED")
    assert "hunter2" not in await tab.value("document.documentElement.outerHTML")
    assert all(url.startswith(str(worker.client.make_url("/"))) for url in tab.requests) and not tab.errors


async def test_ids_labels_and_groups_that_contain_markup_stay_text(worker, tab):
    resources = {"cpu": 1, "constructor": 1}
    await worker.send(
        host(f"host{MARKUP}", 1, labels={"rack": MARKUP, MARKUP: "x"}, taints=[MARKUP], resources=resources),
        quota(f"group{MARKUP}", max={"cpu": 5}),
        task(f"runs{MARKUP}", group=f"group{MARKUP}", tolerate=[MARKUP]),
        task(f"waits{MARKUP}", group=f"group{MARKUP}"),
    )
    await tab.go(worker.client.make_url("/"))
    groups = await tab.text("groups", f"group{MARKUP}")
    assert "function" not in groups and "NaN" not in groups
    await tab.text("label", MARKUP)
    await tab.point(*await first_square(tab))
    assert await tab.text("tip", "host") == f"host{MARKUP} · {MARKUP} · 100%"
    for id, shown in [("waits", "has the taint "), ("nothing", "nothing"), ("runs", "On host")]:
        await tab.look_up(id + MARKUP)
        assert shown + MARKUP in await tab.text("found", id + MARKUP)
    await tab.click("#found a", "host<")
    await tab.text("found", f"rack={MARKUP}")
    assert await tab.value("[document.images.length, document.title]") == [0, "test · allotd"]
    assert not tab.errors


async def test_an_empty_pool_fills_by_itself(worker, tab):
    await tab.go(worker.client.make_url("/"), width=400)
    await tab.text("legend", "No host")
    await worker.send(host("oak", 2), task("a"))
    await tab.text("totals", "50%")
    assert await tab.value("document.documentElement.scrollWidth <= innerWidth")


async def test_a_reason_a_group_and_part_of_an_id_each_lead_to_the_work_and_its_explanation(worker, tab):
    gang = [{"name": "rank", "count": 3, "resources": {"cpu": 2}}]
    await worker.send(host("oak", 4), task("Train-runs", 4, group="ml/vision"))
    await worker.send(
        {"type": "job.submit", "id": "train-gang", "group": "ml", "tasks": gang},
        task("next", group="web"),
        task("pinned", group="web", require={"host": "elm"}),
        *tasks(30, "huge-", cpu=9, group="batch"),
    )
    await tab.go(worker.client.make_url("/"))
    await tab.click("#reasons a", "No host matches")
    assert "huge" not in await tab.text("found", "pinned")
    await tab.click("#found a", "pinned")
    assert "not a host that it asks for" in (text := await tab.text("found", "It has waited")) and "label:" not in text

    await tab.click("#groups a[href='#group=ml']")
    text = await tab.text("found", "train-gang")
    assert "ml, 3 tasks" in text and "Train-runs" in text and "pinned" not in text

    await tab.look_up("next")
    await tab.text("found", "In its way on oak: Train-runs.")
    await tab.look_up("train")
    assert "Train-runs" in await tab.text("found", "Names with")
    await tab.click("#found a", "Train-runs")
    await tab.text("found", "On oak")

    await tab.click("#reasons a", "Too large")
    assert "huge-25" not in await tab.text("found", "These are the first 25.")
    await tab.click("#found a", "Show more")
    assert "These are the first" not in await tab.text("found", "huge-29")
    assert not tab.errors


async def test_every_group_can_be_found_and_the_busiest_comes_first(worker, tab):
    await worker.send(
        host("oak", 300),
        quota("*"),
        *(task(f"t{n}", group=f"team-{n}") for n in range(299)),
        task("sub", group="team-7/no-quota"),
    )
    await worker.send(*tasks(40, "late", group="newest"))
    await tab.go(worker.client.make_url("/"))
    assert (await tab.text("groups", "The 20 busiest of 301 groups")).startswith("newest\n0 running, 40 waiting")
    await tab.click("#more-groups")
    await tab.text("groups", "The 80 busiest")
    await tab.type("group-filter", "NO-QUOTA")
    assert "newest" not in await tab.text("groups", "team-7/no-quota")


async def test_a_host_that_was_drained_or_lost_shows_what_left_why_and_where_it_went(worker, tab):
    await worker.send(host("oak", 1), task("moves"), task("stranded", require={"host": "ash"}))
    await worker.send(host("ash", 1), host("elm", 1))
    await worker.send({"type": "host.update", "id": "oak", "state": "draining"}, {"type": "host.remove", "id": "ash"})
    await tab.go(worker.client.make_url("/#id=oak"))
    assert re.search(r"moves\n.*the host was drained\s+to elm", await tab.text("found", "What left it"))
    await tab.look_up("ash")
    assert re.search(r"stranded\n.*the host was lost\s+waits", await tab.text("found", "removed"))


async def test_every_limit_is_shown_with_its_unit_and_excess_is_marked(worker, tab):
    has = {"cpu": 64, "memory": "64Gi", "gpu": 8, "disk": "1Ti", "network": 1000, "ips": 9, "seats": 9, "tokens": 9}
    await worker.send(host("oak", 64, resources=has), task("a", 6, group="ml"))
    await worker.send(quota("ml", max=has | {"cpu": 4}, guaranteed={"gpu": 2, "memory": "8Gi"}))
    await tab.go(worker.client.make_url("/"))
    text = await tab.text("groups", "ml")
    figures = ["6 of 4 cores", "2 cores over", "2 GPUs guaranteed", "8 GiB guaranteed", "of 1,000 Mbit/s"]
    assert [part for part in [*has, *figures] if part not in text] == []
    assert await tab.value("document.querySelectorAll('#groups i.excess').length") == 1
    assert "tokens in use" in await tab.text("totals")


@pytest.mark.parametrize("width", [390, 1280])
async def test_details_open_in_view_from_low_on_the_page(worker, tab, width):
    await worker.send(
        *(host(f"h{n}", 1, labels={"rack": f"r{n // 4}"}) for n in range(400)),
        *(task(f"t{n}", group=f"g{n}") for n in range(20)),
    )
    await tab.go(worker.client.make_url("/"), width=width, height=700)
    for selector, name, shown in [("#racks a", "r99", "h399"), ("#groups a", "g9", "t9")]:
        await tab.click(selector, name)
        await tab.text("found", shown)
        assert await tab.value(IN_VIEW) and await tab.value("document.documentElement.scrollWidth <= innerWidth")
        scrolled = await tab.value("scrollY")
        await tab.press("Escape")
        assert await tab.value("[document.getElementById('found').hidden, scrollY]") == [True, scrolled]
    assert scrolled > 500


async def test_the_keyboard_alone_reaches_any_of_ten_thousand_hosts_and_long_rack_names_differ(worker, tab):
    def rack(n):
        return f"frankfurt-hall-{n // 10:02}-cold-aisle-cabinet-{n % 10:02}-primary"

    await worker.send(*(host(f"h{n}", 4, labels={"rack": rack(n // 40)}) for n in range(10_000)), task("a"))
    await tab.go(worker.client.make_url("/"))
    await tab.text("legend", f"…hall-00…cabinet-00… stands for {rack(0)}")
    names = await tab.value("[...document.querySelectorAll('#racks a')].map((a) => [a.innerText, a.offsetHeight])")
    assert len({name for name, _ in names}) == 250 and {height for _, height in names} == {15}

    for _ in range(20):
        await tab.press("Tab")
        if await tab.value("document.activeElement.id") == "heat":
            break
    await tab.press("End", "PageUp", "ArrowRight")
    assert rack(248) in await tab.text("tip", "h9921")
    await tab.press("Enter")
    await tab.text("found", "h9921")
    await tab.press("Escape")
    assert await tab.value("document.activeElement.id") == "heat"


async def test_focus_stays_on_its_link_when_a_refresh_reorders_the_rows(worker, tab):
    await worker.send(task("a", group="first"), task("b", group="second"))
    await tab.go(worker.client.make_url("/"))
    await tab.text("groups", "second")
    await tab.value("document.querySelector('#groups a').focus()")
    await worker.send(task("c", group="second"))
    assert (await tab.text("groups", "2 waiting")).startswith("second")
    assert await tab.value("document.activeElement.innerText") == "first"


async def test_use_by_team_is_plotted_for_the_resource_that_is_chosen(worker, tab):
    await worker.send(host("oak", 8, resources={"cpu": 8, "gpu": 8}), task("site", 4, group="web"))
    await worker.send(task("train", group="ml/vision", resources={"gpu": 4}))
    await asyncio.sleep(0.01)
    await worker.send(task("later"))
    await tab.go(worker.client.make_url("/"))
    assert re.search(r"ml [\d.]+ GPU-hours", text := await tab.text("usage", "GPU-hours")) and "web" not in text
    await tab.choose("usage-resource", "cpu")
    assert "web" in await tab.text("usage", "core-hours")
    assert await tab.value("document.querySelectorAll('#usage .stack').length") == 14


async def test_a_host_on_probation_or_due_for_maintenance_says_so(worker, tab):
    await worker.send(host("elm", 1), {"type": "host.update", "id": "elm", "state": "draining", "down_at": 4e9})
    for _ in range(2):
        await worker.send(host("oak", 1, lease=0.05))
        await until(lambda: worker.status.pool.hosts.by_id["oak"].lapsed)
    await worker.send(host("oak", 1, lease=600))
    assert (await worker.metrics())["allotd_hosts", "probation"] == 1
    await tab.go(worker.client.make_url("/"))
    await tab.click("#totals a", "1 probation")
    await tab.click("#found a", "oak")
    await tab.text("found", "It keeps losing its lease")
    await tab.look_up("elm")
    await tab.text("found", "It goes down for maintenance")


async def test_faults_stops_and_attempts_that_have_not_begun_are_shown(worker, tab):
    await worker.send(host("oak", 1), host("full", 1, fault="<b>no space</b>"), task("old", grace=600))
    await worker.send({"type": "task.cancel", "id": "old"}, task("new", retries=2), task("tidy", after_any=["new"]))
    await tab.go(worker.client.make_url("/"))
    await tab.click("#totals a", "1 faulty")
    await tab.click("#found a", "full")
    await tab.text("found", "it takes no new work: <b>no space</b>")
    await tab.look_up("oak")
    assert "old" in await tab.text("found", "Stopping")
    await tab.look_up("new")
    assert "Retries left: 2" in await tab.text("found", "It has not begun")
    await tab.look_up("tidy")
    await tab.text("found", "new need only end")

import asyncio

from allotd.cli.replay.comparison_page import page
from tests.replay.histories import compare, in_file
from tests.runtime.messages import host, quota, task
from tests.workload.running import text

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


async def first_square(tab):
    left, top = await tab.value(
        "(({left, top}) => [left, top])(document.getElementById('heat').getBoundingClientRect())"
    )
    return left + 1, top + 17


async def test_ten_thousand_hosts_are_each_drawn_by_load_and_state(worker, tab):
    await worker.send(
        *(
            host(f"h{n}", 4, labels={"rack": f"r{n // 40}"}, state="ready" if n < 9_900 else "down")
            for n in range(10_000)
        ),
        quota("ml", max={"cpu": 12_000}, guaranteed={"cpu": 3_000}),
        *(task(f"t{n}", 4, group="ml", meta="hunter2") for n in range(3_005)),
    )
    await tab.go(worker.client.make_url("/"))
    assert "100 down" in await tab.text("legend", "down")
    assert await tab.value("document.getElementById('heat').ariaLabel") == "10,000 hosts in 250 values of rack"
    idle, full, down = await tab.value(PIXELS_BY_COLOUR)
    assert (idle / down, full / down) == (69, 30)
    assert "QUOTA_EXCEEDED\n5" in await tab.text("reasons")
    assert "12,000 of 12,000" in await tab.text("groups")
    marks = await tab.value("[...document.querySelectorAll('#groups i')].map((mark) => mark.style.cssText)")
    assert marks == ["width: 100%;", "left: 25%;", "left: 100%;"]

    await tab.point(*await first_square(tab))
    assert await tab.text("tip", "h0") == "h0 · r0 · 100%"
    await tab.point(*await first_square(tab), click=True)
    assert "1 task: t0" in await tab.text("found", "h0")
    await tab.look_up("t3002")
    assert "number 3 of 5 in line" in await tab.text("found", "QUOTA_EXCEEDED")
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
    for id, shown in [("waits", "taint:"), ("nothing", "nothing"), ("runs", "On host")]:
        await tab.look_up(id + MARKUP)
        assert shown + MARKUP in await tab.text("found", id + MARKUP)
    await tab.value("document.querySelector('#found a').click()")
    await tab.text("found", f"rack={MARKUP}")
    assert await tab.value("[document.images.length, document.title]") == [0, "test · allotd"]
    assert not tab.errors


async def test_an_empty_pool_fills_by_itself_and_a_worker_that_stops_is_noticed(worker, tab):
    await tab.go(worker.client.make_url("/"), width=400)
    await tab.text("legend", "No host")
    await worker.send(host("oak", 2), task("a"))
    await tab.text("totals", "50%")
    assert await tab.value("document.documentElement.scrollWidth <= innerWidth")
    await worker.client.close()
    async with asyncio.timeout(60):
        while await tab.value("document.getElementById('trouble').hidden"):
            await asyncio.sleep(0.1)
    assert "the worker does not answer" in await tab.text("trouble")


async def test_a_comparison_is_one_file_with_plots_in_which_names_stay_text(tab, tmp_path):
    tasks = [task(f"t{n}", group=MARKUP, duration=10) for n in range(4)]
    (tmp_path / "workload").write_bytes(text(host("oak", 1), *tasks))
    comparison = await compare(in_file(tmp_path / "workload"), host("elm", 1))
    (tmp_path / "page.html").write_text(page(comparison, MARKUP, MARKUP))
    await tab.go((tmp_path / "page.html").as_uri())
    while await tab.value("location.protocol != 'file:' || document.readyState != 'complete'"):
        await asyncio.sleep(0.05)
    assert f"{MARKUP}\t4\t10 s → 0 s\t30 s → 10 s" in await tab.value("document.body.innerText")
    assert await tab.value("[document.images.length, document.querySelectorAll('svg').length]") == [0, 4]
    assert len(tab.requests) == 1 and not tab.errors

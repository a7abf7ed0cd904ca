from allotd.cli.history.replay.comparison_page import page
from tests.page.test_status_page import MARKUP
from tests.replay.histories import compare, in_file
from tests.runtime.messages import host, task
from tests.workload.running import text


async def show(tab, folder, work, width=1280):
    (folder / "workload").write_bytes(text(host("oak", 1), *work))
    comparison = await compare(in_file(folder / "workload"), host("elm", 1))
    (folder / "page.html").write_text(page(comparison, MARKUP, MARKUP))
    await tab.go((folder / "page.html").as_uri(), width=width)
    await tab.until("location.protocol == 'file:' && document.readyState == 'complete'")
    return await tab.value("document.body.innerText")


async def test_a_comparison_is_one_file_with_plots_in_which_names_stay_text(tab, tmp_path):
    shown = await show(tab, tmp_path, [task(f"t{n}", group=MARKUP, duration=10) for n in range(4)])
    assert f"{MARKUP}\t4\t10 s → 0 s\t30 s → 10 s" in shown and "The plots show" not in shown
    assert await tab.value("[document.images.length, document.querySelectorAll('figure').length]") == [0, 4]
    assert len(tab.requests) == 1 and not tab.errors


async def test_on_a_phone_figures_stay_whole_names_stay_apart_and_it_says_what_is_not_plotted(tab, tmp_path):
    groups = [f"department-{n:02}/applied-research/large-language-models" for n in range(44)]
    work = [task(f"t{n}", group=groups[n % 44], duration=100) for n in range(394)]
    assert "The plots show 15 of 44 groups" in await show(tab, tmp_path, work, width=390)
    names = await tab.value("[...document.querySelector('dl').querySelectorAll('dt')].map((name) => name.innerText)")
    assert len(set(names) & set(groups)) == 15
    lines = await tab.value("[...document.querySelectorAll('td span')].map((figure) => figure.getClientRects().length)")
    assert set(lines) == {1}
    assert await tab.value("document.documentElement.scrollWidth <= innerWidth")

import json

import pytest

from allotd.cli.common.files import CouldNotRun
from allotd.engine.plugins import Plugins
from allotd.runtime.replay import passes
from tests.replay.histories import busy_history, decisions, export, in_file, journal, lead
from tests.runtime.messages import host, task
from tests.runtime.virtual import virtually
from tests.workload.running import simulate


@virtually
async def test_a_stretch_opens_with_its_state_and_simulates_and_verifies_as_recorded(site, tmp_path):
    await busy_history(site, snapshot_bytes=50_000)
    events = await site.events()
    whole = await export(await journal(site), tmp_path / "whole")
    assert decisions(simulate(whole.read_bytes())) == decisions(events)
    for first, last in [(20, 90), (150, -1), (-1, -1)]:
        start, end = events[first]["time"], events[last]["time"]
        within = [event for event in events if start <= event["time"] <= end]
        stretch = await export(await journal(site, start, end), tmp_path / "stretch")
        assert decisions(simulate(stretch.read_bytes())) == decisions(within)
        verdict = await passes.verify(in_file(stretch), Plugins())
        assert (verdict.verified, verdict.confirmed_events) == (True, len(within))
        cut = await export(in_file(whole, start, end), tmp_path / "cut")
        assert decisions(simulate(cut.read_bytes())) == decisions(within)


@virtually
async def test_records_that_no_file_line_could_be_are_replayed_exactly(site, tmp_path):
    awkward = [
        b"\xff\x00 junk\n",
        None,
        json.dumps(task("pretty", meta={"a": [1, "é\u2028"]}), indent=2).encode(),
        b"\xef\xbb\xbf" + json.dumps(task("marked")).encode() + b"\r\n",
        host("on-the-wrong-topic", 1),
        task("timed", at=5, duration=1),
        {"type": "round"},
        {"type": "decided", "part": ""},
        task("pretty"),
        task("last"),
    ]

    await lead(site)
    await site.send("hosts", [host("oak", 9)])
    await site.send("tasks", awkward)
    await site.wait_for("task.assigned", id="last")
    path = await export(await journal(site), tmp_path / "history")
    assert decisions(simulate(path.read_bytes())) == decisions(await site.events())
    assert (await passes.verify(in_file(path), Plugins())).confirmed_events == len(awkward) + 1


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    @virtually
    async def record(site):
        await busy_history(site, steps=8)
        await export(await journal(site), path)

    path = tmp_path_factory.mktemp("export") / "history"
    record()
    return path.read_bytes().splitlines(keepends=True)


def index_of(lines, kind, nth=0):
    return [index for index, line in enumerate(lines) if json.loads(line)["type"] == kind][nth]


async def verified(tmp_path, lines):
    (tmp_path / "history").write_bytes(b"".join(lines))
    return await passes.verify(in_file(tmp_path / "history"), Plugins())


async def test_a_file_as_windows_saves_it_verifies(lines, tmp_path):
    saved = [b"\xef\xbb\xbf", *(line.replace(b"\n", b"\r\n\r\n") for line in lines)]
    assert await verified(tmp_path, saved) == await verified(tmp_path, lines)


async def test_a_message_that_was_altered_or_taken_out_is_a_difference(lines, tmp_path):
    at = index_of(lines, "task.submit", 2)
    for changed in ([lines[at].replace(b'"id": "', b'"id": "x')], []):
        verdict = await verified(tmp_path, [*lines[:at], *changed, *lines[at + 1 :]])
        assert not verdict.verified and verdict.difference.recorded["id"] == json.loads(lines[at])["id"]


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda lines: lines[:-2], "in the middle of a round"),
        (lambda lines: [*lines[:-2], lines[-2][:9]], "in the middle of a round"),
        (lambda lines: lines[index_of(lines, "decided", 2) :], "part of the history is missing"),
        (lambda lines: [lines[0].replace(b'"part":"KLUv', b'"part":"AAAA'), *lines[1:]], "line 1 is damaged"),
        (lambda lines: [*lines, json.dumps(task("more")).encode()], "not part of a recorded round"),
        (lambda lines: [line for line in lines if b'"decided"' not in line], "no recorded decisions"),
    ],
)
async def test_a_damaged_file_is_refused_with_the_cause(lines, tmp_path, damage, complaint):
    with pytest.raises(CouldNotRun, match=complaint):
        await verified(tmp_path, damage(lines))

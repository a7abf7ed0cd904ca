import csv
import io

import pytest

from tests.engine.kit import cancel_job, host, job, part, task

DAY = 86_400
MONTH = [
    host("h", cpu=16, gpu=8, memory="64Gi"),
    task("a", cpu=2, gpu=0.5, memory="2Gi", group="ml/vision", duration=10 * DAY),
    job("b", part("w", 2, gpu=1), group="ml/speech", at=5 * DAY),
    cancel_job("b", at=25 * DAY),
]


@pytest.mark.parametrize(
    ("period", "vision", "speech"),
    [
        ([], 5, 40),
        (["--from", 8 * DAY, "--to", 12 * DAY], 1, 8),
        (["--from", 4.25 * DAY, "--to", 5.5 * DAY], 0.625, 1),
        (["--from", 6.25 * DAY, "--at", 6.75 * DAY], 0.25, 1),
        (["--month", "1970-01"], 5, 40),
    ],
)
def test_any_period_is_exact_and_a_group_includes_its_subgroups(allotd, period, vision, speech):
    report = allotd.json("usage", "--file", allotd.file(MONTH), *period)
    days = {row["group"]: row["seconds"]["gpu"] / DAY for row in report["groups"]}
    assert days == {"ml": vision + speech, "ml/speech": speech, "ml/vision": vision}


def test_the_table_is_in_hours(allotd):
    assert allotd("usage", "--file", allotd.file(MONTH)).stdout.splitlines()[2:] == [
        "  group       cpu-hours   memory GiB-hours   gpu-hours",
        "  ml             480.00             480.00    1,080.00",
        "  ml/speech                                     960.00",
        "  ml/vision      480.00             480.00      120.00",
    ]
    assert "no record of any use" in allotd("usage", "--file", allotd.file(MONTH), "--month", "1970-02").stdout
    assert "after its end" in allotd("usage", "--file", "f", "--from", 2, "--to", 1, status=2).stderr


def test_no_name_becomes_a_formula_in_a_spreadsheet(allotd):
    names = ["=1+1", "+x", "-x", "@x", 'a,"b";=c', "équipe"]
    file = allotd.file(host("h", cpu=9), [task(name, group=name, duration=1_800) for name in names])
    written = allotd("usage", "--file", file, "--csv").stdout_bytes
    header, *rows = csv.reader(io.StringIO(written.decode("utf-8-sig")))
    assert header == ["group", "cpu-hours"] and written.startswith(b"\xef\xbb\xbf")
    assert sorted(rows) == sorted([name, "0.5"] for name in ["'=1+1", "'+x", "'-x", "'@x", 'a,"b";=c', "équipe"])

import csv
import io

import pytest

from tests.engine.kit import cancel, cancel_job, host, job, part, preparing, running, task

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


HOUR = 3_600
MODELS = [
    host("new", cpu=8, gpu=4, cost=12, labels={"model": "h100"}, rack="r1"),
    host("old", cpu=8, gpu=4, cost=4, labels={"model": "a100"}, rack="r2"),
    host("plain", cpu=8, rack="r2"),
    task("a", cpu=4, gpu=2, group="ml/vision", require={"model": "h100"}, duration=30 * HOUR),
    task("b", cpu=2, gpu=1, group="ml", require={"model": "a100"}),
    task("c", cpu=1, group="ml/vision", require={"host": "plain"}, duration=HOUR),
    host("old", cpu=8, gpu=4, cost=8, labels={"model": "b200"}, rack="r2", at=40 * HOUR),
]


def test_use_is_split_by_a_label_as_it_was_and_each_task_pays_its_share_of_its_host(allotd):
    file = allotd.file(MODELS)

    def split(*flags):
        rows = allotd.json("usage", "--file", file, "--to", 50 * HOUR, *flags)["groups"]
        return {
            row.get("value"): (row["seconds"]["cpu"] / HOUR, row.get("cost")) for row in rows if row["group"] == "ml"
        }

    assert split() == {None: (221, 240)}
    assert split("--by", "model") == {"a100": (80, 40), "b200": (20, 20), "h100": (120, 180), None: (1, None)}
    assert split("--by", "model", "--from", 29 * HOUR) == {"a100": (22, 11), "b200": (20, 20), "h100": (4, 6)}
    assert split("--by", "rack") == {"r1": (120, 180), "r2": (101, 60)}
    assert split("--by", "cost") == {"12": (120, 180), "4": (80, 40), "8": (20, 20), None: (1, None)}
    assert "has the label 'modle'" in allotd("usage", "--file", file, "--by", "modle").stderr


def test_the_csv_counts_nothing_twice(allotd):
    written = allotd("usage", "--file", allotd.file(MODELS), "--to", 50 * HOUR, "--csv").stdout
    assert list(csv.reader(io.StringIO(written))) == [
        ["group", "cpu-hours", "gpu-hours", "cost"],
        ["ml", "100.0", "50.0", "60.0"],
        ["ml/vision", "121.0", "60.0", "180.0"],
    ]


def test_an_attempt_costs_nothing_until_it_begins(allotd):
    messages = [host("h", cpu=1, cost=1, labels={"model": "x"}), task("t"), preparing("t", at=HOUR)]
    (row,) = allotd.json(
        "usage", "--file", allotd.file(messages, running("t", at=HOUR + 18), cancel("t", at=2 * HOUR)), "--by", "model"
    )["groups"]
    assert row["value"] == "x" and row["cost"] == pytest.approx(row["seconds"]["cpu"] / HOUR) != 2

import io
import json

import pytest

from allotd.analysis.workload import WorkloadError, read_lines
from allotd.messages import limits
from allotd.messages.decode import Decoder

FIRST = '{"type":"task.cancel","id":"任务 \u2028\u0160","at":1.5}'
SECOND = '{"type":"task.cancel","id":"b"}'


def read(data):
    return list(read_lines(io.BytesIO(data.encode() if isinstance(data, str) else data)))


def verdict(line):
    return line.verdict or Decoder().decode(line.value, None)


@pytest.mark.parametrize(
    ("saved", "numbers"),
    [
        (f"{FIRST}\n{SECOND}", [1, 2]),
        (f"\ufeff{FIRST}\r\n{SECOND}\r\n", [1, 2]),
        (f"{FIRST}\r{SECOND}\r", [1, 2]),
        (f"\ufeff\n  {FIRST}\t\n \r\n\n\ufeff{SECOND}\n\n", [2, 5]),
    ],
)
def test_a_file_as_people_save_it(saved, numbers):
    lines = read(saved)
    assert [(line.at, verdict(line).id) for line in lines] == [(1.5, "任务 \u2028\u0160"), (1.5, "b")]
    assert [line.number for line in lines] == numbers


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_wide_encoding_is_named(encoding):
    with pytest.raises(WorkloadError, match=r"UTF-16.*save it as UTF-8"):
        read(FIRST.encode(encoding))


def test_a_line_that_is_not_utf8_costs_only_itself():
    first, second = read(b'{"type":"task.cancel","id":"caf\xe9","at":2}\n' + SECOND.encode())
    assert "not UTF-8" in verdict(first).message
    assert (second.at, verdict(second).id) == (2, "b")


def test_an_endless_line_is_passed_over(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 100)
    first, second, third = read("x" * 200_000 + "\n" + SECOND.ljust(100) + "\n" + "x" * 101)
    assert (first.verdict.reason, third.verdict.reason) == ("TOO_LARGE", "TOO_LARGE")
    assert (second.number, verdict(second).id) == (2, "b")


def test_the_fields_of_files_are_taken_off_and_nothing_else_changes():
    [line] = read('{"at":3,"type":"task.submit","id":"t","duration":0.5,"resources":{},"meta":{"at": 1.10}}')
    assert (line.type, line.at, line.duration) == ("task.submit", 3, 0.5)
    assert line.value == b'{"type":"task.submit","id":"t","resources":{},"meta":{"at": 1.10}}'


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"at": 4}, "never goes back"),
        ({"at": -1}, "at is -1"),
        ({"at": "6"}, 'at is "6"'),
        ({"at": True}, "at is true"),
        ({"at": 1e11}, "limit"),
        ({"duration": -1}, "duration is -1"),
        ({"duration": "1h"}, "number of seconds"),
        ({"type": "host.set", "duration": 1}, "only submissions"),
    ],
)
def test_a_wrong_time_costs_its_line_and_leaves_the_clock(fields, words):
    sound = {"type": "task.submit", "id": "t", "resources": {}}
    lines = read("\n".join(map(json.dumps, [sound | {"at": 5}, sound | fields, sound | {"at": None}])))
    assert words in verdict(lines[1]).message and verdict(lines[1]).id == "t"
    assert [line.at for line in lines] == [5, 5, 5]


@pytest.mark.parametrize("twice", ['"at":1,"at":2', '"at":1,"id":"u"'])
def test_a_repeated_key_is_not_lost_with_the_time(twice):
    [line] = read('{"type":"task.cancel","id":"t",' + twice + "}")
    assert "twice" in verdict(line).message


def test_it_reads_no_further_than_it_must_and_leaves_the_stream_open():
    stream = io.BytesIO((SECOND + "\n").encode() * 100_000)
    lines = read_lines(stream)
    next(lines)
    lines.close()
    assert stream.tell() < 100_000

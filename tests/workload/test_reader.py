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


MESSAGES = [
    {"type": "host.set", "id": "h{", "resources": {"cpu": 4}, "ports": [[1, 2]]},
    {"at": 2, "type": "task.submit", "id": 'a"]}\\', "resources": {"cpu": 1}, "duration": 3, "meta": {"type": []}},
    {"type": "job.submit", "id": "# j", "tasks": [{"name": n, "resources": {"cpu": 1}} for n in "xy"]},
]
CLEAN = [json.dumps(message, separators=(",", ":")) for message in MESSAGES]


def meaning(text):
    return [(line.at, line.duration, verdict(line)) for line in read(text)]


@pytest.mark.parametrize(
    "written",
    [
        "// hosts\n" + "\n  # more {\n".join(CLEAN) + "\n#",
        *("\n".join(json.dumps(message, indent=indent) for message in MESSAGES) for indent in (0, 2, "\t")),
        *(json.dumps(MESSAGES, indent=indent) for indent in (None, 0, 4)),
        "\ufeff# all of it\r\n" + json.dumps(MESSAGES, indent=1).replace("\n", "\r\n\r\n # note\r\n"),
        "[" + ",\n".join(CLEAN) + "]",
        "[\n" + ",\n".join(CLEAN) + ",\n]\n",
        "\n".join(CLEAN).replace('{"name"', '\n{"name"').replace(',"resources"', ',\n"resources"'),
    ],
)
def test_comments_pretty_printing_and_an_array_mean_the_same(written):
    assert meaning(written) == meaning("\n".join(CLEAN))
    numbers = [line.number for line in read(written)]
    assert numbers == sorted(set(numbers))


@pytest.mark.parametrize("cut", range(1, len(CLEAN[2])))
def test_a_line_that_is_cut_anywhere_costs_only_itself(cut):
    broken, *others = read("\n".join([CLEAN[2][:cut], *CLEAN[:2]]))
    assert verdict(broken).reason == "MALFORMED"
    assert [(line.number, verdict(line).id) for line in others] == [(2, "h{"), (3, MESSAGES[1]["id"])]


@pytest.mark.parametrize("slip", [('"h{",', '"h{"'), ("4\n", "4,\n"), ("  },\n", "\n"), ('"cpu": 4', '"cpu: 4')])
@pytest.mark.parametrize("in_array", [False, True])
def test_a_slip_in_a_pretty_printed_message_is_one_rejection(slip, in_array):
    texts = [json.dumps(message, indent=2) for message in MESSAGES]
    texts[0] = texts[0].replace(*slip)
    first, *others = meaning("[\n" + ",\n".join(texts) + "\n]" if in_array else "\n".join(texts))
    assert first[2].reason == "MALFORMED" and others == meaning("\n".join(CLEAN))[1:]


def test_an_array_that_is_cut_short_says_so():
    *whole, last = read("[\n" + ",\n".join(CLEAN[:2]))
    assert len(whole) == 2 and "opens on line 1 has no closing ]" in verdict(last).message


@pytest.mark.parametrize("tenant", ["1", '""', '"a:b"', '["ml"]'])
def test_a_line_with_an_unsound_tenant_is_rejected_rather_than_taken_for_the_pools(tenant):
    (line,) = read_lines(io.BytesIO(b'{"type":"task.cancel","id":"t","tenant":%s}' % tenant.encode()))
    assert line.verdict.reason == "INVALID" and line.verdict.message.startswith("tenant is")

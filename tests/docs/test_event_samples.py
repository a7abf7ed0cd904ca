import json
import re
from pathlib import Path
from typing import get_args

from allotd.messages import codes, events
from tests.workload.running import simulate

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/events.md").read_text()
INCIDENTAL = {"seq", "round", "message", "source"}


def essence(event):
    fields = {name: value for name, value in event.items() if name not in INCIDENTAL}
    return fields | {"tasks": list(map(essence, event.get("tasks", ())))}


def test_each_event_has_a_sample_that_the_example_really_gives():
    samples = list(map(json.loads, re.findall(r"```text\n(.*)\n```", PAGE)))
    assert {sample["type"] for sample in samples} == {kind.__struct_config__.tag for kind in get_args(events.AnyEvent)}
    given = list(map(essence, simulate((ROOT / "examples/events.jsonl").read_bytes())))
    for sample in map(essence, samples):
        assert any(sample.items() <= event.items() for event in given), sample


def test_the_tables_of_reasons_are_whole_and_in_order():
    rows = re.findall(r"^\| `([A-Z_]+)` \|", PAGE, re.MULTILINE)
    in_order = [*get_args(codes.EvictReason), *get_args(codes.UnwantedReason), *get_args(codes.WaitReason)]
    assert rows[: len(in_order)] == in_order and sorted(rows[len(in_order) :]) == sorted(get_args(codes.RejectReason))

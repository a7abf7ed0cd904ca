import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from allotd.messages import limits, wire
from tests.messages.samples import SAMPLES, sample, task

ROOT = Path(__file__).parents[2]


def validator(name):
    return jsonschema.Draft202012Validator(json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text()))


def generate(*words):
    return subprocess.run([sys.executable, "-m", "allotd.messages.schemas", *words], capture_output=True, text=True)


def test_the_committed_schemas_are_up_to_date():
    done = generate("--check", ROOT / "schemas")
    assert done.returncode == 0, done.stderr


def test_drift_is_noticed(tmp_path):
    generate(tmp_path).check_returncode()
    (tmp_path / "events.schema.json").write_text("{}")
    done = generate("--check", tmp_path)
    assert done.returncode == 1 and "events.schema.json" in done.stderr


@pytest.mark.parametrize("name", ["messages", "events"])
def test_they_are_sound_json_schemas(name):
    jsonschema.Draft202012Validator.check_schema(validator(name).schema)


def test_the_schema_tells_sound_messages_from_unsound():
    messages = validator("messages")
    assert all(map(messages.is_valid, SAMPLES.values()))
    unsound = [task(priorty=1), task(id=""), task(resources={"cpu": "lots"}), sample("host.set", ports=[[0, 1]]), {}]
    unsound += [task(strategy="cheapest"), task(priority=1.5), sample("host.set", ports=[[1]]), task(array=1)]
    assert not any(map(messages.is_valid, unsound))
    assert messages.is_valid(task(strategy=None, priority=None, array=None, after=None))


def test_every_field_but_those_for_any_json_names_its_types():
    for name in ("messages", "events"):
        for form in validator(name).schema["$defs"].values():
            untyped = {key for key, field in form["properties"].items() if not field.keys() & {"type", "$ref"}}
            assert untyped <= {"meta", "result", "nonce", "array", "using", "used", "not"}, form["title"]


def test_no_schema_uses_what_generators_or_asyncapi_cannot_read():
    for path in (ROOT / "schemas").iterdir():
        assert re.findall(r'"prefixItems"|"discriminator"|"items": false|\(\?[!=<]', path.read_text()) == []


def test_an_event_of_a_later_version_is_valid():
    event = {"type": "task.failed", "seq": 1, "round": 1, "time": 0, "id": "t", "group": "g", "message": ""}
    assert validator("events").is_valid(event | {"reason": "NEW_REASON", "new_field": 1})
    assert not validator("events").is_valid(event | {"reason": 1})


def test_asyncapi_puts_each_message_on_its_topic_and_every_reference_resolves():
    text = (ROOT / "schemas/asyncapi.json").read_text()
    document = json.loads(text)
    for kind in wire.FORMS:
        assert kind in document["channels"][wire.topic_of(kind)]["messages"]
    assert document["channels"]["tenant-tasks"]["messages"] == document["channels"]["tasks"]["messages"]
    assert {"task.assigned", "orders.layout"} <= document["channels"]["orders"]["messages"].keys()
    assert {"output", "tenant-output"} <= document["channels"].keys()
    for reference in set(re.findall(r'"\$ref": "#/(.*)"', text)):
        found = document
        for step in reference.split("/"):
            found = found[step]
        assert found


def test_every_limit_is_documented_with_its_value():
    rows = dict(re.findall(r"^\| `([A-Z_]+)` \| ([^|]+) \|", (ROOT / "docs/limits.md").read_text(), re.MULTILINE))
    units = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}

    def value(text):
        number, _, unit = text.replace(",", "").partition(" ")
        return 2 ** int(number[2:]) if number.startswith("2^") else int(number) * units[unit]

    assert {name: value(text) for name, text in rows.items()} == {k: v for k, v in vars(limits).items() if k.isupper()}

"""Every message and event goes through the types that each generator makes, and must come out meaning the same."""

import json
import re
import sys
from typing import get_args

import pytest

from allotd.messages import wire
from allotd.messages.events import AnyEvent
from tests.languages.tools import ROOT, run
from tests.messages.samples import SAMPLES, accepted, host, task

SCHEMAS = ROOT / "schemas"
TYPE_NAMES = {wire.type_of(form): form.__name__ for form in (*wire.FORMS.values(), *get_args(AnyEvent))}
MESSAGES = [
    *SAMPLES.values(),
    task(),
    host(),
    {"type": "config.change", "messages": [SAMPLES["template.set"], SAMPLES["quota.set"]]},  # both have a `max`
    {"type": "host.update", "id": "h", "taints": [], "reserved_for": ""},  # empty values that clear
]
ECHO = """package main

import ("bufio"; "encoding/json"; "fmt"; "os"; types "producer/%s")

func main() {
    for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
        var heading struct{ Type string }
        json.Unmarshal(lines.Bytes(), &heading)
        value := map[string]any{%s}[heading.Type]
        if err := json.Unmarshal(lines.Bytes(), value); err != nil { panic(err) }
        written, err := json.Marshal(value)
        if err != nil { panic(err) }
        fmt.Println(string(written))
    }
}
"""


@pytest.fixture(scope="module")
def events():
    """Some of each type, and the same with the reason of a later version."""
    command = [sys.executable, "-m", "allotd", "simulate", ROOT / "examples/events.jsonl"]
    found = [json.loads(line) for line in run(*command, status=1).splitlines()]  # one of its lines is to be rejected
    assert {event["type"] for event in found} == set(map(wire.type_of, get_args(AnyEvent)))
    return found + [event | {"reason": "NEW_REASON"} for event in found if "reason" in event]


def through_go(module, package, values, only_type=None):
    """Read each value into its Go type, and write it again."""
    types = {value["type"]: only_type or TYPE_NAMES[value["type"]] for value in values}
    table = ", ".join(f'"{kind}": new(types.{name})' for kind, name in types.items())
    program = module / f"echo-{package}" / "main.go"
    program.parent.mkdir()
    program.write_text(ECHO % (package, table))
    written = run("go", "run", program, cwd=module, input="".join(json.dumps(value) + "\n" for value in values))
    return [json.loads(line) for line in written.splitlines()]


def quicktype(node_modules, module, package, schema, *options):
    (module / package).mkdir()
    words = ["-s", "schema", schema, "--package", package, "-o", module / package / "types.go", *options]
    run(node_modules / ".bin/quicktype", *words)


def assert_same_messages(written):
    # Go sorts the keys of a map, and the worker keeps `meta` as bytes.
    for ours, theirs in zip(MESSAGES, written, strict=True):
        assert accepted(json.dumps(theirs, sort_keys=True).encode()) == accepted(
            json.dumps(ours, sort_keys=True).encode()
        )


def without_nulls(event):
    return {key: value for key, value in event.items() if value is not None}


def test_go_jsonschema_keeps_every_message_and_event(go_example, events):
    assert_same_messages(through_go(go_example, "messages", MESSAGES))
    assert through_go(go_example, "events", events) == events


def test_go_jsonschema_types_every_field_of_a_submission_but_meta(go_example):
    source = (go_example / "messages/types.go").read_text()
    fields = re.search(r"^type TaskSubmit struct \{(.*?)^\}", source, re.DOTALL | re.MULTILINE)[1]
    assert re.findall(r"(\w+) interface\{\}", fields) == ["Meta"]
    assert re.findall(r"^type TaskSubmit\w+ (?:interface\{\}|struct \{\s*Value)", source, re.MULTILINE) == []


def test_quicktype_keeps_every_message_in_its_one_struct_for_all(node_modules, go_example):
    quicktype(node_modules, go_example, "merged", SCHEMAS / "messages.schema.json", "--top-level", "Message")
    written = through_go(go_example, "merged", MESSAGES, "Message")
    assert written[0]["nonce"] is None, "a field of another type of message"
    assert_same_messages(written)


def test_quicktype_keeps_every_message_and_event_in_a_struct_of_its_own(node_modules, go_example, events):
    for name in ("messages", "events"):
        quicktype(node_modules, go_example, f"quick{name}", f"{SCHEMAS}/{name}.schema.json#/$defs/")
    assert_same_messages(through_go(go_example, "quickmessages", MESSAGES))
    assert list(map(without_nulls, through_go(go_example, "quickevents", events))) == events


def test_typescript_takes_every_message_and_event_and_refuses_mistakes(node_modules, events, tmp_path):
    for name in ("messages", "events"):
        run(node_modules / ".bin/json2ts", "-i", SCHEMAS / f"{name}.schema.json", "-o", tmp_path / f"{name}.ts")
    lines = ['import { AllotdMessage } from "./messages";', 'import { AllotdEvent } from "./events";']
    lines.append(f"const messages: AllotdMessage[] = {json.dumps(MESSAGES)};")
    lines.append(f"const events: AllotdEvent[] = {json.dumps(events)};")
    for index, mistake in enumerate([task(priorty=1), task(priority="1"), task(strategy="x"), host(ports=[[1]])]):
        lines += ["// @ts-expect-error", f"const mistake{index}: AllotdMessage = {json.dumps(mistake)};"]
    (tmp_path / "use.ts").write_text("\n".join(lines))
    assert run(node_modules / ".bin/tsc", "--strict", "--noEmit", "use.ts", cwd=tmp_path) == ""


def test_asyncapis_own_parser_has_no_error_or_warning(node_modules):
    program = """
        const parser = new (require("@asyncapi/parser").Parser)();
        parser.parse(require("fs").readFileSync(0, "utf8")).then(({ document, diagnostics }) => {
            const faults = diagnostics.filter((each) => each.severity < 2);
            console.log(JSON.stringify({ faults, channels: document?.channels().map((each) => each.id()) }));
        });
    """
    found = json.loads(run("node", "-e", program, cwd=node_modules, input=(SCHEMAS / "asyncapi.json").read_text()))
    assert found["faults"] == []
    assert {"tasks", "events", "orders", "output"} <= set(found["channels"])

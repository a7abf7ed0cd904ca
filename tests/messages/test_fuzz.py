"""The decoder on anything: it answers, its caches change no answer, and what it accepts fits the schema."""

import copy
import json
import random

import jsonschema
import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from allotd.messages import wire
from allotd.messages.commands import Command, Rejection
from allotd.messages.decode import Decoder
from allotd.messages.schemas import documents
from tests.messages.samples import SAMPLES, encoded

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=500)
WARM = Decoder()
WARM.decode_all([encoded(message) for message in SAMPLES.values()], None)
FORMS = json.loads(documents()["messages.schema.json"])["$defs"]
SCHEMAS = {
    kind: jsonschema.Draft202012Validator({"$ref": f"#/$defs/{form.__name__}", "$defs": FORMS})
    for kind, form in wire.FORMS.items()
}
WORDS = st.sampled_from(["cpu", "gpu", "memory", "id", "type", "not", "min", "*", "", "4Gi", "a/b", "a:b", "pack"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS | st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


def check(value):
    verdict = WARM.decode(value, None)
    assert verdict == WARM.decode(value, None) == Decoder().decode(value, None)
    if isinstance(verdict, Rejection):
        assert verdict.reason in ("MALFORMED", "INVALID", "TOO_LARGE")
        assert verdict.message.isprintable() and len(msgspec.json.encode(verdict)) < 2000
        has_the_librarys_words = "`$" in verdict.message and b"`$" not in value
        assert not has_the_librarys_words, "a fault of form that the diagnosis missed"
    else:
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(verdict), type=Command) == verdict
        message = json.loads(value)
        # The worker takes these too. A schema that said so would give generated types a map of other fields.
        known = wire.FORMS[message["type"]].__struct_encode_fields__
        unknown_nulls = {key for key in message if key not in known and message[key] is None}
        SCHEMAS[message["type"]].validate({key: message[key] for key in message.keys() - unknown_nulls})
    return verdict


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@seeded
@given(st.binary() | st.binary().map(b"{".__add__) | JSON.map(encoded).filter(bool))
def test_any_bytes(value):
    check(value)


@seeded
@given(st.sampled_from(list(SAMPLES)), st.integers(0, 1000), JSON)
def test_any_value_in_any_place(kind, place, value):
    message = copy.deepcopy(SAMPLES[kind])
    found = list(places(message))
    holder, key = found[place % len(found)]
    holder[key] = value
    check(encoded(message))


def test_damaged_bytes():
    draw, values = random.Random(0), [encoded(message) for message in SAMPLES.values()]
    pieces = [bytes([byte]) for byte in b'{}[]",:\\ -.e019\xff\x00'] + [b"null", b"\\u003a", b'"id":"x",', b"e999"]
    outcomes = set()
    for _ in range(5000):
        value = bytearray(draw.choice(values))
        for _ in range(draw.randint(1, 2)):
            start = draw.randrange(len(value))
            value[start : start + draw.choice([0, 1, 1, 5])] = draw.choice(pieces)
        outcomes.add(getattr(check(bytes(value)), "reason", "accepted"))
    assert outcomes >= {"accepted", "MALFORMED", "INVALID"}

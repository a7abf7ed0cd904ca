import math
from fractions import Fraction

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from allotd.messages import limits
from allotd.messages.checks import RefusedError
from allotd.messages.quantities import amount, plain
from tests.messages.samples import accepted, host, sample, task

UNITS = {"": 1, "m": Fraction(1, 1000), "k": 1000, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Ti": 2**40}
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=400)


@pytest.mark.parametrize("spelling", ["2.85Gi", "3060164198400m", "2.85GiB", "2.85 Gi", "+285e-2Gi", 3060164198.4])
def test_spellings_of_one_amount_agree(spelling):
    assert accepted(task(resources={"memory": spelling})).request.resources == (("memory", 3060164199),)
    assert accepted(host(resources={"memory": spelling})).machine.resources == (("memory", 3060164198),)


def test_requests_round_up_and_the_rest_down():
    assert accepted(task(resources={"cpu": 1e-7, "ips": "1e-999999999", "gpu": 0.9999})).request.resources == (
        ("cpu", 1),
        ("gpu", 1000),
        ("ips", 1),
    )
    assert accepted(sample("quota.set", max={"cpu": 0.0019})).max == (("cpu", 1),)


def test_zero_asks_for_nothing():
    assert accepted(task(resources={"cpu": 0, "memory": "0Gi", "ips": -0.0, "disk": "0e999"})).request.resources == ()


def test_overcommit_multiplies_before_rounding():
    machine = accepted(host(resources={"cpu": "0.0015", "ips": 0.1}, overcommit={"cpu": 2, "ips": 0.7})).machine
    assert machine.resources == (("cpu", 3), ("ips", 70))


@seeded
@given(
    st.from_regex(r"[0-9]{1,12}(\.[0-9]{1,12})?([eE][-+]?[0-9])?", fullmatch=True),
    st.sampled_from(list(UNITS)),
    st.sampled_from(["cpu", "memory"]),
    st.fractions(Fraction(1, 100), 100),
    st.booleans(),
)
def test_amounts_equal_rational_arithmetic(number, unit, resource, ratio, up):
    value = Fraction(number) * UNITS[unit]
    expected = (math.ceil if up else math.floor)(value * ratio * (1 if resource == "memory" else 1000))
    try:
        got = amount("f", resource, number + unit, up=up, ratio=ratio.as_integer_ratio())
    except RefusedError as error:
        got = error.reason
    if resource == "memory" and 0 < value < 10**6:
        assert got == "INVALID"
    else:
        assert got == (expected if expected <= limits.AMOUNT else "TOO_LARGE")


@seeded
@given(st.text("0123456789.eE+-mkKMGiB _\n٣") | st.text() | st.floats(allow_nan=False) | st.integers())
@example("1\n")
def test_any_quantity_is_an_amount_or_is_refused(quantity):
    try:
        stored = amount("f", "cpu", quantity, up=True)
    except RefusedError as error:
        assert error.message.isprintable()
    else:
        assert 0 <= stored <= limits.AMOUNT
        assert str(quantity).isascii() and str(quantity).isprintable()


@seeded
@given(st.integers(0, limits.AMOUNT))
def test_an_amount_in_an_event_reads_back_as_itself(stored):
    assert amount("f", "cpu", plain("cpu", stored), up=True) == stored

"""Every option reads a length of time in the same way."""

import time

import click
import pytest

from allotd.cli.common.durations import Duration
from allotd.cli.common.times import Time
from allotd.cli.main import main

OPTIONS = [
    ("run", "history"),
    ("run", "takeover"),
    ("agent", "lease"),
    ("agent", "keep"),
    ("submit", "time_limit"),
    ("submit", "grace"),
]
LENGTHS = {"90s": 90, "30 s": 30, "15m": 900, "15min": 900, "1.5h": 5400, "14d": 1_209_600, "1h30m": 5400}
LENGTHS |= {"1h 30 min": 5400, "1min30s": 90, "04:00:00": 14_400, "100:05:09": 360_309}
LENGTHS |= {"1-00:00:00": 86_400, "1-12": 129_600, "2-01:30": 178_200}


def read(command, name, text):
    (option,) = [option for option in main.get_command(None, command).params if option.name == name]
    return option.type.convert(text, option, None)


@pytest.mark.parametrize(("text", "seconds"), LENGTHS.items())
def test_a_length_means_the_same_everywhere(text, seconds, monkeypatch):
    assert {read(command, name, text) for command, name in OPTIONS} == {seconds}
    monkeypatch.setattr(time, "time", lambda: 2e9)
    assert Time().convert(f"in {text}", None, None) == 2e9 + seconds
    assert Time().convert(f"{text} ago", None, None) == 2e9 - seconds


@pytest.mark.parametrize(
    "text", ["", "h", "-5s", "2 hours", "5ms", "1h30", "1.2.3", "nan", "4:00", "1:60:00", "1-", "9" * 400 + "s"]
)
def test_what_is_no_length_is_refused(text):
    with pytest.raises(click.BadParameter, match="1h30m"):
        Duration().convert(text, None, None)


def test_a_bare_number_is_seconds_except_where_a_slip_would_do_harm():
    assert read("submit", "grace", "2.5") == 2.5
    for name in ("history", "takeover"):
        with pytest.raises(click.BadParameter, match="with a unit"):
            read("run", name, "14")


@pytest.mark.parametrize(("text", "seconds", "advice"), [("90", 90, "write 90m"), ("4:30", 270, "write 4:30:00")])
def test_a_time_limit_that_is_easily_misread_says_what_it_was_taken_for(text, seconds, advice, capsys):
    assert read("submit", "time_limit", text) == seconds and advice in capsys.readouterr().err


@pytest.mark.parametrize("text", ["in 5", "5 ago", "in 5m ago", "5m"])
def test_a_distance_from_now_needs_a_unit_and_one_direction(text):
    with pytest.raises(click.BadParameter):
        Time().convert(text, None, None)

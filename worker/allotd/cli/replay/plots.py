"""Line and bar plots of two courses, as inline SVG. The classes `then` and `now` carry their colours."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape

from allotd.cli.replay.comparison_text import duration
from allotd.messages.checks import printable

_WIDTH, _HEIGHT = 520, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 24, 10, 26
_BAR, _ROW, _NAMES, _FIGURES = 9, 28, 150, 70
_MOST_CHARACTERS = 20
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1_800, 3_600, 7_200, 10_800, 21_600, 43_200, 86_400)
_COURSES = ("then", "now")

Series = tuple[float, Sequence[float | None]]  # the seconds in a step, and each step's mean


def text(raw: str) -> str:
    return escape(printable(raw))


def over_time(title: str, series: Sequence[Series], seconds: float, label: Callable[[float], str], top: float) -> str:
    """The scale reaches `top` at least."""
    highest = max([top, *(value or 0 for _, values in series for value in values)])
    tick = _round_step(highest / 5)
    ticks = [tick * index for index in range(math.ceil(highest / tick - 1e-9) + 1)]

    def x(time: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * min(time / seconds, 1), 1)

    def y(value: float) -> float:
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _TOP - _BOTTOM) * value / ticks[-1], 1)

    parts = []
    for value in ticks:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(value)}H{_WIDTH - _RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 6}" y="{y(value) + 4}" text-anchor="end">{label(value)}</text>')
    for time in _time_ticks(seconds):
        parts.append(f'<text x="{x(time)}" y="{_HEIGHT - 8}" text-anchor="middle">{duration(time)}</text>')
    for course, (step, values) in zip(_COURSES, series, strict=True):
        path, drawing = [], False
        for index, mean in enumerate(values):
            if mean is not None:
                path.append(f"V{y(mean)}" if drawing else f"M{x(index * step)} {y(mean)}")
                path.append(f"H{x((index + 1) * step)}")
            drawing = mean is not None
        parts.append(f'<path class="line {course}" d="{"".join(path)}"/>')
    return _figure(title, _HEIGHT, parts)


def bars(title: str, rows: Mapping[str, tuple[float | None, float | None]]) -> str:
    longest = max((seconds or 0 for pair in rows.values() for seconds in pair), default=0) or 1
    parts = []
    for row, (name, pair) in enumerate(rows.items()):
        top = 6 + row * _ROW
        short = name if len(name) <= _MOST_CHARACTERS else f"…{name[1 - _MOST_CHARACTERS :]}"
        parts.append(f'<text x="{_NAMES - 8}" y="{top + _BAR + 5}" text-anchor="end">{text(short)}</text>')
        for index, (course, seconds) in enumerate(zip(_COURSES, pair, strict=True)):
            width, at = max(1, round((_WIDTH - _NAMES - _FIGURES) * (seconds or 0) / longest)), top + index * (_BAR + 2)
            parts.append(f'<rect class="{course}" x="{_NAMES}" y="{at}" width="{width}" height="{_BAR}"/>')
            parts.append(f'<text class="small" x="{_NAMES + width + 5}" y="{at + _BAR - 1}">{duration(seconds)}</text>')
    return _figure(title, 6 + len(rows) * _ROW, parts)


def _figure(title: str, height: int, parts: list[str]) -> str:
    svg = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{text(title)}">{"".join(parts)}</svg>'
    return f"<figure><figcaption>{text(title)}</figcaption>{svg}</figure>"


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * (1 - 1e-9))


def _time_ticks(seconds: float) -> Iterator[float]:
    least = seconds / 6
    if least < 1:
        step = _round_step(least)
    else:
        step = next((step for step in _ROUND_SECONDS if step >= least), 86_400 * math.ceil(least / 86_400))
    return (step * index for index in range(int(seconds / step + 1e-9) + 1))

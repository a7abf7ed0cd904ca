"""Line and bar plots of two courses, as markup. The classes `then` and `now` carry their colours."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape

from allotd.cli.history.replay.comparison_text import duration
from allotd.messages.checks import printable

_WIDTH, _HEIGHT = 520, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 36, 10, 26
_LONGEST_BAR_PERCENT = 70  # the rest is for its figure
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
    svg = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{text(title)}">{"".join(parts)}</svg>'
    return _figure(title, svg)


def bars(title: str, rows: Mapping[str, tuple[float | None, float | None]]) -> str:
    """In HTML, not SVG, so that a long name wraps and the text keeps its size on a narrow screen."""
    scale = _LONGEST_BAR_PERCENT / (max((seconds or 0 for pair in rows.values() for seconds in pair), default=0) or 1)
    parts = []
    for name, pair in rows.items():
        lengths = "".join(
            f'<div class="{course}"><i style="width: {scale * (seconds or 0):.1f}%"></i>{duration(seconds)}</div>'
            for course, seconds in zip(_COURSES, pair, strict=True)
        )
        parts.append(f"<dt>{text(name)}</dt><dd>{lengths}</dd>")
    return _figure(title, f"<dl>{''.join(parts)}</dl>")


def _figure(title: str, plot: str) -> str:
    return f"<figure><figcaption>{text(title)}</figcaption>{plot}</figure>"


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

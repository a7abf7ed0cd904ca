"""Draws rate against pool size as an SVG, both axes logarithmic."""

import math

_COLOURS = ("#0b6bcb", "#12876f", "#b4560f")
_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 470, 20, 270


def _x(hosts: int) -> float:
    return _LEFT + (math.log10(hosts) - 3) / 2 * (_RIGHT - _LEFT)


def _y(rate: float) -> float:
    return _BOTTOM - (math.log10(rate) - 2) / 3 * (_BOTTOM - _TOP)


def _text(x: float, y: float, words: str, anchor: str, colour: str = "#444") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def svg(rates: dict[str, dict[int, float]]) -> str:
    shapes = ['<rect width="660" height="320" fill="white"/>']
    for rate in (100, 1_000, 10_000, 100_000):
        shapes.append(f'<path d="M{_LEFT} {_y(rate):.0f}H{_RIGHT}" stroke="#ddd"/>')
        shapes.append(_text(_LEFT - 10, _y(rate) + 4, f"{rate:,}", "end"))
    shapes += [_text(_x(hosts), _BOTTOM + 20, f"{hosts:,}", "middle") for hosts in (1_000, 10_000, 100_000)]
    shapes.append(_text((_LEFT + _RIGHT) / 2, _BOTTOM + 40, "tasks placed a second, by hosts in the pool", "middle"))
    for row, ((name, series), colour) in enumerate(zip(rates.items(), _COLOURS, strict=True)):
        points = [(_x(hosts), _y(rate)) for hosts, rate in series.items()]
        line = " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
        shapes.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        shapes += [f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3.5" fill="{colour}"/>' for x, y in points]
        shapes.append(_text(_RIGHT + 15, _TOP + 35 + 22 * row, name, "start", colour))
    opening = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 660 320" font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *shapes, "</svg>\n"])

"""A comparison as one HTML file, with no script and nothing to fetch."""

from collections.abc import Iterator

from allotd.analysis.replay.comparison import Comparison
from allotd.cli.common.printing import decimal
from allotd.cli.history.replay import comparison_text, plots
from allotd.cli.history.replay.comparison_text import Table
from allotd.cli.history.replay.plots import text

_MOST_BARS = 15
_MOST_ROWS = 500
_STYLE = """
:root { color-scheme: light dark; --then: #8a94a3; --now: #1565c0; --ink: #1b2330; --soft: #5b6675; --rule: #dfe3e9;
  --paper: #fff }
@media (prefers-color-scheme: dark) {
  :root { --now: #64b5f6; --ink: #e4e8ee; --soft: #9aa5b4; --rule: #323a46; --paper: #14181f }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1100px;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.4rem; margin: 0 0 .3rem } h2 { font-size: 1.05rem; margin: 1.8rem 0 .5rem }
p { margin: .2rem 0 } p.soft, th { color: var(--soft) }
.key span::before { content: ""; display: inline-block; width: 1.4em; height: .5em; margin: 0 .4em .1em 0;
  background: var(--colour) }
.key span { margin-right: 1.5em } .key { margin-top: .8rem }
.then { --colour: var(--then) } .now { --colour: var(--now) }
.row { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, var(--least, 420px)), 1fr));
  gap: 1rem 2.5rem; align-items: start }
.narrow { --least: 280px; margin-top: 1.5rem }
figure { margin: 0; max-width: 560px } figcaption { font-weight: 600; font-size: .9rem }
dl { display: grid; grid-template-columns: fit-content(45%) 1fr; gap: .4rem .6rem; align-items: center; margin: .4rem 0;
  font-size: 12px; line-height: 1.15; color: var(--soft) }
dt { text-align: right } dd { margin: 0; white-space: nowrap }
dd i { display: inline-block; min-width: 1px; height: 9px; margin-right: 5px; background: var(--colour) }
svg text { font-size: 12px; fill: var(--soft) }
.grid { stroke: var(--rule) } .line { fill: none; stroke: var(--colour); stroke-width: 1.5; stroke-linejoin: round }
.line.then { stroke-width: 3; opacity: .6 }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid var(--rule); text-align: right; font-size: .9rem }
th:first-child, td:first-child { text-align: left; padding-left: 0 } td.changed { color: var(--now); font-weight: 600 }
th { overflow-wrap: normal } td span { white-space: nowrap }
@media (max-width: 600px) {
  svg text { font-size: 17px }
  .waits tr { display: grid; grid-template-columns: repeat(4, 1fr); border-bottom: 1px solid var(--rule) }
  .waits :is(th, td) { padding: .15rem .2rem; border: 0; font-size: .8rem }
  .waits :is(th, td):first-child { grid-column: 1 / -1; font-weight: 600 }
}
"""


def page(comparison: Comparison, subject: str, changes: str) -> str:
    title = text(f"{subject}, replayed with {changes}")
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
            f"<p>{text(', '.join(comparison_text.headline(comparison, changes)))}.</p>",
            *_body(comparison, changes),
            *(f'<p class="soft">Note: {text(note)}.</p>' for note in comparison_text.notes(comparison, _MOST_ROWS)),
            "</html>\n",
        ]
    )


def _body(comparison: Comparison, changes: str) -> Iterator[str]:
    if comparison.start is None:
        return
    waits, *others = comparison_text.tables(comparison, _MOST_ROWS)
    groups = comparison_text.groups(comparison, _MOST_BARS)
    yield f'<p class="key"><span class="then">what happened</span><span class="now">with {text(changes)}</span></p>'
    yield "<h2>Waits by group</h2>"
    if (total := len(comparison.recorded.groups | comparison.changed.groups)) > _MOST_BARS:
        yield (
            f'<p class="soft">The plots show {_MOST_BARS} of {total:,} groups: those whose 95th percentile moved most. '
            f"The table below has {'them all' if total <= _MOST_ROWS else _MOST_ROWS}.</p>"
        )
    yield '<div class="row">'
    yield plots.bars("Median", {name: (then.median, now.median) for name, (then, now) in groups.items()})
    yield plots.bars("95th percentile", {name: (then.p95, now.p95) for name, (then, now) in groups.items()})
    yield "</div>"
    if seconds := comparison.end - comparison.start:
        yield '<h2>Over time</h2><div class="row">'
        yield from _over_time(comparison, seconds)
        yield "</div>"
    yield f'<h2>Figures</h2><div class="waits">{_table(waits)}</div>'
    yield f'<div class="row narrow">{"".join(map(_table, others))}</div><br>'


def _over_time(comparison: Comparison, seconds: float) -> Iterator[str]:
    courses = comparison.recorded.timeline, comparison.changed.timeline
    yield plots.over_time("Tasks waiting", [(course.step, course.waiting) for course in courses], seconds, decimal, 5)
    for name in {**courses[0].use, **courses[1].use}:
        series = [(course.step, course.use.get(name, [])) for course in courses]
        yield plots.over_time(f"Use of {name}", series, seconds, "{:.0%}".format, 1)


def _table(table: Table) -> str:
    def cell(figure: str) -> str:
        """A line may break at the arrow, and nowhere else."""
        sides = " → ".join(f"<span>{text(side)}</span>" for side in figure.split(" → "))
        return f'<td class="changed">{sides}</td>' if "→" in figure else f"<td>{sides}</td>"

    header = "".join(f"<th>{text(title)}</th>" for title in table.header)
    rows = "".join(f"<tr><td>{text(name)}</td>{''.join(map(cell, figures))}</tr>" for name, *figures in table.rows)
    return f"<table><tr>{header}</tr>{rows}</table>"

"""Tables as CSV, for spreadsheets and databases."""

import csv
import io
from collections.abc import Iterable, Sequence

from allotd.cli.common.files import Output
from allotd.messages.checks import printable

_STARTS_A_FORMULA = tuple("=+-@＝＋－＠")


def show_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """None is an empty field."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for row in (header, *rows):
        writer.writerow([_as_text(cell) if isinstance(cell, str) else cell for cell in row])
    with Output() as output:
        # Excel takes a file for UTF-8 only if it has a byte order mark.
        output.write(text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig"))


def _as_text(cell: str) -> str:
    """Anybody who submits work chooses ids and names, so a spreadsheet must not run them as formulas."""
    return ("'" if cell.lstrip().startswith(_STARTS_A_FORMULA) else "") + printable(cell)

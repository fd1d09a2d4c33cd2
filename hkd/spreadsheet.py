"""CSV whose text a spreadsheet shows and does not run."""

import csv
from collections.abc import Iterable, Sequence
from io import StringIO

_FORMULA = tuple("=+-@＝＋－＠")


def csv_text(rows: Iterable[Sequence[str | float | None]]) -> str:
    """Numbers stay numbers, and None is an empty cell."""
    text = StringIO()
    # Quoted, or a spreadsheet that splits at semicolons would find a new cell within a text.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_defused, row) for row in rows)
    return text.getvalue()


def _defused(cell: str | float | None) -> str | float | None:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA) else cell

"""Reports what makes a score mislead: one picture with two labels, or on both sides of a split."""

from itertools import groupby, islice

from hkd_core.ingest.ledger import Ledger
from hkd_core.ingest.notes import Notes

_SCORED = "count(DISTINCT split) > 1 AND max(split IN ('val', 'test'))"
_TOPICS = {
    "label": ("count(DISTINCT label) > 1", "Copies of one image have different labels"),
    "split": (_SCORED, "Copies of one image lie in different splits, which flatters scores"),
}
_SHOWN = 3


def note_copies(ledger: Ledger, notes: Notes) -> None:
    ledger.execute(
        "CREATE TABLE copies AS SELECT picture, path, split, label FROM images "
        "WHERE split NOT NULL AND picture IN "
        "(SELECT picture FROM images GROUP BY picture HAVING count(*) > 1)"
    )
    for column, (condition, topic) in _TOPICS.items():
        rows = ledger.execute(
            f"SELECT picture, min(path), {column} FROM copies WHERE {column} NOT NULL AND picture "
            f"IN (SELECT picture FROM copies GROUP BY picture HAVING {condition}) "
            f"GROUP BY picture, {column} ORDER BY picture, 2"
        )
        for _, copies in groupby(rows, key=lambda row: row[0]):
            shown = islice(copies, _SHOWN)
            notes.add(topic, " = ".join(f"{path} ({value})" for _, path, value in shown))
    for (group,) in ledger.execute(
        f"SELECT grouping FROM images WHERE grouping NOT NULL GROUP BY grouping HAVING {_SCORED}"
    ):
        notes.add(
            "The given splits divide these groups, which flatters scores "
            "(leave val out to have whole groups chosen for it)",
            group,
        )

"""Makes a seeded, stratified `val` for a dataset that has none."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from hkd.errors import InvalidInput
from hkd_core.ingest.ledger import Ledger, leave_out
from hkd_core.ingest.notes import Notes

VAL_SHARE = 0.15
# More than this makes the choice of a checkpoint no surer, and each epoch slower.
VAL_MOST = 5_000


def make_val(ledger: Ledger, notes: Notes) -> None:
    """Move whole units from train to val. A unit is a group, or an image with its copies.

    Units are drawn in the order of their pictures' hashes, which is as good as random, and the
    same whatever the files are called and however they were packed.
    """
    _find_units(ledger)
    query = "SELECT label, count(*) FROM images WHERE split = 'train' GROUP BY label"
    totals: dict[str, int] = dict(ledger.execute(query))
    share = min(VAL_SHARE, VAL_MOST / sum(totals.values()))
    wanted = {label: max(1, round(share * total)) for label, total in totals.items()}
    held: Counter[str] = Counter()
    ledger.execute("CREATE TABLE held (unit BLOB PRIMARY KEY)")

    def hold(unit: bytes, counts: Counter[str]) -> None:
        ledger.execute("INSERT INTO held VALUES (?)", (unit,))
        held.update(counts)

    def leaves(counts: Counter[str], least: float) -> bool:
        return all(totals[c] - held[c] - n >= max(1, least * totals[c]) for c, n in counts.items())

    for unit, counts in _units(ledger):
        # Take a unit if it brings the classes nearer to their shares.
        gain = sum(
            (abs(wanted[c] - held[c]) - abs(wanted[c] - held[c] - n)) / wanted[c]
            for c, n in counts.items()
        )
        if gain > 0 and leaves(counts, 0):
            hold(unit, counts)
    # A class that comes in large groups overshoots its share, rather than go unscored.
    for least in (0.5, 0):
        if len(held) < len(totals):
            for unit, counts in _units(ledger, smallest_first=True):
                if not held.keys() >= counts.keys() and leaves(counts, least):
                    hold(unit, counts)
    if not held:
        raise InvalidInput(
            "too_few_images",
            "dataset: no image can be set aside for validation, since each class has only one "
            "distinct image or one group. Add images or groups, or supply a val split.",
        )

    in_held = "id IN (SELECT id FROM units JOIN held USING (unit))"
    ledger.execute(f"UPDATE images SET split = 'val' WHERE split = 'train' AND {in_held}")
    leaks = f"split = 'unlabelled' AND {in_held}"
    leave_out(ledger, leaks, notes, "Unlabelled images with a copy or group in val were left out")


def _find_units(ledger: Ledger) -> None:
    """Fill the table `units`. Groups that share a picture are one unit."""
    merged: dict[str, str] = {}

    def root(group: str | None) -> str | None:
        while group in merged:
            # Halving the path keeps a long chain of groups cheap.
            merged[group] = merged.get(merged[group], merged[group])
            group = merged[group]
        return group

    for pair in ledger.execute(
        "SELECT DISTINCT grouping, first FROM images JOIN ("
        " SELECT picture, min(grouping) AS first FROM images WHERE split NOT NULL"
        " GROUP BY picture HAVING first < max(grouping)"
        ") USING (picture) WHERE grouping > first AND split NOT NULL"
    ):
        one, other = map(root, pair)
        if one and other and one != other:
            merged[one] = other
    ledger.create_function("root", 1, root)
    # The least of many hashes is small, which would draw large groups first.
    ledger.create_function("rehash", 1, lambda picture: hashlib.sha256(picture).digest())
    ledger.executescript("""
        CREATE TABLE grouped (picture BLOB PRIMARY KEY, root TEXT);
        INSERT OR IGNORE INTO grouped SELECT picture, root(grouping) FROM images
            WHERE grouping NOT NULL AND split NOT NULL;
        CREATE TABLE roots (root TEXT PRIMARY KEY, unit BLOB);
        INSERT INTO roots SELECT root, rehash(min(picture)) FROM grouped GROUP BY root;
        CREATE TABLE units AS
            SELECT id, coalesce(unit, picture) AS unit, split, label
            FROM images LEFT JOIN grouped USING (picture) LEFT JOIN roots USING (root)
            WHERE split NOT NULL;
    """)


def _units(ledger: Ledger, smallest_first: bool = False) -> Iterator[tuple[bytes, Counter[str]]]:
    """Each unit that is still in train, with its images by class; those also in test come last."""
    size = "sum(count(*)) OVER (PARTITION BY unit)," if smallest_first else ""
    rows = ledger.execute(
        "SELECT unit, label, count(*) FROM units WHERE split = 'train' AND unit NOT IN held "
        "GROUP BY unit, label "
        f"ORDER BY unit IN (SELECT unit FROM units WHERE split = 'test'), {size} unit, label"
    )
    for unit, parts in groupby(rows, key=lambda row: row[0]):
        yield unit, Counter({label: count for _, label, count in parts})

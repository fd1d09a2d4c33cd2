"""Splits, classes and groups from labels files."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from hkd.classes import name_key
from hkd.errors import listing
from hkd_core.ingest.classes import fold, tidy
from hkd_core.ingest.columns import split_cell
from hkd_core.ingest.folders import label_by_folder, place_unlabelled
from hkd_core.ingest.labels_files import are_class_folders, choose_tables, is_named_labels
from hkd_core.ingest.layout import Layout
from hkd_core.ingest.ledger import Ledger, any_image, folders_of, leave_out, note_images
from hkd_core.ingest.lookup import Lookup
from hkd_core.ingest.notes import Notes, printable
from hkd_core.ingest.split_names import split_mentioned, split_named
from hkd_core.ingest.tables import Table

# The image, then its split, label and group as far as the row gives them.
_Listing = tuple[int | None, str | None, str | None, str | None]

_UNLISTED = "id NOT IN (SELECT id FROM listed WHERE typed AND id NOT NULL)"


def label_by_tables(ledger: Ledger, files: Mapping[str, Path], notes: Notes) -> bool:
    """Place the images by the tables, and by their folders where the tables leave that open.

    Returns whether the tables label the training images.
    """
    lookup = Lookup(ledger)
    ledger.create_function("folder_split", 2, lookup.folder_split)
    ledger.create_function("fold", 1, lambda text: text and fold(text))
    ledger.create_function("name_key", 1, lambda text: text and name_key(text))
    ledger.create_function("leaf", 1, lambda folder: folder.rpartition("/")[2])
    # `typed` is false for the rows of a table that gives only splits or groups.
    ledger.execute("CREATE TABLE listed (source, typed, id INTEGER, split, label, grouping)")

    tables = choose_tables(files, folders_of(ledger), lookup, notes)
    for number, (table, layout) in enumerate(tables):
        _list(ledger, number, table, layout, lookup, notes)
    labelling = {n: table for n, (table, layout) in enumerate(tables) if layout.label is not None}
    for number, table in labelling.items():
        _yield_to_folders(ledger, number, table, notes)
    for number, (table, _) in enumerate(tables):
        split = split_mentioned(table.stem)
        # A lone labels file may have any name, unless the training images lie elsewhere.
        if split and (list(labelling) != [number] or _trains_elsewhere(ledger)):
            ledger.execute(
                "UPDATE listed SET split = ?1 "
                "WHERE source = ?2 AND split IS NULL AND (typed OR ?1 != 'train')",
                (split, number),
            )
    return _place(ledger, notes)


def _list(
    ledger: Ledger, number: int, table: Table, layout: Layout, lookup: Lookup, notes: Notes
) -> None:
    rows = ((number, layout.label is not None, *r) for r in _listings(table, layout, lookup, notes))
    if not ledger.executemany("INSERT INTO listed VALUES (?, ?, ?, ?, ?, ?)", rows).rowcount:
        raise table.fault(
            None,
            f"names none of the images in its column '{printable(layout.header[layout.file])}'"
            ". Give each image's path from the file's folder, or remove the file.",
        )
    if not table.encoding.startswith("utf"):
        topic = "Labels files that are not UTF-8 may have been misread (check the class names)"
        notes.add(topic, f"{table.path} (read as {table.encoding})")


def _yield_to_folders(ledger: Ledger, number: int, table: Table, notes: Notes) -> None:
    """A table of any name that covers only part of the class folders gives no labels."""
    if is_named_labels(table) or split_mentioned(table.stem):
        return
    rows = f"FROM listed WHERE source = {number}"
    in_class = f"name_key(leaf(folder)) IN (SELECT name_key(label) {rows} AND label NOT NULL)"
    if any_image(ledger, f"{in_class} AND {_UNLISTED}") and not any_image(
        ledger, f"id IN (SELECT id {rows}) AND NOT {in_class}"
    ):
        ledger.execute("UPDATE listed SET typed = false, label = NULL WHERE source = ?", (number,))
        notes.add(
            "The class folders gave the labels, and not tables that list only part of them "
            "(put `labels` in the name of one that should)",
            table.path,
        )


def _trains_elsewhere(ledger: Ledger) -> bool:
    return any_image(
        ledger, f"{_UNLISTED} AND folder_split(path, NULL) = 'train'"
    ) or are_class_folders(folders_of(ledger, f"{_UNLISTED} AND folder_split(path, NULL) IS NULL"))


def _listings(table: Table, layout: Layout, lookup: Lookup, notes: Notes) -> Iterator[_Listing]:
    heading = "" if layout.split is None else layout.header[layout.split]
    meant_split = split_mentioned(table.stem) or lookup.folder_split(table.path)
    for line, cells in islice(layout.reading(), layout.skipped, None):
        name, label, split, group = (
            tidy(cells[column]) or None if column is not None and column < len(cells) else None
            for column in (layout.file, layout.label, layout.split, layout.group)
        )
        matches = lookup.find(
            name or "", table.folders, split_named(split or "") or meant_split, label
        )
        if meant_split == "train" and not split:
            # `test/7.jpg` must not take the row of a missing `train/7.jpg`.
            matches = [m for m in matches if lookup.folder_split(m.path, label) != "test"]
        if not matches:
            if cells != layout.header:
                topic = "Rows that name no image were skipped"
                notes.add(topic, f"{name or 'no name'} ({table.where(line)})")
            continue
        if len(matches) > 1:
            paths = listing(sorted(printable(match.path) for match in matches)[:3])
            raise table.fault(line, f"may mean any of {paths}. Give each image's whole path.")
        if any(cells[len(layout.header) :]):
            raise table.fault(
                line, "has more cells than the header. Quote a value that holds the delimiter."
            )
        if label and re.search(r"[\r\n]", label):
            raise table.fault(
                line, "has several labels, or an open quote. Give each image one class."
            )
        yield matches[0].image, split_cell(heading, split, table.where(line)), label, group


def _place(ledger: Ledger, notes: Notes) -> bool:
    ledger.executescript("""
        CREATE TABLE merged AS
            SELECT id, typed, max(split) AS split, max(label) AS label, max(grouping) AS grouping,
                count(DISTINCT name_key(label)) < 2 AND count(DISTINCT split) < 2 AS agreed
            FROM listed GROUP BY id, typed;
        UPDATE images SET
            split = coalesce(merged.split, folder_split(path, merged.label), 'train'),
            label = merged.label,
            grouping = fold(merged.grouping)
            FROM merged WHERE merged.id = images.id AND typed AND agreed;
    """)
    note_images(
        ledger,
        "name_key(leaf(folder)) != name_key(label) "
        "AND name_key(leaf(folder)) IN (SELECT name_key(label) FROM merged)",
        notes,
        "Images in the folder of another class got the label that their labels file gives",
    )
    typed = any_image(ledger, "split = 'train'")
    if typed:
        place_unlabelled(ledger, notes)
        _place_unlisted_splits(ledger)
        topic = "Images that no labels file lists were left out"
        note_images(ledger, f"split IS NULL AND {_UNLISTED}", notes, topic)
    else:
        label_by_folder(ledger, notes)
    note_images(
        ledger,
        "split IN ('val', 'test') "
        "AND id IN (SELECT id FROM merged WHERE NOT typed AND split = 'train')",
        notes,
        "Images of val or test went to train, as a table's split column says",
    )
    ledger.execute("""
        UPDATE images SET
            split = coalesce(merged.split, images.split),
            grouping = coalesce(fold(merged.grouping), images.grouping)
            FROM merged WHERE merged.id = images.id AND NOT typed AND images.split NOT NULL
    """)
    topic = "Images listed twice with different labels or splits were left out"
    leave_out(ledger, "id IN (SELECT id FROM merged WHERE NOT agreed)", notes, topic)
    return typed


def _place_unlisted_splits(ledger: Ledger) -> None:
    """Read `val/cat` as class folders, if no table labels an image of `val` and one names `cat`."""
    ledger.executescript("""
        CREATE TABLE unlisted AS
            SELECT id, folder_split(path, leaf(folder)) AS split, leaf(folder) AS label
            FROM images WHERE images.split IS NULL;
        DELETE FROM unlisted WHERE split IN (
            SELECT folder_split(path, merged.label) FROM merged JOIN images USING (id) WHERE typed
        );
        UPDATE images SET split = unlisted.split, label = unlisted.label
            FROM unlisted WHERE unlisted.id = images.id AND unlisted.split IN (
                SELECT split FROM unlisted
                WHERE name_key(label) IN (SELECT name_key(label) FROM merged)
            );
    """)

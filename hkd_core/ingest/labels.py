"""Splits, classes and groups from labels files."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from hkd.errors import InvalidInput, listing
from hkd_core.ingest.classes import fold, tidy
from hkd_core.ingest.columns import split_cell
from hkd_core.ingest.layout import Layout, find_layout
from hkd_core.ingest.ledger import Ledger, any_image, note_images
from hkd_core.ingest.lookup import Lookup
from hkd_core.ingest.notes import Notes, printable
from hkd_core.ingest.split_names import split_mentioned, split_named
from hkd_core.ingest.tables import Table

_NAMED_LABELS = re.compile(r"label|annotation|truth", re.IGNORECASE)
# A competition's template, whose labels are made up.
_TEMPLATE = re.compile(r"submission", re.IGNORECASE)

# The image, then its split, label and group as far as the row gives them.
_Listing = tuple[int | None, str | None, str | None, str | None]


def label_by_tables(ledger: Ledger, files: Mapping[str, Path], notes: Notes) -> bool:
    """Place the images that labels files list. Returns whether those include training images."""
    lookup = Lookup(ledger)
    tables = _labels_files(ledger, files, lookup, notes)
    if not tables:
        return False
    ledger.execute("CREATE TABLE listed (id INTEGER, split, label, grouping)")
    for table, layout in tables:
        # `train.csv` beside `val.csv` is a split; a lone file may have any name.
        split = split_mentioned(table.stem) if len(tables) > 1 else None
        rows = _listings(table, layout, split, lookup, notes)
        if not ledger.executemany("INSERT INTO listed VALUES (?, ?, ?, ?)", rows).rowcount:
            raise table.fault(
                None,
                f"names none of the images in its column '{printable(layout.header[layout.file])}'"
                ". Give each image's path from the file's folder, or remove the file.",
            )
        if not table.encoding.startswith("utf"):
            topic = "Labels files that are not UTF-8 may have been misread (check the class names)"
            notes.add(topic, f"{table.path} (read as {table.encoding})")
    _place(ledger, lookup, notes)
    return any_image(ledger, "split = 'train'")


def _labels_files(
    ledger: Ledger, files: Mapping[str, Path], lookup: Lookup, notes: Notes
) -> list[tuple[Table, Layout]]:
    """The tables that hold labels. Others, such as credits, can name images too."""
    has_class_folders = _has_class_folders(ledger)
    found = []
    for path, file in sorted(files.items()):
        table = Table(path, file)
        if not _TEMPLATE.search(table.stem) and (
            layout := _layout(table, lookup, has_class_folders)
        ):
            found.append((table, layout))
    if any(layout.named for _, layout in found):
        found = [(t, layout) for t, layout in found if layout.named or split_mentioned(t.stem)]
    for path in files.keys() - {table.path for table, _ in found}:
        notes.add("Tables that give no image a `label` were not used", path)
    return found


def _layout(table: Table, lookup: Lookup, has_class_folders: bool) -> Layout | None:
    is_meant = bool(_NAMED_LABELS.search(table.stem))
    try:
        layout = find_layout(table, lambda cell: bool(lookup.find(cell, table.folders)))
    except InvalidInput:
        if is_meant or not has_class_folders:
            raise
        return None
    if layout is None:
        return None
    if layout.label is not None:
        return layout if layout.named or is_meant or not has_class_folders else None
    if is_meant and len(layout.header) > 2:
        raise table.fault(
            None,
            f"has no column called label among '{printable(listing(layout.header))}'. "
            "Give it a header with `file` and `label`, and one class a row.",
        )
    return None


def _has_class_folders(ledger: Ledger) -> bool:
    names = set()
    for (folder,) in ledger.execute("SELECT DISTINCT folder FROM images"):
        name = folder.rpartition("/")[2]
        if name and not split_named(name):
            names.add(name)
        if len(names) > 1:
            return True
    return False


def _listings(
    table: Table, layout: Layout, file_split: str | None, lookup: Lookup, notes: Notes
) -> Iterator[_Listing]:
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
        yield matches[0].image, split_cell(split, table.where(line)) or file_split, label, group


def _place(ledger: Ledger, lookup: Lookup, notes: Notes) -> None:
    ledger.create_function("folder_split", 2, lookup.folder_split)
    ledger.create_function("fold", 1, lambda text: text and fold(text))
    ledger.create_function("leaf", 1, lambda folder: fold(folder.rpartition("/")[2]))
    ledger.executescript("""
        CREATE TABLE agreed AS
            SELECT id, max(split) AS split, max(label) AS label, max(grouping) AS grouping
            FROM listed GROUP BY id
            HAVING count(DISTINCT fold(label)) < 2 AND count(DISTINCT split) < 2;
        UPDATE images SET
            split = coalesce(agreed.split, folder_split(path, agreed.label), 'train'),
            label = agreed.label,
            grouping = fold(agreed.grouping)
            FROM agreed WHERE agreed.id = images.id;
        UPDATE images SET split = 'unlabelled'
            WHERE split IS NULL AND folder_split(path, NULL) = 'unlabelled';
    """)
    for topic, condition in {
        "Images listed twice with different labels or splits were left out": (
            "split IS NULL AND id IN (SELECT id FROM listed)"
        ),
        "Images in the folder of another class got the label that their labels file gives": (
            "leaf(folder) != fold(label) AND leaf(folder) IN (SELECT fold(label) FROM agreed)"
        ),
    }.items():
        note_images(ledger, condition, notes, topic)
    if any_image(ledger, "split = 'train'"):
        unlisted = "split IS NULL AND id NOT IN (SELECT id FROM listed WHERE id NOT NULL)"
        note_images(ledger, unlisted, notes, "Images that no labels file lists were left out")

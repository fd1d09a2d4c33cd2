"""Decides which tables give labels, which only splits or groups, and which nothing."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from hkd.errors import InvalidInput, listing
from hkd_core.ingest.columns import UNUSED
from hkd_core.ingest.layout import Layout, find_layout
from hkd_core.ingest.lookup import Lookup
from hkd_core.ingest.notes import Notes, printable
from hkd_core.ingest.split_names import split_mentioned, split_named
from hkd_core.ingest.tables import Table

_NAMED_LABELS = re.compile(r"label|annotation|truth", re.IGNORECASE)
_NOT_USED = "Tables that give no image a `label`, `split` or `group` were not used"


def choose_tables(
    files: Mapping[str, Path], folders: Iterable[str], lookup: Lookup, notes: Notes
) -> list[tuple[Table, Layout]]:
    """The tables to read. Others, such as credits, can name images too."""
    has_class_folders = are_class_folders(folders)
    found = []
    for path, file in sorted(files.items()):
        table = Table(path, file)
        stem = table.stem.casefold()
        if "submission" in stem or ("predict" in stem and has_class_folders):
            notes.add("Tables named as a submission or as predictions were not used", path)
        elif layout := _layout(table, lookup, has_class_folders):
            found.append((table, layout))
        else:
            notes.add(_NOT_USED, path)

    any_named = any(layout.named for _, layout in found)
    chosen = []
    for table, layout in found:
        outranked = any_named and not split_mentioned(table.stem)
        if not layout.named and (outranked or (has_class_folders and not is_named_labels(table))):
            layout = replace(layout, label=None)
        if (layout.label, layout.split, layout.group) == (None, None, None):
            columns = f" (columns: {listing(layout.header)})" if any(layout.header) else ""
            notes.add(_NOT_USED, table.path + columns)
            continue
        chosen.append((table, layout))
        if layout.unused:
            notes.add(UNUSED, f"{table.path} ({listing(layout.unused)})")
    return chosen


def is_named_labels(table: Table) -> bool:
    return bool(_NAMED_LABELS.search(table.stem))


def are_class_folders(folders: Iterable[str]) -> bool:
    names = set()
    for folder in folders:
        name = folder.rpartition("/")[2]
        if name and not split_named(name):
            names.add(name)
        if len(names) > 1:
            return True
    return False


def _layout(table: Table, lookup: Lookup, has_class_folders: bool) -> Layout | None:
    def is_image(cell: str) -> bool:
        return bool(lookup.find(cell, table.folders))

    try:
        # `["cat", "dog"]` and `{"0": "cat"}` list the classes, even where `0.jpg` exists.
        texts = table.document_texts()
        if texts is not None and not any(is_image(text) for text in texts if not text.isdigit()):
            return None
        layout = find_layout(table, is_image)
    except InvalidInput:
        if is_named_labels(table) or not has_class_folders:
            raise
        return None
    if layout and layout.label is None and is_named_labels(table) and len(layout.spare) > 1:
        raise table.fault(
            None,
            f"has no column called label among '{printable(listing(layout.header))}'. "
            "Give it a header with `file` and `label`, and one class a row.",
        )
    return layout

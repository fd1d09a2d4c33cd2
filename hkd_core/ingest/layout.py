"""Finds the header of a labels file, and which of its columns are which."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from hkd.errors import InvalidInput
from hkd_core.ingest.columns import (
    FILE,
    GROUP,
    LABEL,
    MAYBE_FILE,
    SPLIT,
    find_column,
    holds_splits,
    is_repeated,
)
from hkd_core.ingest.tables import Reading, Row, Table

_HEAD_ROWS = 200


@dataclass(frozen=True)
class Layout:
    reading: Reading
    skipped: int
    """Rows before the data: titles and the header."""
    header: list[str]
    """Empty cells where the file has no header."""
    file: int
    label: int | None
    split: int | None
    group: int | None
    named: bool
    """The header calls the label column so. Otherwise it is the one column left over."""
    spare: list[int]
    """The columns with values, other than the file's, the split's, the group's and row numbers."""

    @property
    def unused(self) -> list[str]:
        return [self.header[n] or f"column {n + 1}" for n in self.spare if n != self.label]


def find_layout(table: Table, is_image: Callable[[str], bool]) -> Layout | None:
    """None for a table that is not about images."""
    found, faults = [], []
    for reading in table.readings():
        try:
            head = list(islice(reading(), _HEAD_ROWS))
        except InvalidInput as fault:
            faults.append(fault)
            continue
        layout = _by_header(reading, head, is_image) or _by_content(reading, head, is_image)
        if layout and not _lists_classes(layout, head[layout.skipped :]):
            found.append(layout)
    if not found:
        if faults:
            raise faults[0]
        return None
    # A wrong delimiter leaves a row in one piece, and so finds no label.
    best = max(found, key=lambda layout: (layout.named, layout.label is not None))
    for column in (best.file, best.label, best.split, best.group):
        if column is not None and best.header[column] and is_repeated(best.header, column):
            raise table.fault(None, f"has two columns named {best.header[column]}. Keep one.")
    return best


def _lists_classes(layout: Layout, rows: list[Row]) -> bool:
    """`0,cat` and `1,dog` number the classes, even where `0.jpg` and `1.jpg` exist."""
    if layout.label is None or find_column(layout.header, FILE) == layout.file:
        return False
    labels = _values(rows, layout.label)
    has_paths = any("." in name for name in _values(rows, layout.file))
    return len(set(labels)) == len(labels) and not has_paths


def _by_header(reading: Reading, head: list[Row], is_image: Callable[[str], bool]) -> Layout | None:
    for position, (_, header) in enumerate(head):
        label = find_column(header, LABEL)
        if label is None:
            if any(map(is_image, header)):
                return None
            continue
        split, group = find_column(header, SPLIT), find_column(header, GROUP)
        file = _file_column(header, head[position + 1 :], {label, split, group}, is_image)
        # A title may hold the word "labels", and a first row of data the label "class".
        later = head[position + 1 :]
        is_title = find_column(header, FILE + MAYBE_FILE) is None and any(
            find_column(cells, LABEL) is not None and not any(map(is_image, cells))
            for _, cells in later
        )
        if file is not None and not is_title and not is_image(header[file]):
            split, spare = _other_columns(header, later, {file, label, group}, split)
            return Layout(reading, position + 1, header, file, label, split, group, True, spare)
    return None


def _by_content(
    reading: Reading, head: list[Row], is_image: Callable[[str], bool]
) -> Layout | None:
    """For a header in other words, or none: the data starts at the first row to name an image."""
    start = next((n for n, (_, cells) in enumerate(head) if any(map(is_image, cells))), None)
    if start is None:
        return None
    rows = head[start:]
    width = len(rows[0][1])
    above = head[start - 1][1] if start else []
    header = above if len(above) == width else [""] * width
    split, group = find_column(header, SPLIT), find_column(header, GROUP)
    file = _file_column(header, rows, {split, group}, is_image)
    if file is None:
        return None
    split, spare = _other_columns(header, rows, {file, group}, split)
    label = spare[0] if len(spare) == 1 else None
    return Layout(reading, start, header, file, label, split, group, False, spare)


def _other_columns(
    header: list[str], rows: list[Row], taken: set[int | None], split: int | None
) -> tuple[int | None, list[int]]:
    """The split's column, known by its values if not by its name, and the spare columns."""
    spare = [n for n in range(len(header)) if n not in taken and any(_values(rows, n))]
    if split is None:
        split = next((n for n in spare if holds_splits(header[n], _values(rows, n))), None)
    # pandas writes its index first and without a name, and reads that back as `Unnamed: 0`.
    has_index = header[0] in ("", "Unnamed: 0") and all(header[1:])
    return split, [n for n in spare if n != split and not (n == 0 and has_index)]


def _file_column(
    header: list[str], rows: list[Row], taken: set[int | None], is_image: Callable[[str], bool]
) -> int | None:
    images = {
        column: sum(map(is_image, set(_values(rows, column))))
        for column in range(len(header))
        if column not in taken
    }
    # A row number can pass for the name of `7.jpg`, so the header's word counts first.
    for name in FILE:
        named = find_column(header, [name])
        if named is not None and images.get(named):
            return named
    if any(images.values()):
        return max(
            images,
            key=lambda n: (images[n] > 0, any("." in v for v in _values(rows, n)), images[n], n),
        )
    return find_column(header, FILE)


def _values(rows: list[Row], column: int) -> list[str]:
    return [cells[column] for _, cells in rows if column < len(cells)]

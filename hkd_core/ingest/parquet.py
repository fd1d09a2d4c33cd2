"""Images and labels from a Parquet file, as Hugging Face's `datasets` writes one."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hkd.errors import InvalidInput, listing
from hkd_core.ingest.classes import fold, tidy
from hkd_core.ingest.columns import FILE, GROUP, LABEL, SPLIT, UNUSED, find_column, split_cell
from hkd_core.ingest.entries import Tally
from hkd_core.ingest.notes import Notes, printable
from hkd_core.ingest.shards import Sample
from hkd_core.ingest.split_names import innermost_split, split_mentioned

_BATCH_ROWS = 32
_BUFFER_BYTES = 1 << 20


class ParquetImages:
    def __init__(self, path: str, file: Path, notes: Notes) -> None:
        self._path = path
        self._file = file
        self._notes = notes
        self.classes: list[str] | None = None
        """Once read: the names that the file declares, or None if it has no image column."""

    def samples(self, tally: Tally) -> Iterator[Sample]:
        try:
            # Without these settings, pyarrow reads a whole row group at once.
            with pq.ParquetFile(self._file, buffer_size=_BUFFER_BYTES, pre_buffer=False) as parquet:
                groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
                declared = sum(group.total_byte_size for group in groups)
                tally.add(parquet.metadata.num_rows, declared)
                for sample in self._samples(parquet):
                    # A repeated image is declared only once.
                    tally.add(0, max(0, len(sample.data) - declared))
                    declared = max(0, declared - len(sample.data))
                    yield sample
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise self._fault("is not a whole Parquet file. Copy or write it again.") from error

    def _samples(self, parquet: pq.ParquetFile) -> Iterator[Sample]:
        schema = parquet.schema_arrow
        declared = _class_labels(schema)
        image = _choose([field.name for field in schema if _holds_bytes(field.type)], FILE)
        if image is None:
            self._notes.add("Parquet files without a column of images were left out", self._path)
            return
        others = [name for name in schema.names if name != image]
        label = _named(others, LABEL) or _choose(list(declared), ())
        split, group = _named(others, SPLIT), _named(others, GROUP)
        *folders, name = self._path.split("/")
        file_split = split_mentioned(name.rpartition(".")[0]) or innermost_split(folders) or "train"
        if label is None and file_split == "train":
            raise self._fault(
                f"has the columns {printable(listing(schema.names))}, and none is called label. "
                "Rename the column that holds the classes."
            )
        self.classes = declared.get(label or "", [])

        columns = list(filter(None, (image, label, split, group)))
        if unused := [name for name in others if name not in columns and name not in declared]:
            self._notes.add(UNUSED, f"{self._path} ({listing(unused)})")
        batches = parquet.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            cell = row[image] if isinstance(row[image], dict) else {"bytes": row[image]}
            where = f"{self._path} row {number}"
            text = {c: self._text(row[c], declared.get(c), number) for c in columns[1:]}
            yield Sample(
                f"{where} ({cell['path']})" if cell.get("path") else where,
                cell["bytes"] or b"",
                split_cell(split or "", text.get(split or ""), where) or file_split,
                text.get(label or ""),
                fold(text.get(group or "") or "") or None,
            )

    def _text(self, value: Any, names: list[str] | None, row: int) -> str | None:
        if isinstance(value, list | dict):
            raise self._fault(f"has several labels in row {row}. Give each image one class.")
        if isinstance(value, float):
            # pandas makes floats of a column of integers that has gaps.
            value = int(value) if value.is_integer() else None if value != value else value
        # -1 is how `datasets` marks a row without a label.
        if value is None or (value == -1 and names):
            return None
        if not names or not isinstance(value, int):
            return tidy(str(value)) or None
        if not 0 <= value < len(names):
            raise self._fault(
                f"has the label {value} in row {row}, but names only {len(names)} classes. "
                "Correct the row or the names."
            )
        return names[value]

    def _fault(self, cause: str) -> InvalidInput:
        return InvalidInput("bad_parquet", f"dataset: {printable(self._path)} {cause}")


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return any(field.name == "bytes" and _holds_bytes(field.type) for field in kind)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _named(columns: list[str], names: tuple[str, ...]) -> str | None:
    position = find_column(columns, names)
    return None if position is None else columns[position]


def _choose(columns: list[str], names: tuple[str, ...]) -> str | None:
    return columns[0] if len(columns) == 1 else _named(columns, names)


def _class_labels(schema: pa.Schema) -> dict[str, list[str]]:
    """The class names of each ClassLabel column."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {
            column: _distinct([tidy(str(name)) for name in features[column]["names"]])
            for column in schema.names
            if column in features and "names" in features[column]
        }
    except (KeyError, TypeError, ValueError):
        return {}


def _distinct(names: list[str]) -> list[str]:
    """ImageNet has two classes called `crane`."""
    counts = Counter(names)
    return [f"{name} ({n})" if counts[name] > 1 else name for n, name in enumerate(names)]

"""Sorts a source's files by what they hold: images, Parquet rows, labels, or nothing of use."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from hkd.errors import TooLarge
from hkd.images import IMAGE_MAGIC, IMAGE_SUFFIX
from hkd.limits import Limits
from hkd_core.ingest.entries import Entry, Tally, entries
from hkd_core.ingest.notes import Notes, printable
from hkd_core.ingest.shards import Sample
from hkd_core.ingest.split_names import split_mentioned

# Each image file is held in memory whole.
MAX_IMAGE_BYTES = 1 << 30

_TABLE = re.compile(r"\.(csv|tsv|jsonl|ndjson)$|(^|/)labels?\.(txt|json)$", re.IGNORECASE)
_PAPERWORK = re.compile(
    r"\.(txt|md|rst|ya?ml|cff)$|(^|/)(licen[cs]e|readme|copying|notice)[^/]*$", re.IGNORECASE
)
_SPLIT_LISTS = (
    "Text files named like a split were not read (to keep their splits, list the images in a "
    "CSV file with the columns `file` and `split`)"
)


class Scan:
    """Iterating gives the images; what else the source holds is known afterwards."""

    def __init__(self, source: Path, scratch: Path, limits: Limits, notes: Notes) -> None:
        self._source = source
        self._scratch = scratch
        self._limits = limits
        self._notes = notes
        self.tables: dict[str, Path] = {}
        """Local copies of the files that may hold labels, by their path in the source."""
        self.parquet_classes: dict[str, list[str]] = {}
        """The classes that each Parquet file of images declares, if any."""

    def __iter__(self) -> Iterator[Sample]:
        rows = Tally(self._limits)
        for entry in entries(self._source, self._limits, self._notes):
            chunks = entry.chunks()
            head = next(chunks, b"")
            content = chain([head], chunks)
            if IMAGE_MAGIC.match(head):
                yield Sample(entry.path, _whole(entry, content))
            elif head.startswith(b"PAR1"):
                yield from self._parquet(entry.path, content, rows)
            elif _TABLE.search(entry.path):
                self.tables[entry.path] = self._copy(content, f"table-{len(self.tables)}")
            elif IMAGE_SUFFIX.search(entry.path):
                yield Sample(entry.path, head)
            elif _is_split_list(entry.path):
                self._notes.add(_SPLIT_LISTS, entry.path)
            elif not _PAPERWORK.search(entry.path):
                self._notes.add("Files in no supported image format were left out", entry.path)

    def _parquet(self, path: str, content: Iterable[bytes], rows: Tally) -> Iterator[Sample]:
        # Importing pyarrow takes more memory than all the rest of ingestion.
        from hkd_core.ingest.parquet import ParquetImages

        images = ParquetImages(path, self._copy(content, "parquet"), self._notes)
        yield from images.samples(rows)
        if images.classes is not None:
            self.parquet_classes[path] = images.classes

    def _copy(self, content: Iterable[bytes], name: str) -> Path:
        with (self._scratch / name).open("wb") as file:
            file.writelines(content)
        return self._scratch / name


def _is_split_list(path: str) -> bool:
    stem, _, suffix = path.rpartition("/")[2].rpartition(".")
    return suffix.lower() == "txt" and bool(split_mentioned(stem))


def _whole(entry: Entry, content: Iterable[bytes]) -> bytes:
    if entry.size > MAX_IMAGE_BYTES:
        raise TooLarge(
            "too_large",
            f"dataset: {printable(entry.path)} is past the limit of {MAX_IMAGE_BYTES:,} bytes "
            "in an image. Make it smaller, or leave it out.",
        )
    return b"".join(content)

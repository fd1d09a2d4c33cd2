"""Single images of a stored dataset, read by byte range so that no shard is fetched whole."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from hkd.errors import Conflict, NotFound
from hkd.resources import DatasetSummary, Page, Resource, SplitName
from hkd.shards import COLUMNS, INDEX, rows_of, shard_name
from hkd_store import subjects
from hkd_store.storage import Storage
from hkd_store.store import Store
from hkd_store.tables import DatasetRow

SAMPLES = 8
_ROW = struct.Struct("<" + "".join(COLUMNS.values()))
_ROWS_A_READ = 2**16
# An .npy file of version 1 begins with its magic, its version and the length of its header.
_PREAMBLE = struct.Struct("<8xH")


class ClassSamples(Resource):
    name: str
    images: int
    """In the training split."""
    pictures: list[int]
    """Positions in that split, spread evenly over the class."""


@dataclass(frozen=True)
class _Index:
    storage: Storage
    folder: str

    def rows(self, start: int, stop: int) -> Iterator[tuple[int, ...]]:
        key = f"{self.folder}/{INDEX}"
        (header,) = _PREAMBLE.unpack(self.storage.read(key, 0, _PREAMBLE.size))
        for first in range(start, stop, _ROWS_A_READ):
            at = _PREAMBLE.size + header + first * _ROW.size
            size = min(_ROWS_A_READ, stop - first) * _ROW.size
            yield from _ROW.iter_unpack(self.storage.read(key, at, at + size))


def samples(store: Store, project: str, id: str, after: int, limit: int) -> Page[ClassSamples]:
    """`after` is the number of classes to pass over."""
    index, summary = _open(store, project, id)
    chosen, stop = _spread(index, tuple(summary.class_counts)), after + limit
    items = [
        ClassSamples(name=summary.classes[n], images=summary.class_counts[n], pictures=chosen[n])
        for n in range(after, min(stop, len(chosen)))
    ]
    return Page(items=items, next=str(stop) if stop < len(chosen) else None)


def read(store: Store, project: str, id: str, split: SplitName, position: int) -> bytes:
    """The image's file, as it was uploaded."""
    index, summary = _open(store, project, id)
    if position >= summary.splits[split]:
        raise NotFound(
            "picture_not_found",
            f"position: the {split} split has {summary.splits[split]:,} images, counted from 0.",
        )
    row = rows_of(split, summary.splits).start + position
    shard, offset, length, *_ = next(index.rows(row, row + 1))
    return store.storage.read(f"{index.folder}/{shard_name(shard)}", offset, offset + length)


def _open(store: Store, project: str, id: str) -> tuple[_Index, DatasetSummary]:
    with store.database.read() as session:
        row = subjects.find(session, DatasetRow, project, id)
    if row.folder is None:
        raise Conflict(
            "dataset_not_ready", f"id: {id} has no pictures, since its status is {row.status}."
        )
    return _Index(store.storage, row.folder), DatasetSummary.model_validate(row.summary)


# This reads every training row, and a folder never changes.
@lru_cache(maxsize=8)
def _spread(index: _Index, counts: tuple[int, ...]) -> list[list[int]]:
    """A class's first files are often one scene, so each gives every so many of its images."""
    chosen: list[list[int]] = [[] for _ in counts]
    seen = [0] * len(counts)
    for position, row in enumerate(index.rows(0, sum(counts))):
        label = row[-1]
        if seen[label] * SAMPLES >= len(chosen[label]) * counts[label]:
            chosen[label].append(position)
        seen[label] += 1
    return chosen

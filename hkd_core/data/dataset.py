"""An ingested dataset: shards of the images' original bytes, an index and a manifest."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from hkd.errors import HkdError
from hkd.resources import DatasetSummary, SplitName
from hkd.shards import COLUMNS, INDEX, rows_of, shard_name

VERSION = 1
MANIFEST = "manifest.json"
NAMES = "names.jsonl"
UNLABELLED = -1
ROW = np.dtype([(name, f"<{code}") for name, code in COLUMNS.items()])


class StoredFile(BaseModel):
    bytes: int
    sha256: str


class Manifest(BaseModel):
    version: int = VERSION
    summary: DatasetSummary
    files: dict[str, StoredFile]


@dataclass(frozen=True, eq=False)
class Split:
    """It keeps no file open, so it can be pickled, forked and shared between threads."""

    folder: Path
    rows: NDArray[np.void]

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """Positions in the dataset's classes; -1 for an unlabelled image."""
        return self.rows["label"].astype(np.int64)

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        """N×2: height and width as decoded."""
        return np.stack([self.rows["height"], self.rows["width"]], axis=1).astype(np.int64)

    def read(self, position: int) -> bytes:
        """The image's file, for `hkd.images.decode`."""
        shard, offset, length, *_ = self.rows[position].item()
        with (self.folder / shard_name(shard)).open("rb") as file:
            file.seek(offset)
            return file.read(length)


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        stored = json.loads((folder / MANIFEST).read_bytes())
        if stored["version"] != VERSION:
            raise HkdError(
                "dataset_version",
                f"dataset: it is stored in format {stored['version']}, and this hkd reads "
                f"format {VERSION}. Upgrade hkd, or upload the dataset again.",
            )
        manifest = Manifest.model_validate(stored)
        for name, file in manifest.files.items():
            if not (folder / name).is_file() or (folder / name).stat().st_size != file.bytes:
                raise HkdError(
                    "dataset_damaged",
                    f"dataset: its stored file {name} is missing or incomplete. Upload it again.",
                )
        self.summary = manifest.summary

    def split(self, *names: SplitName) -> Split:
        """The named splits as one. A split that the dataset lacks is empty."""
        index = np.load(self.folder / INDEX, mmap_mode="r")
        return Split(self.folder, np.concatenate([index[self._span(name)] for name in names]))

    def names(self, split: SplitName) -> list[str]:
        """Each image's path in the upload, in the split's order."""
        lines = (self.folder / NAMES).read_bytes().splitlines()
        return [json.loads(line) for line in lines[self._span(split)]]

    def _span(self, name: SplitName) -> slice:
        return rows_of(name, self.summary.splits)

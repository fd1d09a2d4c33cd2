"""Writes the index, the names and, last of all, the manifest."""

import hashlib
import json
from pathlib import Path

import numpy as np

from hkd.resources import DatasetSummary, SplitName
from hkd.shards import INDEX, SPLITS
from hkd_core.data.dataset import MANIFEST, NAMES, ROW, UNLABELLED, Manifest, StoredFile
from hkd_core.ingest.ledger import Ledger


def write_manifest(
    ledger: Ledger, out: Path, classes: list[str], made: list[SplitName], warnings: list[str]
) -> DatasetSummary:
    counts = dict(ledger.execute("SELECT split, count(*) FROM images GROUP BY split"))
    splits = {split: counts.get(split, 0) for split in SPLITS}
    query = "SELECT label, count(*) FROM images WHERE split = 'train' GROUP BY label"
    trained = dict(ledger.execute(query))
    summary = DatasetSummary(
        digest=_write_index(ledger, out, classes, splits),
        classes=classes,
        splits=splits,
        class_counts=[trained.get(name, 0) for name in classes],
        made_splits=made,
        median_size=(int(_median(ledger, "height")), int(_median(ledger, "width"))),
        median_elongation=_median(ledger, "1.0 * max(height, width) / min(height, width)"),
        warnings=warnings,
    )
    files = [out / INDEX, out / NAMES, *sorted(out.glob("shard-*.bin"))]
    manifest = Manifest(summary=summary, files={file.name: _stored(file) for file in files})
    (out / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
    return summary


def _write_index(
    ledger: Ledger, out: Path, classes: list[str], splits: dict[SplitName, int]
) -> str:
    """Returns the dataset's digest."""
    numbers = {name: number for number, name in enumerate(classes)}
    digest = hashlib.sha256(json.dumps([classes, splits]).encode())
    header = {"descr": ROW.descr, "fortran_order": False, "shape": (sum(splits.values()),)}
    with (out / INDEX).open("wb") as index, (out / NAMES).open("w", encoding="ascii") as names:
        np.lib.format.write_array_header_1_0(index, header)
        for split in SPLITS:
            cursor = ledger.execute(
                "SELECT path, sha256, label, shard, offset, length, height, width FROM images "
                "WHERE split = ? ORDER BY path, sha256",
                (split,),
            )
            while batch := cursor.fetchmany(1024):
                rows = []
                for path, sha256, label, *place in batch:
                    number = UNLABELLED if label is None else numbers[label]
                    rows.append((*place, number))
                    names.write(json.dumps(path) + "\n")
                    digest.update(sha256 + number.to_bytes(4, "little", signed=True))
                index.write(np.array(rows, ROW).tobytes())
    return digest.hexdigest()


def _median(ledger: Ledger, expression: str) -> float:
    (left,) = ledger.execute("SELECT count(split) / 2 FROM images").fetchone()
    query = f"SELECT {expression}, count(split) FROM images GROUP BY 1 ORDER BY 1"
    return next(
        float(value) for value, count in ledger.execute(query) if (left := left - count) < 0
    )


def _stored(path: Path) -> StoredFile:
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    return StoredFile(bytes=path.stat().st_size, sha256=sha256)

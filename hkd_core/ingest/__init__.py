"""Turns data as users have it into an immutable dataset. Nothing here imports torch."""

from collections.abc import Callable
from contextlib import closing
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from hkd.errors import InvalidInput
from hkd.limits import DEFAULT_LIMITS, Limits
from hkd.resources import DatasetSummary, SplitName
from hkd_core.ingest.classes import note_unscored, settle_classes
from hkd_core.ingest.copies import note_copies
from hkd_core.ingest.folders import label_by_folder, place_unlabelled
from hkd_core.ingest.holdout import make_val
from hkd_core.ingest.labels import label_by_tables
from hkd_core.ingest.ledger import Ledger, any_image, note_images, open_ledger
from hkd_core.ingest.manifest import write_manifest
from hkd_core.ingest.notes import Notes
from hkd_core.ingest.scan import Scan
from hkd_core.ingest.shards import write_shards

__all__ = ["ingest"]


def ingest(
    source: Path,
    out: Path,
    limits: Limits = DEFAULT_LIMITS,
    progress: Callable[[int], None] = lambda images_read: None,
) -> DatasetSummary:
    """Read a folder, an archive or a Parquet file, and write the dataset's files into `out`."""
    if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
        raise InvalidInput(
            "output_inside_dataset",
            "dataset: its folder holds the folder that it would be stored in. Move one of them.",
        )
    out.mkdir(parents=True, exist_ok=True)
    notes = Notes()
    with TemporaryDirectory(dir=out) as scratch, closing(open_ledger(Path(scratch))) as ledger:
        scan = Scan(source, Path(scratch), limits, notes)
        write_shards(scan, out, ledger, limits, notes, progress)
        try:
            classes = _label(ledger, scan, notes)
            made: list[SplitName] = [] if any_image(ledger, "split = 'val'") else ["val"]
            if made:
                make_val(ledger, notes)
        except InvalidInput as error:
            # What was left out is often the cause, and a failed dataset has no warnings.
            message = " ".join([error.message, *(f"{line}." for line in notes.warnings(shown=3))])
            raise InvalidInput(error.code, message) from None
        note_unscored(ledger, notes)
        note_copies(ledger, notes)
        return write_manifest(ledger, out, classes, made, notes.warnings())


def _label(ledger: Ledger, scan: Scan, notes: Notes) -> list[str]:
    """Give each image its split and label, and return the classes."""
    if not any_image(ledger):
        raise InvalidInput(
            "no_images",
            "dataset: it holds no readable image. Send class folders of JPEG, PNG or other "
            "ordinary images, with no archive inside the archive.",
        )
    if scan.parquet_classes:
        # A lone file is training data, whatever it is called.
        ledger.execute(
            "UPDATE images SET split = 'train' WHERE split NOT NULL "
            "AND (SELECT count(DISTINCT split) FROM images) = 1"
        )
        place_unlabelled(ledger, notes)
        note_images(ledger, "split IS NULL", notes, "Images beside the Parquet files were left out")
        lists = (classes for _, classes in sorted(scan.parquet_classes.items()))
        return settle_classes(ledger, list(dict.fromkeys(chain(*lists))), notes, typed=True)
    if scan.tables:
        return settle_classes(ledger, [], notes, typed=label_by_tables(ledger, scan.tables, notes))
    label_by_folder(ledger, notes)
    return settle_classes(ledger, [], notes, typed=False)

"""What people call the columns of a labels file or of a Parquet file."""

import re
from collections.abc import Sequence

from hkd.errors import InvalidInput
from hkd.resources import SplitName
from hkd_core.ingest.notes import printable
from hkd_core.ingest.split_names import split_named

# Each in order of preference, and without letter case, spaces or punctuation.
FILE = (
    *("filepath", "imagepath", "imgpath", "path", "filename", "file", "fname"),
    *("imagefile", "imagefilename", "imagename", "image", "img", "imageid", "photo"),
)
# These name images only where their values do: a list of classes has them too.
MAYBE_FILE = ("name", "id")
LABEL = (
    *("labelname", "classname", "label", "labels", "class", "classlabel", "finelabel"),
    *("category", "target", "classid", "labelid", "categoryid"),
)
SPLIT = ("split", "subset", "partition", "set")
GROUP = ("group", "groupid", "groupname", "patient", "patientid")


def find_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    keys = [_key(cell) for cell in header]
    return next((keys.index(name) for name in names if name in keys), None)


def is_repeated(header: Sequence[str], column: int) -> bool:
    return [_key(cell) for cell in header].count(_key(header[column])) > 1


def split_cell(value: str | None, where: str) -> SplitName | None:
    """The split that a cell names; None for an empty cell."""
    if value and not split_named(value):
        raise InvalidInput(
            "bad_labels",
            f"dataset: {printable(where)} has the split '{printable(value)}'. "
            "Write train, val, test or unlabelled, or remove the column.",
        )
    return split_named(value or "")


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())

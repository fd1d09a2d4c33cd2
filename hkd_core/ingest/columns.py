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
GROUP = (
    *("group", "groupid", "groupname"),
    *("patient", "patientid", "patientno", "patientnumber", "subjectid"),
)
UNUSED = (
    "Columns were not used (name one `split` if it tells train, val and test apart, "
    "or `group` if images that share its value must stay in one split)"
)
# fastai's way to give the split.
_FLAGS: dict[str, SplitName] = {"isvalid": "val", "isval": "val", "istest": "test"}
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def find_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    keys = [_key(cell) for cell in header]
    return next((keys.index(name) for name in names if name in keys), None)


def is_repeated(header: Sequence[str], column: int) -> bool:
    return [_key(cell) for cell in header].count(_key(header[column])) > 1


def holds_splits(heading: str, values: Sequence[str]) -> bool:
    return any(values) and all(split_named(_unflag(heading, value)) for value in values if value)


def split_cell(heading: str, value: str | None, where: str) -> SplitName | None:
    """The split that a cell names; None for an empty cell."""
    value = value and _unflag(heading, value)
    if value and not split_named(value):
        raise InvalidInput(
            "bad_labels",
            f"dataset: {printable(where)} has the split '{printable(value)}'. "
            "Write train, val, test or unlabelled, or remove the column.",
        )
    return split_named(value or "")


def _unflag(heading: str, value: str) -> str:
    """`True` under `is_valid` is `val`."""
    if value.casefold() in _TRUTHS and (split := _FLAGS.get(_key(heading))):
        return split if _TRUTHS[value.casefold()] else "train"
    return value


def _key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())

"""Where a stored dataset keeps each image. The engine writes this layout, and the API reads it."""

from collections.abc import Mapping
from typing import get_args

from hkd.resources import SplitName

INDEX = "index.npy"
SPLITS: tuple[SplitName, ...] = get_args(SplitName)

# The index has one row an image, with the splits one after another in the order of SPLITS.
# `struct` and NumPy both know these codes. Rows are little-endian and have no padding.
COLUMNS = {"shard": "I", "offset": "Q", "length": "I", "height": "I", "width": "I", "label": "i"}


def shard_name(number: int) -> str:
    return f"shard-{number:05d}.bin"


def rows_of(split: SplitName, splits: Mapping[SplitName, int]) -> slice:
    start = sum(splits[earlier] for earlier in SPLITS[: SPLITS.index(split)])
    return slice(start, start + splits[split])

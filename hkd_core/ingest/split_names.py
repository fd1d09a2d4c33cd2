"""The usual spellings of the splits, in the names of folders and files and in a split column."""

import re
from collections.abc import Iterable
from functools import lru_cache

from hkd.resources import SplitName

_SPELLINGS: dict[SplitName, str] = {
    "train": "train|training|trn",
    "val": "val|valid|validation|validate|validating|dev|eval|evaluation",
    "test": "test|testing|tests|tst|holdout|heldout",
    "unlabelled": "unlabell?ed|nonlabell?ed|unannotated|unsupervised|unsup",
}
# Words that often stand beside a split's name. Any other makes it a class: `test_tube`.
_FILLER = "(?:data|dataset|set|split|images?|imgs?|photos|files|labels?|seg|[0-9])*"
_PATTERNS = {
    split: re.compile(f"{_FILLER}(?:{words}){_FILLER}") for split, words in _SPELLINGS.items()
}


@lru_cache(maxsize=4096)
def split_named(name: str) -> SplitName | None:
    """The split that `Validation`, `train_set` or `test2017` stands for."""
    letters = re.sub(r"[\W_]", "", name.casefold())
    return next((split for split, pattern in _PATTERNS.items() if pattern.fullmatch(letters)), None)


def split_mentioned(name: str) -> SplitName | None:
    """The one split among the words of a name such as `pets-train-00000-of-00002.parquet`."""
    splits = {split_named(word) for word in re.split(r"[\W_]+", name)} - {None}
    return split_named(name) or (splits.pop() if len(splits) == 1 else None)


def innermost_split(folders: Iterable[str]) -> SplitName | None:
    return next(filter(None, map(split_named, reversed(list(folders)))), None)

"""Matching classes by name: a model's to a dataset's, and one split's to another's."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from hkd.errors import InvalidInput, listing


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """Equal for all spellings of one class: `Golden Retriever` and `golden_retriever`.

    A hyphen counts only as a sign (`-1`, `B-`). `1.0` is how pandas writes 1 in a column with gaps.
    """
    words = re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()
    return re.sub(r"^(-?\d+)\.0+$", r"\1", re.sub(r"(?<=\S)(-| - )(?=\S)", " ", words))


def _find(known: Sequence[str], wanted: Sequence[str]) -> list[int | None]:
    exact = {name: row for row, name in enumerate(known)}
    spoken_for = set(wanted)
    loose = {name_key(name): row for name, row in exact.items() if name not in spoken_for}
    return [exact[name] if name in exact else loose.pop(name_key(name), None) for name in wanted]


def head_rows(known: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """The output of each wanted class, or None unless the model knows them all."""
    rows = [row for row in _find(known, wanted) if row is not None]
    return rows if len(rows) == len(wanted) else None


def share_a_class(known: Sequence[str], wanted: Sequence[str]) -> bool:
    return any(row is not None for row in _find(known, wanted))


def mismatch(known: Sequence[str], wanted: Sequence[str]) -> InvalidInput:
    rows = _find(known, wanted)
    missing = [name for name, row in zip(wanted, rows, strict=True) if row is None]
    spare = [known[row] for row in sorted(set(range(len(known))) - set(rows))]
    others = f" It has these, which the dataset lacks: {listing(spare, 20)}." if spare else ""
    return InvalidInput(
        "class_mismatch",
        f"teacher: it lacks these classes of the dataset: {listing(missing, 20)}.{others} "
        "Correct the names, or set teacher.adapt to finetune to fit it to the dataset's classes.",
    )

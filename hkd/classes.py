"""Matching a model's classes to a dataset's, by name."""

import re
import unicodedata
from collections.abc import Sequence

from hkd.errors import InvalidInput, listing


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def _find(known: Sequence[str], wanted: Sequence[str]) -> list[int | None]:
    exact = {name: row for row, name in enumerate(known)}
    spoken_for = set(wanted)
    loose = {_key(name): row for name, row in exact.items() if name not in spoken_for}
    return [exact[name] if name in exact else loose.pop(_key(name), None) for name in wanted]


def head_rows(known: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """The output of each wanted class, or None unless the model knows them all.

    Letter case, and the choice of space, hyphen or underscore, do not count.
    """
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

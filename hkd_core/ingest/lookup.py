"""Finds the image that a row of a labels file means."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hkd.classes import name_key
from hkd.images import IMAGE_SUFFIX
from hkd.resources import SplitName
from hkd_core.ingest.classes import fold, tidy
from hkd_core.ingest.ledger import Ledger, shared_depth
from hkd_core.ingest.split_names import innermost_split

_CANDIDATES = 16
_DEEPEST = 64


class Match(NamedTuple):
    image: int | None
    """None for a broken file, whose row must not pass to another file of its name."""
    path: str


class Lookup:
    """Paths are indexed backwards, so that the end of a path is the start of a key."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        ledger.create_function("key_of", 1, lambda path: _key(path.split("/")))
        ledger.executescript("""
            CREATE TABLE keys AS SELECT key_of(path) AS key, id, path FROM images;
            INSERT INTO keys SELECT key_of(path), NULL, path FROM broken;
            CREATE INDEX keys_key ON keys (key);
        """)
        self._wrapper = shared_depth(ledger)

    def folder_split(self, path: str, label: str | None = None) -> SplitName | None:
        """The split whose folder holds a file. Neither a wrapper nor its class's folder is one."""
        folders = path.split("/")[self._wrapper : -1]
        return innermost_split(name for name in folders if name_key(name) != name_key(label or ""))

    def find(
        self, name: str, beside: Sequence[str], split: str | None = None, label: str | None = None
    ) -> list[Match]:
        """The images that `name` can mean in a labels file in the folder `beside`.

        Where there are several, a folder named after the row's split or label decides.
        """
        parts = [part for part in re.split(r"[/\\]", tidy(name)) if part not in ("", ".", "..")]
        if not 0 < len(parts) <= _DEEPEST:
            return []
        matches = next(filter(None, self._readings(name, parts, beside, label)), [])
        # A full list may have been cut short, and then one that fits proves nothing.
        if 1 < len(matches) < _CANDIDATES:
            spelt = "/".join(["", *parts])
            tests: list[Callable[[str], bool]] = [
                lambda path: self.folder_split(path, label) == (split or "train"),
                lambda path: f"/{tidy(path)}".endswith(spelt),
                lambda path: f"/{IMAGE_SUFFIX.sub('', tidy(path))}".endswith(spelt),
                lambda path: name_key(label or "") in map(name_key, path.split("/")[:-1]),
            ]
            for fits in tests:
                matches = [match for match in matches if fits(match.path)] or matches
        return matches

    def _readings(
        self, name: str, parts: list[str], beside: Sequence[str], label: str | None
    ) -> Iterator[list[Match]]:
        """From the surest reading of a name to the loosest."""
        yield self._matches([*beside, *parts], whole=True)
        ending = self._matches(parts)
        if len(ending) == _CANDIDATES and label:
            yield self._matches([label, *parts])
        yield ending
        # A path on the user's machine, which begins with folders that were not packed.
        for start in range(1, len(parts)):
            yield self._matches([*beside, *parts[start:]], whole=True)
        for start in range(1, len(parts) - 1):
            if re.match(r"[/\\~]|\w+:", name):
                yield self._matches(parts[start:])

    def _matches(self, parts: list[str], whole: bool = False) -> list[Match]:
        key = _key(parts)
        last = key if whole else key + chr(sys.maxunicode)
        query = "SELECT id, path FROM keys WHERE key BETWEEN ? AND ? LIMIT ?"
        return [Match(*row) for row in self._ledger.execute(query, (key, last, _CANDIDATES))]


def _key(parts: list[str]) -> str:
    *folders, name = map(fold, parts)
    return "/".join([IMAGE_SUFFIX.sub("", name), *reversed(folders), ""])

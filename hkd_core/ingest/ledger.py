"""What is known of each image while a dataset is read: on disk, so that memory does not grow."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from posixpath import commonpath, dirname

from hkd_core.ingest.notes import Notes

Ledger = sqlite3.Connection

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE images (
    id INTEGER PRIMARY KEY,
    path TEXT NOT NULL,
    folder TEXT NOT NULL,
    split TEXT,             -- NULL for an image that is left out
    label TEXT,
    grouping TEXT,          -- the user's group: one patient, one part
    shard INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    length INTEGER NOT NULL,
    height INTEGER NOT NULL,
    width INTEGER NOT NULL,
    picture BLOB NOT NULL,  -- a hash of the decoded pixels, which copies share
    sha256 BLOB NOT NULL    -- of the file
);
CREATE TABLE broken (path TEXT NOT NULL);
"""


def open_ledger(scratch: Path) -> Ledger:
    ledger = sqlite3.connect(scratch / "ledger.sqlite")
    ledger.executescript(_SCHEMA)
    return ledger


def any_image(ledger: Ledger, condition: str = "true") -> bool:
    return ledger.execute(f"SELECT 1 FROM images WHERE {condition} LIMIT 1").fetchone() is not None


def folders_of(ledger: Ledger, condition: str = "true") -> Iterator[str]:
    return (
        name for (name,) in ledger.execute(f"SELECT DISTINCT folder FROM images WHERE {condition}")
    )


def shared_depth(ledger: Ledger) -> int:
    """How many folders lie around every image."""
    ends = ledger.execute("SELECT min(path), max(path) FROM images").fetchone()
    return len(Path(commonpath([dirname(path) for path in ends])).parts)


def note_images(ledger: Ledger, condition: str, notes: Notes, topic: str) -> None:
    for (path,) in ledger.execute(f"SELECT path FROM images WHERE {condition}"):
        notes.add(topic, path)


def leave_out(ledger: Ledger, condition: str, notes: Notes, topic: str) -> None:
    note_images(ledger, condition, notes, topic)
    ledger.execute(f"UPDATE images SET split = NULL WHERE {condition}")

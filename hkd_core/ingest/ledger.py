"""What is known of each image while a dataset is read: on disk, so that memory does not grow."""

import sqlite3
from pathlib import Path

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
"""


def open_ledger(scratch: Path) -> Ledger:
    ledger = sqlite3.connect(scratch / "ledger.sqlite")
    ledger.executescript(_SCHEMA)
    return ledger

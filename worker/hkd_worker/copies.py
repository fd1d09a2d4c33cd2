"""Local copies of a bucket's folders, for all workers on one home. Stored folders never change.

A copy lies under its prefix, which begins with its project. Whoever reads it holds a shared lock
on it, which the system releases if they die. Copies are made and removed under the root's lock.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hkd.limits import GB
from hkd_store import folders
from hkd_store.setup import locked
from hkd_store.storage import sync
from hkd_store.store import Store

# In a copy. SIZE is written before the download, and is locked by whoever downloads.
SIZE, PARTIAL, WHOLE = "size", "partial", "whole"
# Unused copies also go to leave this much of the disk to jobs' own files.
HEADROOM = 10 * GB


@contextmanager
def held(store: Store, prefix: str, scratch: Path, heed: Callable[[], None]) -> Iterator[Path]:
    """The folder's files, for the block to read. `heed` may end a wait or a download by raising."""
    storage, root = store.storage, store.settings.copies
    if storage.local_root is not None:
        yield storage.fetch(prefix, scratch)
        return
    copy = root / prefix
    root.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.callback(_trim, store)
        with locked(root):
            copy.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_lock(copy, fcntl.LOCK_SH))
            (copy / SIZE).touch()
        stack.callback(_mark_used, copy)
        if _complete(store, prefix, heed):
            yield copy / WHOLE
        else:
            yield storage.fetch(prefix, scratch, heed)


def remove_deleted(store: Store) -> None:
    root = store.settings.copies
    if prefixes := {copy.relative_to(root).as_posix() for copy in root.glob("*/*/")}:
        deleted = prefixes - folders.kept_among(store, prefixes)
        _trim(store, deleted={root / prefix for prefix in deleted})


def _complete(store: Store, prefix: str, heed: Callable[[], None]) -> bool:
    """Download the copy, or wait for the worker that does. False if that one has stalled."""
    copy = store.settings.copies / prefix
    arrived, changed = 0, time.monotonic()
    while not (copy / WHOLE).exists():
        with _lock(copy / SIZE, fcntl.LOCK_EX) as ours:
            if ours:
                _download(store, prefix, heed)
                break
        heed()
        if arrived != (arrived := _arrived(copy / PARTIAL / prefix)):
            changed = time.monotonic()
        if time.monotonic() - changed > 4 * store.settings.lease_seconds:
            return False
        time.sleep(0.1)
    return True


def _download(store: Store, prefix: str, heed: Callable[[], None]) -> None:
    copy = store.settings.copies / prefix
    # Another may have finished just before it let go of the lock.
    if (copy / WHOLE).exists():
        return
    size = store.storage.size(prefix)
    (copy / SIZE).write_text(str(size))
    _trim(store, incoming=size)
    files = store.storage.fetch(prefix, copy / PARTIAL, heed)
    # Or a power cut could leave files of the right size and the wrong content.
    sync(files)
    files.rename(copy / WHOLE)


def _trim(store: Store, incoming: int = 0, deleted: Collection[Path] = ()) -> None:
    """Of the copies that nobody holds, remove the useless, and then the least recently used."""
    root = store.settings.copies

    def is_useful(copy: Path) -> bool:
        return copy not in deleted and (copy / WHOLE).exists()

    with locked(root):
        sizes = {copy: _size(copy) for copy in root.glob("*/*/")}
        excess = sum(sizes.values()) - store.settings.copies_bytes
        if incoming:
            excess = max(excess, incoming + HEADROOM - shutil.disk_usage(root).free)
        for copy in sorted(sizes, key=lambda copy: (is_useful(copy), copy.stat().st_mtime_ns)):
            with _lock(copy, fcntl.LOCK_EX) as unused:
                if unused and (excess > 0 or not is_useful(copy)):
                    # First, so that a removal that is cut short leaves nothing that looks whole.
                    with suppress(FileNotFoundError):
                        (copy / WHOLE).rename(copy / "removed")
                    shutil.rmtree(copy)
                    excess -= sizes[copy]


@contextmanager
def _lock(path: Path, kind: int) -> Iterator[bool]:
    """Whether it was had. It never waits."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        had = False
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            had = True
        yield had
    finally:
        os.close(descriptor)


def _mark_used(copy: Path) -> None:
    # The system's own stamps are too coarse to tell two quick uses apart.
    os.utime(copy, ns=(time.time_ns(),) * 2)


def _size(copy: Path) -> int:
    try:
        return int((copy / SIZE).read_text())
    except FileNotFoundError, ValueError:
        return 0


def _arrived(folder: Path) -> int:
    try:
        return sum(file.stat().st_size for file in folder.iterdir())
    except FileNotFoundError:
        return 0

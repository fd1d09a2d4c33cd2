"""Workers' scratch folders. Each is locked while its worker lives, so a dead one's is known."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hkd_store.setup import locked


@contextmanager
def own(root: Path, worker: str) -> Iterator[Path]:
    root.mkdir(exist_ok=True)
    folder = root / worker
    with ExitStack() as stack:
        with locked(root):
            folder.mkdir()
            stack.enter_context(locked(folder))
        try:
            yield folder
        finally:
            with locked(root):
                shutil.rmtree(folder)


def abandoned(root: Path) -> list[Path]:
    with locked(root):
        return [folder for folder in root.iterdir() if folder.is_dir() and not _is_locked(folder)]


def _is_locked(folder: Path) -> bool:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False

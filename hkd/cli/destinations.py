"""Learns now, and not after hours of work, that its files would have nowhere to go."""

import os
from pathlib import Path
from tempfile import TemporaryFile

from hkd.errors import InvalidInput


def check_folder(folder: Path | None, option: str = "--out") -> None:
    """Makes nothing, so a command that stops early leaves nothing behind."""
    if folder is None:
        return
    folder = folder.expanduser().absolute()
    nearest = next(it for it in (folder, *folder.parents) if it.exists())
    try:
        TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InvalidInput(
            "invalid_option", f"{option}: cannot write in {nearest} ({error.strerror})."
        ) from None


def check_file(file: Path, option: str) -> None:
    if not file.exists():
        check_folder(file.parent, option)
    elif file.is_dir() or not os.access(file, os.W_OK):
        raise InvalidInput("invalid_option", f"{option}: {file} is a folder, or is read-only.")

"""What the processes of a launch have in common: a private folder, and a tie to their parent."""

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

PR_SET_PDEATHSIG = 1
EXIT_CODES = "exit-codes.json"


class Call(NamedTuple):
    """A method of the host. The rank waits for its answer."""

    method: str
    arguments: tuple[Any, ...]


class Returned(NamedTuple):
    value: Any


@contextmanager
def address(folder: Path) -> Iterator[str]:
    """Of the launcher's socket. Its full path could be longer than the 107 bytes allowed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/socket"
    finally:
        os.close(descriptor)


def die_with_parent() -> None:
    """torchrun gives each rank a session of its own, which killing a process group would miss."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))

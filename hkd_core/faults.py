"""Recognises a machine's faults under the types that libraries give them. It needs no torch."""

import errno
import os
import re
import signal
from collections.abc import Iterator

from hkd.errors import HkdError

# torch's allocators for GPU and CPU, CUDA's libraries, onnxruntime's arena, and C++ itself.
_NO_MEMORY = re.compile(
    r"out of memory|can't allocate memory|_ALLOC(ATION)?_FAILED|Failed to allocate memory|bad_alloc"
)
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# safetensors has only the text, and NumPy only the counts of a short write.
_NO_SPACE_TEXT = re.compile("|".join([*map(os.strerror, _NO_SPACE), r"requested and \d+ written"]))


class Died(Exception):
    """One of a job's processes ended without a word. The message is a sentence for the user."""


def is_out_of_memory(error: BaseException) -> bool:
    return any(isinstance(e, MemoryError) or _NO_MEMORY.search(str(e)) for e in _causes(error))


def is_disk_full(error: BaseException) -> bool:
    return any(
        (isinstance(e, OSError) and e.errno in _NO_SPACE) or _NO_SPACE_TEXT.search(str(e))
        for e in _causes(error)
    )


def how_it_ended(code: int) -> str:
    """For a sentence about a process with this exit code."""
    if code == -signal.SIGKILL:
        return "was killed"
    if code < 0:
        return f"was ended by a signal: {signal.strsignal(-code)}"
    return f"exited with code {code}; the worker's log has the details"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """hkd's own errors are passed over: they quote the user's names, which could be anything."""
    while error:
        if not isinstance(error, HkdError):
            yield error
        error = error.__cause__ or error.__context__

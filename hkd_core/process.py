"""How a training process uses memory."""

import ctypes
import sys

# These only take effect when the process starts with them.
ENVIRONMENT = {
    # glibc hands large blocks back to the kernel on every free, and each step then pays to
    # fault them in again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
    # Slivers in its caches of small blocks keep freed tensors from merging, so the heap would grow
    # from step to step. Huge pages make what growth there is cheap.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0:glibc.malloc.hugetlb=1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}


def release_heap() -> None:
    """Hands back the freed memory that `ENVIRONMENT` has glibc keep."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)

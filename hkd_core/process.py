"""Settings that only take effect when a training process starts with them."""

ENVIRONMENT = {
    # glibc hands large blocks back to the kernel on every free, and each step then pays to
    # fault them in again.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
}

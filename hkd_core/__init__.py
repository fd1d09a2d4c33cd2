"""The distillation engine. It knows nothing of HTTP, SQL or queues."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hkd_core.local import distill

__all__ = ["distill"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that ingestion starts without importing torch.
    if name != "distill":
        raise AttributeError(f"module 'hkd_core' has no attribute {name!r}")
    from hkd_core.local import distill

    return distill

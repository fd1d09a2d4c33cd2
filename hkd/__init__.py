"""Knowledge distillation as a service: the client, the job spec and the errors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hkd.client import Client
    from hkd.errors import HkdError
    from hkd.spec import JobSpec

__all__ = ["Client", "HkdError", "JobSpec"]

# Loaded on first use, so that the engine can import the spec without an HTTP library.
_MODULES = {"Client": "hkd.client", "HkdError": "hkd.errors", "JobSpec": "hkd.spec"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hkd' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)

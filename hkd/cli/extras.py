"""Tells the user which extra a command needs, before an import of it can fail."""

import sys
from importlib.util import find_spec

from hkd.errors import HkdError

_STORE = ("alembic", "botocore", "celery", "obstore", "sqlalchemy", "structlog")
_PREDICT = ("numpy", "onnxruntime", "PIL")
_API = (
    "cachetools",
    "fastapi",
    "fastapi_offline",
    "prometheus_client",
    "standardwebhooks",
    "uvicorn",
)
_MODULES = {
    "predict": _PREDICT,
    "tensorboard": ("tensorboardX",),
    "store": _STORE,
    "api": (*_STORE, *_PREDICT, *_API),
    "worker": (*_STORE, "onnxruntime", "onnxscript", "ptwt", "pyarrow", "timm", "torch"),
}


def require(*extras: str, otherwise: str = "") -> None:
    """Raise unless `extras` are installed. `otherwise` is another way out: "set HKD_URL"."""
    missing = [extra for extra in extras if not all(map(find_spec, _MODULES[extra]))]
    if missing:
        extra = "all" if len(missing) > 1 else missing[0]
        # ONNX Runtime has no build for a later Python, where pip would find no version of it.
        needs_runtime = any("onnxruntime" in _MODULES[name] for name in missing)
        where = ", with Python 3.14" if needs_runtime and sys.version_info >= (3, 15) else ""
        raise HkdError(
            "missing_extra",
            f"This command needs the `{extra}` extra. In a clone of hkd{where}, run: "
            f'pip install ".[{extra}]"' + (f" (or {otherwise})" if otherwise else ""),
        )

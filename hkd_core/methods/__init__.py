"""Distillation methods. Each has a file here, an entry below and a spec in `hkd.method_specs`."""

from collections.abc import Callable
from typing import Any

from hkd.errors import InvalidInput
from hkd.method_specs import MethodSpec
from hkd_core.methods.base import Method, Pair
from hkd_core.methods.kd import Kd
from hkd_core.methods.pat import Pat
from hkd_core.methods.sfkd import Sfkd
from hkd_core.models.stages import NoStages

METHODS: dict[str, Callable[[Any, Pair], Method]] = {"pat": Pat, "sfkd": Sfkd, "kd": Kd}


def create_method(spec: MethodSpec, pair: Pair) -> Method:
    try:
        return METHODS[spec.name](spec, pair)
    except NoStages as error:
        raise InvalidInput(
            "unsupported_pair",
            f"method: {spec.name} cannot work with {error}. "
            "Use method kd, which needs only logits.",
        ) from error

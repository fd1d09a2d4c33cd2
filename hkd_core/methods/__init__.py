"""Distillation methods. Each has a file here, an entry below and a spec in `hkd.method_specs`."""

from collections.abc import Callable
from typing import Any

from hkd.errors import InvalidInput
from hkd.method_specs import MethodSpec
from hkd_core.methods.base import Method, Pair
from hkd_core.methods.dist import Dist
from hkd_core.methods.dkd import Dkd
from hkd_core.methods.fbt import Fbt
from hkd_core.methods.fcfd import Fcfd
from hkd_core.methods.fitnet import Fitnet
from hkd_core.methods.kd import Kd
from hkd_core.methods.ofa import Ofa
from hkd_core.methods.pat import Pat
from hkd_core.methods.reviewkd import ReviewKd
from hkd_core.methods.rsd import Rsd
from hkd_core.methods.sfkd import Sfkd
from hkd_core.models.inlets import NoInlet
from hkd_core.models.stages import NoStages

METHODS: dict[str, Callable[[Any, Pair], Method]] = {
    "pat": Pat,
    "sfkd": Sfkd,
    "kd": Kd,
    "fitnet": Fitnet,
    "ofa": Ofa,
    "dkd": Dkd,
    "dist": Dist,
    "reviewkd": ReviewKd,
    "rsd": Rsd,
    "fbt": Fbt,
    "fcfd": Fcfd,
}


def create_method(spec: MethodSpec, pair: Pair) -> Method:
    try:
        return METHODS[spec.name](spec, pair)
    except NoStages as error:
        way_out = "kd, which needs only logits"
        if isinstance(error, NoInlet):
            way_out = "sfkd, which only reads feature maps"
        raise InvalidInput(
            "unsupported_pair",
            f"method: {spec.name} cannot work with {error}. Use method {way_out}.",
        ) from error

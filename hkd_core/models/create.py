"""Builds timm's models: with random weights, with published ones, or from a weights file."""

import sys
from pathlib import Path
from typing import Any

import timm
from timm.models import PretrainedCfg
from torch import nn

import hkd_core.models.extra  # noqa: F401
from hkd.errors import InvalidInput, suggestion
from hkd.resources import WeightsInfo
from hkd.spec import height_width
from hkd_core.weights.file import load_weights


def published_config(name: str) -> PretrainedCfg:
    """What timm's registry holds for `architecture` or `architecture.tag`."""
    try:
        config: PretrainedCfg = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        raise InvalidInput(
            "unknown_model", f"timm has no model {name}.{suggestion(name, timm.list_models())}"
        ) from None
    return config


def create(
    name: str,
    *,
    classes: int | None,
    image_size: tuple[int, int] | None,
    pretrained: bool = False,
    **kwargs: Any,
) -> nn.Module:
    """`classes=None` keeps the published head, and `image_size=None` the published size."""
    config = published_config(name)
    if image_size and config.fixed_input_size:
        kwargs["img_size"] = image_size
    try:
        return timm.create_model(name, pretrained=pretrained, num_classes=classes, **kwargs)
    except OSError as error:
        raise InvalidInput(
            "weights_unavailable", f"The weights of {name} could not be downloaded."
        ) from error


def restore(path: Path, image_size: tuple[int, int] | None = None) -> tuple[nn.Module, WeightsInfo]:
    """The model in a weights file, and the file's own info."""
    state, info = load_weights(path)
    stored = height_width(info.image_size) if info.image_size else None
    model = create(info.architecture, classes=len(info.classes), image_size=image_size or stored)
    if image_size not in (None, stored):
        family = sys.modules[type(model).__module__]
        state = getattr(family, "checkpoint_filter_fn", lambda state, _: state)(state, model)
    model.load_state_dict(state)
    config: Any = model.pretrained_cfg
    config.update(info.model_dump(include={"mean", "std"}, exclude_none=True))
    return model, info

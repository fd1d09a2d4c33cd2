"""Builds timm's models: with random weights, with published ones, or from a weights file."""

from pathlib import Path
from typing import Any

from torch import nn

from hkd.resources import WeightsInfo
from hkd.spec import height_width
from hkd_core.weights.architecture import build, differing_keys, published_size
from hkd_core.weights.file import load_weights
from hkd_core.weights.published import Stored, published_weights
from hkd_core.weights.resample import resample


def create(
    name: str,
    *,
    classes: int | None,
    image_size: tuple[int, int] | None,
    pretrained: bool = False,
    stored: Stored | None = None,
    **kwargs: Any,
) -> nn.Module:
    """`classes=None` keeps the published head, and `image_size=None` the published size.

    With `pretrained`, only a head for another number of classes is random.
    """
    model = build(name, classes, image_size, **kwargs)
    if pretrained:
        trained = published_size(name)
        state = published_weights(name, stored, **kwargs)
        state = resample(state, name, None, trained, image_size or trained, **kwargs)
        fresh = model.state_dict()
        head = differing_keys(state, fresh)
        model.load_state_dict({key: (fresh if key in head else state)[key] for key in fresh})
    return model


def restore(path: Path, image_size: tuple[int, int] | None = None) -> tuple[nn.Module, WeightsInfo]:
    """The model in a weights file, at `image_size` if given, and the file's own info."""
    state, info = load_weights(path)
    name, classes = info.architecture, len(info.classes)
    trained = height_width(info.image_size or published_size(name))
    state = resample(state, name, classes, trained, image_size or trained)
    model = build(name, classes, image_size or trained)
    model.load_state_dict(state)

    config: Any = model.pretrained_cfg
    config.update(info.model_dump(include={"mean", "std"}, exclude_none=True))
    if info.layer_norm_eps:
        for module in model.modules():
            if isinstance(module, nn.LayerNorm):
                module.eps = info.layer_norm_eps
    return model, info

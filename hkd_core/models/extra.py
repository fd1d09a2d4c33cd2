"""Students of the PAT and SFKD papers that timm lacks. Importing this module registers them.

Their third such student, MobileNetV1, is timm's `mobilenetv1_100`.
"""

from dataclasses import replace
from typing import Any

import timm
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from timm.models.swin_transformer import SwinTransformer, checkpoint_filter_fn

_SWIN_TINY = timm.get_pretrained_cfg("swin_tiny_patch4_window7_224")
_UNPUBLISHED = replace(_SWIN_TINY, url=None, hf_hub_id=None, architecture=None, tag=None)

# `register_model` looks for this name in the module of the function that it is given.
default_cfgs = generate_default_cfgs(
    {
        "swin_pico_patch4_window7_224.untrained": _UNPUBLISHED,
        "swin_nano_patch4_window7_224.untrained": _UNPUBLISHED,
    }
)


def _swin(name: str, width: int, pretrained: bool, options: dict[str, Any]) -> SwinTransformer:
    shape = {"embed_dim": width, "depths": (2, 2, 2, 2), "num_heads": (2, 4, 8, 16)}
    return build_model_with_cfg(
        SwinTransformer,
        name,
        pretrained,
        pretrained_filter_fn=checkpoint_filter_fn,
        feature_cfg={"flatten_sequential": True, "out_indices": (0, 1, 2, 3)},
        **shape | options,
    )


@register_model
def swin_pico_patch4_window7_224(pretrained: bool = False, **options: Any) -> SwinTransformer:
    """Swin-P."""
    return _swin("swin_pico_patch4_window7_224", 48, pretrained, options)


@register_model
def swin_nano_patch4_window7_224(pretrained: bool = False, **options: Any) -> SwinTransformer:
    """Swin-N."""
    return _swin("swin_nano_patch4_window7_224", 64, pretrained, options)

"""Students of the PAT and SFKD papers that timm lacks. Importing this module registers them.

Their third such student, MobileNetV1, is timm's `mobilenetv1_100`.
"""

from typing import Any

from timm.models import PretrainedCfg, build_model_with_cfg, generate_default_cfgs, register_model
from timm.models.swin_transformer import SwinTransformer, checkpoint_filter_fn

_UNPUBLISHED = PretrainedCfg(
    fixed_input_size=True, pool_size=(7, 7), first_conv="patch_embed.proj", classifier="head.fc"
)

# `register_model` looks for this name in the module of the function that it is given.
default_cfgs = generate_default_cfgs(
    {
        "swin_pico_patch4_window7_224.untrained": _UNPUBLISHED,
        "swin_nano_patch4_window7_224.untrained": _UNPUBLISHED,
    }
)


def _swin(name: str, width: int, pretrained: bool, options: dict[str, Any]) -> SwinTransformer:
    options = {"embed_dim": width, "depths": (2, 2, 2, 2), "num_heads": (2, 4, 8, 16), **options}
    return build_model_with_cfg(
        SwinTransformer,
        name,
        pretrained,
        pretrained_filter_fn=checkpoint_filter_fn,
        feature_cfg={"flatten_sequential": True, "out_indices": (0, 1, 2, 3)},
        **options,
    )


@register_model
def swin_pico_patch4_window7_224(pretrained: bool = False, **options: Any) -> SwinTransformer:
    """Swin-P."""
    return _swin("swin_pico_patch4_window7_224", 48, pretrained, options)


@register_model
def swin_nano_patch4_window7_224(pretrained: bool = False, **options: Any) -> SwinTransformer:
    """Swin-N."""
    return _swin("swin_nano_patch4_window7_224", 64, pretrained, options)

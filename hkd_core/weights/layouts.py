"""Other libraries' names for the tensors of timm's models, where timm's filters know none."""

import re
from dataclasses import dataclass, field
from typing import Any

import torch
from timm.data import (
    IMAGENET_DEFAULT_MEAN,
    IMAGENET_DEFAULT_STD,
    IMAGENET_INCEPTION_MEAN,
    IMAGENET_INCEPTION_STD,
)

from hkd_core.weights.architecture import State


@dataclass(frozen=True)
class Layout:
    name: str
    marker: str
    """A key that only this layout has."""
    renames: tuple[tuple[str, str], ...]
    """Regular expressions and their replacements, applied in turn."""
    implied: dict[str, Any] = field(default_factory=dict)
    """The library's defaults, by the names of `WeightsInfo`'s fields."""
    unused: tuple[str, ...] = ()
    """Keys that take no part in classifying."""


_TORCHVISION = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}

# torchvision's ResNet is not here, because its keys are timm's.
LAYOUTS = (
    Layout(
        "torchvision's ConvNeXt",
        marker="features.1.0.layer_scale",
        renames=(
            (r"^features\.0\.", "stem."),
            *((rf"^features\.{2 * i}\.", f"stages.{i}.downsample.") for i in (1, 2, 3)),
            *((rf"^features\.{2 * i + 1}\.", f"stages.{i}.blocks.") for i in (0, 1, 2, 3)),
            (r"\.block\.0\.", ".conv_dw."),
            (r"\.block\.2\.", ".norm."),
            (r"\.block\.3\.", ".mlp.fc1."),
            (r"\.block\.5\.", ".mlp.fc2."),
            (r"\.layer_scale$", ".gamma"),
            (r"^classifier\.0\.", "head.norm."),
            (r"^classifier\.2\.", "head.fc."),
        ),
        implied=_TORCHVISION,
    ),
    Layout(
        "torchvision's ViT",
        marker="encoder.pos_embedding",
        renames=(
            (r"^class_token$", "cls_token"),
            (r"^conv_proj\.", "patch_embed.proj."),
            (r"^encoder\.pos_embedding$", "pos_embed"),
            (r"^encoder\.layers\.encoder_layer_", "blocks."),
            (r"\.ln_([12])\.", r".norm\1."),
            (r"\.self_attention\.in_proj_", ".attn.qkv."),
            (r"\.self_attention\.out_proj\.", ".attn.proj."),
            # Its published files have the older names, linear_1 and linear_2.
            (r"\.mlp\.(0|linear_1)\.", ".mlp.fc1."),
            (r"\.mlp\.(3|linear_2)\.", ".mlp.fc2."),
            (r"^encoder\.ln\.", "norm."),
            (r"^heads\.(head\.)?(weight|bias)$", r"head.\2"),
        ),
        implied=_TORCHVISION,
    ),
    Layout(
        "transformers' ViT",
        marker="embeddings.patch_embeddings.projection.weight",
        renames=(
            (r"^vit\.", ""),
            (r"^embeddings\.cls_token$", "cls_token"),
            (r"^embeddings\.position_embeddings$", "pos_embed"),
            (r"^embeddings\.patch_embeddings\.projection\.", "patch_embed.proj."),
            # Each pair: as saved files and older releases have it, and as newer ones do in memory.
            (r"^(encoder\.layer|layers)\.", "blocks."),
            (r"\.attention\.(attention\.query|q_proj)\.", ".attn.q."),
            (r"\.attention\.(attention\.key|k_proj)\.", ".attn.k."),
            (r"\.attention\.(attention\.value|v_proj)\.", ".attn.v."),
            (r"\.attention\.(output\.dense|o_proj)\.", ".attn.proj."),
            (r"\.intermediate\.dense\.", ".mlp.fc1."),
            (r"\.output\.dense\.", ".mlp.fc2."),
            (r"\.layernorm_before\.", ".norm1."),
            (r"\.layernorm_after\.", ".norm2."),
            (r"^layernorm\.", "norm."),
            (r"^classifier\.", "head."),
        ),
        # The defaults of ViTImageProcessor and ViTConfig.
        implied={
            "mean": IMAGENET_INCEPTION_MEAN,
            "std": IMAGENET_INCEPTION_STD,
            "layer_norm_eps": 1e-12,
        },
        unused=("pooler.dense.weight", "pooler.dense.bias", "embeddings.mask_token"),
    ),
)


def recognise(state: State) -> Layout | None:
    keys = {key.removeprefix("vit.") for key in state}
    return next((layout for layout in LAYOUTS if layout.marker in keys), None)


def translate(state: State, layout: Layout) -> State:
    """`state` in timm's keys. A key that no rule knows stays as it is, to be reported."""
    renamed: State = {}
    for key, tensor in state.items():
        name = key
        for pattern, replacement in layout.renames:
            name = re.sub(pattern, replacement, name)
        if name not in layout.unused:
            renamed[f"{key} (twice)" if name in renamed else name] = tensor
    return _fuse_attention(renamed)


def _fuse_attention(state: State) -> State:
    """timm computes queries, keys and values in one layer."""
    for key in [key for key in state if ".attn.q." in key]:
        parts = [key.replace(".attn.q.", f".attn.{part}.") for part in "qkv"]
        if state[key].ndim and all(
            p in state and state[p].shape == state[key].shape for p in parts
        ):
            state[key.replace(".attn.q.", ".attn.qkv.")] = torch.cat([state.pop(p) for p in parts])
    return state

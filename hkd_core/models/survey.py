"""Writes the catalogue of architectures: `python -m hkd_core.models.survey`, after a timm upgrade.

Models are built and run on the meta device, which has shapes but no memory.
"""

from typing import Any, Literal

import timm
import torch
from torch import nn

from hkd import catalogue
from hkd_core.models.create import create

SMALL_SIDES = (8, 15, 16, 31, 32, 63, 64, 74, 96, 127, 128, 160)
# timm resamples weights with these words in their names to suit another image size.
POSITION_CODES = ("pos", "bias_table", "attention_biases")


def describe(name: str) -> catalogue.Architecture:
    model = _build(name, None)
    config: Any = model.pretrained_cfg
    side = config["input_size"][1]
    default = timm.get_pretrained_cfg(name)
    published = [c for c in timm.models.get_arch_pretrained_cfgs(name).values() if c.has_weights]
    published.sort(key=lambda c: default is None or c.tag != default.tag)
    sized = config.get("fixed_input_size", False)
    return catalogue.Architecture(
        name=name,
        family=timm.models.model_entrypoint(name).__module__.rpartition(".")[2],
        parameters=sum(p.numel() for p in model.parameters()),
        batch_norm=any(isinstance(m, nn.BatchNorm2d) for m in model.modules()),
        image_size=side,
        weights={c.tag or "": c.input_size[1] for c in published},
        min_side=1 if sized else _min_side(model, side),
        patch=_patch(model),
        resizable=_resizable(name, model, side) if sized else "always",
    )


def _build(name: str, side: int | None) -> nn.Module:
    with torch.device("meta"):
        return create(name, classes=None, image_size=(side, side) if side else None).eval()


def _runs(model: nn.Module, side: int) -> bool:
    try:
        with torch.no_grad(), torch.device("meta"):
            model(torch.empty(1, 3, side, side))
    except Exception:  # each family refuses a size in its own way
        return False
    return True


def _min_side(model: nn.Module, native: int) -> int:
    """A lower bound: what passes here is still tried by the worker."""
    refused = 0
    for side in SMALL_SIDES:
        if _runs(model, side):
            return refused + 1
        refused = side
    # A model that reads tensors' values fails on the meta device at every size.
    return refused + 1 if _runs(model, native) else 1


def _patch(model: nn.Module) -> int:
    for module in model.modules():
        if isinstance(module, timm.layers.PatchEmbed) and not module.dynamic_img_pad:
            whole_image = module.proj.in_channels == 3
            return int(module.proj.stride[0]) if whole_image else 1
    return 1


def _resizable(
    name: str, model: nn.Module, side: int
) -> Literal["always", "from_scratch", "never"]:
    try:
        larger = _build(name, 2 * side)
    except Exception:
        return "never"
    before, after = model.state_dict(), larger.state_dict()
    changed = [key for key in before if key not in after or before[key].shape != after[key].shape]
    portable = all(any(word in key for word in POSITION_CODES) for key in changed)
    return "always" if portable else "from_scratch"


def main() -> None:
    entries = (describe(name) for name in sorted(timm.list_models()))
    lines = [entry.model_dump_json(exclude_defaults=True) + "\n" for entry in entries]
    catalogue.FILE.write_text("".join(lines))


if __name__ == "__main__":
    main()

"""Writes the catalogue of architectures: `python -m hkd_core.models.survey`, after a timm upgrade.

Models are built and run on the meta device, which has shapes but no memory.
"""

from typing import Any, Literal

import timm
import torch
from torch import nn

from hkd import catalogue
from hkd.errors import InvalidInput
from hkd_core.weights.architecture import skeleton
from hkd_core.weights.resample import resample

SMALL_SIDES = (8, 15, 16, 31, 32, 63, 64, 74, 96, 127, 128, 160)


def describe(name: str) -> catalogue.Architecture:
    model = skeleton(name, None, None).eval()
    config: Any = model.pretrained_cfg
    side = config["input_size"][1]
    default = timm.get_pretrained_cfg(name)
    published = [c for c in timm.models.get_arch_pretrained_cfgs(name).values() if c.has_weights]
    published.sort(key=lambda c: default is None or c.tag != default.tag)
    sized = config.get("fixed_input_size", False)
    family = timm.models.model_entrypoint(name).__module__
    if not family.startswith("timm."):  # registered by us
        family = type(model).__module__
    return catalogue.Architecture(
        name=name,
        family=family.rpartition(".")[2],
        parameters=sum(p.numel() for p in model.parameters()),
        batch_norm=any(isinstance(m, nn.BatchNorm2d) for m in model.modules()),
        image_size=side,
        weights={c.tag or "": c.input_size[1] for c in published},
        min_side=1 if sized else _min_side(model, side),
        patch=_patch(model),
        resizable=_resizable(name, model, side) if sized else "always",
    )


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
    larger = 2 * side, 2 * side
    try:
        skeleton(name, None, larger)
    except InvalidInput:
        return "never"
    shapes = model.state_dict()
    zeros = {key: torch.zeros((), dtype=x.dtype).expand(x.shape) for key, x in shapes.items()}
    try:
        resample(zeros, name, None, (side, side), larger)
    except InvalidInput:
        return "from_scratch"
    return "always"


def main() -> None:
    entries = (describe(name) for name in sorted(timm.list_models()))
    lines = [entry.model_dump_json(exclude_defaults=True) + "\n" for entry in entries]
    catalogue.FILE.write_text("".join(lines))


if __name__ == "__main__":
    main()

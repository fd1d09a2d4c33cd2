"""Models in which every tensor matters, and a short way through `convert`."""

import torch

from hkd.resources import WeightsInfo
from hkd_core.models.create import restore
from hkd_core.weights.upload import convert

CLASSES = ["daisy", "rose", "tulip"]


def randomised(model):
    """Fresh norms, biases and statistics are all alike, and would hide a swap of two of them."""
    generator = torch.Generator().manual_seed(0)
    for key, tensor in model.state_dict().items():
        if key.endswith("running_var") or (key.endswith("weight") and tensor.ndim == 1):
            tensor.uniform_(0.5, 1.5, generator=generator)
        elif key.endswith("weight"):
            tensor.normal_(0, tensor[0].numel() ** -0.5, generator=generator)
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.3, generator=generator)
    return model.eval()


def upload(folder, content, architecture, **fields):
    """Converts bytes, or what torch.save makes of anything else, and restores the result."""
    path = folder / "upload"
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        torch.save(content, path)
    info = WeightsInfo(architecture=architecture, **{"classes": CLASSES, "image_size": 32} | fields)
    filled = convert(path, info, folder / "converted")
    model, stored = restore(folder / "converted")
    assert stored == filled
    return model.eval(), filled


@torch.no_grad()
def assert_same_outputs(model, source, size=(32, 32)):
    images = torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(1))
    expected = source(images)
    assert (expected[0] - expected[1]).abs().max() > 1e-3, "the source ignores its input"
    torch.testing.assert_close(model(images), expected, atol=2e-5, rtol=2e-5)

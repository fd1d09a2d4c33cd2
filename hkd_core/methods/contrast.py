"""InfoNCE across the batch."""

import torch
import torch.nn.functional as F
from torch import Tensor


def info_nce(ours: Tensor, theirs: Tensor, temperature: Tensor | float) -> Tensor:
    """Each row of `ours` should pick out its own image's among the rows of `theirs`."""
    with torch.autocast(ours.device.type, enabled=False):
        similarity = _embed(ours) @ _embed(theirs).T / temperature
        return F.cross_entropy(similarity, torch.arange(len(ours), device=ours.device))


def _embed(x: Tensor) -> Tensor:
    # Amplitudes and rectified features are all positive: uncentred, every image looks alike.
    flat = x.flatten(1).float()
    return F.normalize(flat - flat.mean(dim=0), eps=1e-6)

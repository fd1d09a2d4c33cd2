"""Puts the channels of a teacher's map on one scale."""

import torch
from torch import Tensor, nn


class Standardiser(nn.Module):
    """Gives each channel the mean 0 and deviation 1 that it has in the first batch.

    Stages differ in scale by orders of magnitude, and the largest would drown every other term.
    PAT's first batch is still unprompted, and fixed statistics leave its prompts nothing to game.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int, active: bool = True) -> None:
        """Unless `active`, it changes nothing."""
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(channels, 1, 1))
        self.fitted = not active

    def forward(self, x: Tensor) -> Tensor:
        if not self.fitted:
            variance, mean = torch.var_mean(x.detach(), dim=(0, 2, 3), correction=0)
            # The floor keeps a channel that this batch leaves quiet from being blown up.
            floor = 0.1 * variance.median() + 1e-3 * variance.mean() + 1e-8
            self.mean.copy_(mean[:, None, None])
            self.scale.copy_((variance + floor).rsqrt()[:, None, None])
            self.fitted = True
        return torch.addcmul(-self.mean * self.scale, x, self.scale)

    def restore(self, x: Tensor) -> Tensor:
        """Back to the teacher's own scale."""
        return torch.addcdiv(self.mean, x, self.scale)

    def get_extra_state(self) -> bool:
        return self.fitted

    def set_extra_state(self, state: bool) -> None:
        self.fitted = state

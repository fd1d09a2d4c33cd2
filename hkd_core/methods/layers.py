"""Trainable parts that several methods put between the two models."""

import math

from torch import Tensor, nn

from hkd_core.methods.grids import resize, shrink, to_map, to_tokens
from hkd_core.models.layout import Shape


class Bridge(nn.Module):
    """A 3×3 convolution and batch norm to the shape of `target`, on the coarser of the grids."""

    def __init__(self, channels: int, target: Shape) -> None:
        super().__init__()
        self.grid = target.grid
        self.convolution = nn.Conv2d(channels, target.channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(target.channels)

    def forward(self, x: Tensor) -> Tensor:
        return resize(self.norm(self.convolution(shrink(x, self.grid))).float(), self.grid)


class AttentionBlock(nn.Module):
    """A transformer block over the cells of a map."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.block = nn.TransformerEncoderLayer(
            width, math.gcd(width, 4), 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
        )

    def forward(self, x: Tensor) -> Tensor:
        return to_map(self.block(to_tokens(x)), (x.shape[2], x.shape[3]))

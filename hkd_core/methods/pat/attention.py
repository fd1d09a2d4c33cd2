"""RAA: lets every region of every student stage draw on all the others."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hkd_core.methods.grids import sinusoid, to_map
from hkd_core.models.layout import Shape

HEADS = 8
# A patch's weights grow with its area, so maps from large images are pooled to this first.
LARGEST_PATCH = 16


class Patches(nn.Module):
    """A map to side×side tokens: a convolution whose kernel equals its stride, as one product."""

    def __init__(self, shape: Shape, side: int, width: int) -> None:
        super().__init__()
        self.side = side
        self.kernel = [min(math.ceil(length / side), LARGEST_PATCH) for length in shape.grid]
        self.project = nn.Linear(shape.channels * math.prod(self.kernel), width)

    def forward(self, x: Tensor) -> Tensor:
        side, (rows, columns) = self.side, self.kernel
        grid = side * rows, side * columns
        if x.shape[2] > grid[0] or x.shape[3] > grid[1]:
            x = F.adaptive_avg_pool2d(x, grid)
        elif x.shape[2:] != grid:
            x = F.interpolate(x, grid)
        patches = x.reshape(len(x), -1, side, rows, side, columns).permute(0, 2, 4, 3, 5, 1)
        tokens: Tensor = self.project(patches.reshape(len(x), side * side, -1))
        return tokens


class RegionAwareAttention(nn.Module):
    """One self-attention over the tokens of all stages, with no residual or output projection."""

    position: Tensor

    def __init__(self, shapes: Sequence[Shape], side: int, width: int) -> None:
        super().__init__()
        self.side = side
        self.patches = nn.ModuleList(Patches(shape, side, width) for shape in shapes)
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        code = sinusoid(torch.arange(len(shapes) * side * side), width)
        self.register_buffer("position", code, persistent=False)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """One N×width×side×side map for each stage."""
        tokens = [patches(x) for patches, x in zip(self.patches, maps, strict=True)]
        x = self.norm(torch.cat(tokens, dim=1))
        placed = x + self.position
        query, key, value = (
            part.unflatten(2, (HEADS, -1)).transpose(1, 2)
            for part in (self.query(placed), self.key(placed), self.value(x))
        )
        mixed = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        return [to_map(stage, (self.side, self.side)) for stage in mixed.chunk(len(maps), dim=1)]

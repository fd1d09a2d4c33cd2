"""RAA: lets every region of every student stage draw on all the others."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hkd_core.methods.grids import sinusoid, to_map
from hkd_core.models.layout import Shape

HEADS = 8
# A patch's weights grow with its area, so maps from large images are pooled to this first.
LARGEST_PATCH = 16
# The report merges finer regions, to stay small.
SHOWN_SIDE = 4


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
        mixed = F.scaled_dot_product_attention(*self._project(maps)).transpose(1, 2).flatten(2)
        return [to_map(stage, (self.side, self.side)) for stage in mixed.chunk(len(maps), dim=1)]

    def weights(self, maps: Sequence[Tensor]) -> Tensor:
        """N×tokens×tokens: what each token gives to each, as the mean over the heads."""
        query, key, _ = self._project(maps)
        return (query @ key.mT / math.sqrt(key.shape[-1])).softmax(dim=-1).mean(dim=1)

    def summarise(self, weights: Tensor) -> dict[str, Any]:
        """The report's `attention`."""
        stages, fine, side = len(self.patches), self.side, min(self.side, SHOWN_SIDE)
        band = F.one_hot(torch.arange(fine) * side // fine).float()
        merge = torch.kron(torch.eye(stages), torch.kron(band, band))  # tokens × regions
        mean = weights.mean(dim=0).float().cpu()
        regions = merge.T @ mean @ merge / merge.sum(dim=0)[:, None]
        by_stage = mean.view(stages, fine**2, stages, fine**2).sum(dim=3).mean(dim=1)
        return {
            "stages": stages,
            "side": side,
            "images": len(weights),
            "regions": regions.double().round(decimals=5).tolist(),
            "by_stage": by_stage.double().round(decimals=5).tolist(),
        }

    def _project(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each N×heads×tokens×width/heads."""
        tokens = [patches(x) for patches, x in zip(self.patches, maps, strict=True)]
        x = self.norm(torch.cat(tokens, dim=1))
        placed = x + self.position
        query, key, value = (
            part.unflatten(2, (HEADS, -1)).transpose(1, 2)
            for part in (self.query(placed), self.key(placed), self.value(x))
        )
        return query, key, value

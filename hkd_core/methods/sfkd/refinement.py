"""DS2SR: a convolutional and a transformer stream refine the student's bands; gates fuse them.

The low band is N×C×h×w. High bands are a list, coarsest level first, of N×3×C×h×w.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hkd_core.methods.grids import sinusoid

HEADS = 4
Bands = tuple[Tensor, list[Tensor]]


def _each_orientation(layer: nn.Module, *highs: Tensor) -> Tensor:
    refined: Tensor = layer(*(high.flatten(0, 1) for high in highs))
    return refined.unflatten(0, (-1, 3))


class ResConvBlock(nn.Module):
    """A learnt blend of the input with convolutions of it at strides 1 and 2."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, width, 3, stride, padding=1),
                nn.GELU(),
                nn.Conv2d(width, width, 1),
            )
            for stride in (1, 2)
        )
        self.weights = nn.Parameter(torch.tensor([1.0, 0.5, 0.5]))

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        fine, coarse = (branch(x) for branch in self.branches)
        coarse = F.interpolate(coarse, x.shape[2:])
        blend: Tensor = self.weights[0] * x + self.weights[1] * fine + self.weights[2] * coarse
        return blend


class LocalRefinement(nn.Module):
    """LCR."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.low, self.high = ResConvBlock(width), ResConvBlock(width)

    def forward(self, low: Tensor, highs: list[Tensor]) -> Bands:
        return self.low(low), [_each_orientation(self.high, high) for high in highs]


def band_coordinates(grid: tuple[int, int], levels: int) -> Tensor:
    """L×4: level, orientation (0 for the low band), row and column of every token, low first."""

    def band(level: int, orientations: list[int]) -> Tensor:
        rows, columns = (torch.arange(side // 2**level) for side in grid)
        return torch.cartesian_prod(
            torch.tensor([level]), torch.tensor(orientations), rows, columns
        )

    highs = [band(level, [1, 2, 3]) for level in range(levels, 0, -1)]
    return torch.cat([band(levels, [0]), *highs])


class GlobalRefinement(nn.Module):
    """GTR: low tokens attend to each other, then to the high ones, which never attend to them."""

    position: Tensor
    forbidden: Tensor

    def __init__(self, width: int, grid: tuple[int, int], levels: int) -> None:
        super().__init__()
        self.tokenise = nn.Linear(width, width)  # a 1×1 convolution
        self.within_low, self.across_bands = (
            nn.TransformerEncoderLayer(
                width, HEADS, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(2)
        )
        coordinates = band_coordinates(grid, levels)
        code = torch.cat([sinusoid(axis, width // 4) for axis in coordinates.T], dim=1)
        is_low = coordinates[:, 1] == 0
        self.register_buffer("position", code, persistent=False)
        self.register_buffer("forbidden", ~is_low[:, None] & is_low, persistent=False)

    def forward(self, low: Tensor, highs: list[Tensor]) -> Bands:
        bands = [band.movedim(-3, -1) for band in (low, *highs)]
        parts = [band.flatten(1, -2) for band in bands]
        lengths = [part.shape[1] for part in parts]
        tokens = self.tokenise(torch.cat(parts, dim=1)) + self.position
        low_tokens, *high_tokens = tokens.split(lengths, dim=1)
        tokens = torch.cat([self.within_low(low_tokens), *high_tokens], dim=1)
        tokens = self.across_bands(tokens, self.forbidden) - self.position
        low, *highs = (
            part.reshape(band.shape).movedim(-1, -3)
            for part, band in zip(tokens.split(lengths, dim=1), bands, strict=True)
        )
        return low, highs


class WeightedFusion(nn.Module):
    """AWF: a gate chooses between the two streams, for each channel and position."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate = nn.Conv2d(2 * width, width, 1)

    def forward(self, local: Tensor, distant: Tensor) -> Tensor:
        gate = torch.sigmoid(self.gate(torch.cat([local, distant], dim=1)))
        return distant + gate * (local - distant)


class SpectralRefinement(nn.Module):
    def __init__(
        self, width: int, grid: tuple[int, int], levels: int, lcr: bool, gtr: bool
    ) -> None:
        super().__init__()
        self.streams = nn.ModuleList()
        if lcr:
            self.streams.append(LocalRefinement(width))
        if gtr:
            self.streams.append(GlobalRefinement(width, grid, levels))
        if lcr and gtr:
            self.fuse_low, self.fuse_high = WeightedFusion(width), WeightedFusion(width)

    def forward(self, low: Tensor, highs: list[Tensor]) -> Bands:
        refined: list[Bands] = [stream(low, highs) for stream in self.streams]
        if len(refined) < 2:
            return refined[0] if refined else (low, highs)
        lows, levels = zip(*refined, strict=True)
        fused = [_each_orientation(self.fuse_high, *level) for level in zip(*levels, strict=True)]
        return self.fuse_low(*lows), fused

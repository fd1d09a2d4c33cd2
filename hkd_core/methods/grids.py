"""Fixed linear maps over positions, which several methods are written in terms of."""

import torch
import torch.nn.functional as F
from torch import Tensor


def sinusoid(positions: Tensor, width: int) -> Tensor:
    """The transformer's position code: L positions to L×width."""
    frequencies = 10_000 ** -torch.linspace(0, 1, width // 2 + 1)[:-1]
    angles = positions[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def nearest(old: int, new: int) -> Tensor:
    """Nearest-neighbour resizing along one side, as a new×old matrix."""
    return F.interpolate(torch.eye(old)[None], new)[0].T.contiguous()


def shrink(x: Tensor, grid: tuple[int, int]) -> Tensor:
    """An N×C×H×W map, averaged down along any side that is longer than `grid`'s."""
    target = min(x.shape[2], grid[0]), min(x.shape[3], grid[1])
    return x if x.shape[2:] == target else F.adaptive_avg_pool2d(x, target)


def resize(x: Tensor, grid: tuple[int, int]) -> Tensor:
    """Averaged down along a side that is too long, and repeated along one that is too short."""
    x = shrink(x, grid)
    return x if x.shape[2:] == grid else F.interpolate(x, grid)


def pooled(x: Tensor) -> Tensor:
    """The N×C means of a map, in float32."""
    return x.mean(dim=(2, 3), dtype=torch.float32)


def to_tokens(x: Tensor) -> Tensor:
    """N×C×H×W to N×HW×C, which moves nothing in a channels-last map."""
    return x.flatten(2).transpose(1, 2)


def to_map(tokens: Tensor, grid: tuple[int, int]) -> Tensor:
    return tokens.unflatten(1, grid).permute(0, 3, 1, 2)

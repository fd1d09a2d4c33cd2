"""The multi-level Haar transform and its inverse, in float32."""

import ptwt
import torch
from torch import Tensor, nn


class Haar(nn.Module):
    """ptwt transforms each cell's impulse once, which gives the transform as a matrix.

    On maps this small, one product is many times quicker than a convolution for each channel.
    """

    matrix: Tensor

    def __init__(self, grid: tuple[int, int], levels: int) -> None:
        super().__init__()
        impulses = torch.eye(grid[0] * grid[1]).unflatten(1, grid)
        low, *highs = ptwt.wavedec2(impulses, "haar", level=levels, mode="zero")
        bands = [low, *(torch.stack(level, dim=1) for level in highs)]
        self.grid, self.shapes = grid, [band.shape[1:] for band in bands]
        matrix = torch.cat([band.flatten(1) for band in bands], dim=1)
        self.register_buffer("matrix", matrix, persistent=False)

    def split(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """N×C×H×W to the low band and, coarsest level first, N×3×C×h×w high bands."""
        with torch.autocast(x.device.type, enabled=False):
            flat = x.float().flatten(2) @ self.matrix
        parts = flat.split([shape.numel() for shape in self.shapes], dim=2)
        low, *highs = (p.unflatten(2, shape) for p, shape in zip(parts, self.shapes, strict=True))
        return low, [high.transpose(1, 2) for high in highs]

    def join(self, low: Tensor, highs: list[Tensor]) -> Tensor:
        bands = low, *(high.transpose(1, 2) for high in highs)
        flat = torch.cat([band.float().flatten(2) for band in bands], dim=2)
        with torch.autocast(low.device.type, enabled=False):
            return (flat @ self.matrix.T).unflatten(2, self.grid)  # it is orthogonal

"""HCL, the hierarchical context loss of ReviewKD (Chen et al., 2021)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hkd_core.methods.grids import to_tokens


class HierarchicalContextLoss(nn.Module):
    """The weighted mean of the MSE at full size and pooled to 4, 2 and 1, each at half the last.

    Pooling is linear, so it is applied once, to the difference, for all levels in one product.
    """

    pooling: Tensor
    weights: Tensor

    def __init__(self, grid: tuple[int, int]) -> None:
        super().__init__()
        sides = [side for side in (4, 2, 1) if side < max(grid)]
        pooling, weights = [torch.zeros(0, grid[0] * grid[1])], [torch.zeros(0)]
        for level, side in enumerate(sides, start=1):
            rows, columns = (
                F.adaptive_avg_pool1d(torch.eye(length), min(side, length)).T.contiguous()
                for length in grid
            )
            pooling.append(torch.kron(rows, columns))
            weights.append(torch.full([len(pooling[-1])], 0.5**level / len(pooling[-1])))
        self.register_buffer("pooling", torch.cat(pooling), persistent=False)
        self.register_buffer("weights", torch.cat(weights), persistent=False)
        self.total_weight = 2 - 0.5 ** len(sides)

    def forward(self, difference: Tensor) -> Tensor:
        with torch.autocast(difference.device.type, enabled=False):
            tokens = to_tokens(difference)
            pooled = self.pooling.expand(len(tokens), -1, -1).bmm(tokens)
            coarse = pooled.square().mean(dim=(0, 2)) @ self.weights
            return (tokens.square().mean() + coarse) / self.total_weight

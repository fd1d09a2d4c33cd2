"""Bring a student's map to the shape of a teacher's."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hkd_core.methods.grids import nearest, shrink, to_map, to_tokens
from hkd_core.models.layout import Shape


class MapAligner(nn.Module):
    """Nearest upsampling, batch norm, 1×1 convolution, with the upsampling moved to the end.

    That is the same function when the statistics weigh each cell by how often it is repeated.
    """

    shares: Tensor

    def __init__(self, source: Shape, target: Shape) -> None:
        super().__init__()
        self.grid = target.grid
        self.scale = nn.Parameter(torch.ones(source.channels))
        self.shift = nn.Parameter(torch.zeros(source.channels))
        self.project = nn.Linear(source.channels, target.channels)
        rows, columns = (
            nearest(min(old, new), new).mean(dim=0)
            for old, new in zip(source.grid, target.grid, strict=True)
        )
        self.register_buffer("shares", torch.kron(rows, columns)[:, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        x = shrink(x, self.grid)
        tokens = to_tokens(x).float()
        centred = tokens - (tokens.mean(dim=0) * self.shares).sum(dim=0)
        variance = (centred.square().mean(dim=0) * self.shares).sum(dim=0)
        normed = centred * ((variance + 1e-5).rsqrt() * self.scale) + self.shift
        aligned = to_map(self.project(normed).float(), (x.shape[2], x.shape[3]))
        return F.interpolate(aligned, self.grid)


class TokenAligner(nn.Module):
    """A normed linear map over channels, then one over positions."""

    def __init__(self, source: Shape, target: Shape) -> None:
        super().__init__()
        self.grid = target.grid
        self.norm = nn.LayerNorm(source.channels)
        self.channels = nn.Linear(source.channels, target.channels)
        cells = min(source.height, target.height) * min(source.width, target.width)
        self.positions = nn.Linear(cells, target.height * target.width)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.channels(self.norm(to_tokens(shrink(x, self.grid))))
        aligned: Tensor = self.positions(tokens.transpose(1, 2))
        return aligned.unflatten(2, self.grid).float()

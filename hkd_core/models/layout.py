"""The ways in which models hold a feature map."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

MOST_PREFIX_TOKENS = 16


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    @property
    def grid(self) -> tuple[int, int]:
        return self.height, self.width


@dataclass(frozen=True)
class Layout:
    form: Literal["NCHW", "NHWC", "NLC"]
    shape: Shape
    prefix: int = 0
    """Class, distillation and register tokens, which come before the patches."""

    def to_map(self, x: Tensor) -> Tensor:
        """An N×C×H×W view of `x`."""
        if self.form == "NLC":
            x = x[:, self.prefix :].unflatten(1, self.shape.grid)
        return x if self.form == "NCHW" else x.permute(0, 3, 1, 2)

    def from_map(self, x: Tensor, prefix: Tensor | None = None) -> Tensor:
        """An N×C×H×W map in this layout, after its N×prefix×C tokens if it has any."""
        if self.form == "NCHW":
            return x
        x = x.permute(0, 2, 3, 1).contiguous()
        if self.form == "NHWC":
            return x
        return x.flatten(1, 2) if prefix is None else torch.cat([prefix, x.flatten(1, 2)], dim=1)

    def add(self, x: Tensor, offset: Tensor) -> Tensor:
        """`x` with an N×C offset added at every position of its map."""
        offset = offset.to(x.dtype)
        if self.form == "NCHW":
            return x + offset[:, :, None, None]
        if self.form == "NHWC":
            return x + offset[:, None, None, :]
        patches = offset[:, None, :].expand(-1, x.shape[1] - self.prefix, -1)
        return x + (F.pad(patches, (0, 0, self.prefix, 0)) if self.prefix else patches)


def recognise(
    size: tuple[int, ...], image_size: tuple[int, int], maps: list[Shape], channels_last: bool
) -> Layout | None:
    """The layout of a tensor of `size` (without the batch), in a model that yields `maps`."""
    if len(size) == 2:
        tokens, channels = size
        grid = max((m.grid for m in maps if m.height * m.width <= tokens), default=None)
        if grid is None or tokens - grid[0] * grid[1] > MOST_PREFIX_TOKENS:
            return None
        return Layout("NLC", Shape(channels, *grid), tokens - grid[0] * grid[1])
    if len(size) != 3:
        return None
    first = Layout("NCHW", Shape(*size))
    last = Layout("NHWC", Shape(size[2], size[0], size[1]))
    options = [last, first] if channels_last else [first, last]
    fitting = [o for o in options if _is_scaled(o.shape.grid, image_size)]
    return next((o for o in fitting if o.shape in maps), next(iter(fitting), None))


def _is_scaled(grid: tuple[int, int], image_size: tuple[int, int]) -> bool:
    """Whether `grid` has the image's proportions, give or take the rounding of strides."""
    (height, width), (image_height, image_width) = grid, image_size
    return abs(height * image_width - width * image_height) < image_height + image_width

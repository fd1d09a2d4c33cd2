"""AFP: x ← x + g·Prompt(Fusion([x, feedback])), before a stage of the teacher.

Fusion and Prompt both end in a squeeze-excite gate, which sees only the mean over positions, and
all before it is linear. The mean of a padded 5×5 convolution is that convolution of 25 window
means, so each block runs on a 5×5 summary of its input: the same function, for far less work.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hkd_core.methods.grids import nearest, to_map, to_tokens
from hkd_core.models.layout import Shape

KERNEL = 5


class WindowMeans(nn.Module):
    """For each tap of a padded convolution, the mean of what it sees of a map resized to `grid`."""

    counts: Tensor

    def __init__(self, source: tuple[int, int], grid: tuple[int, int]) -> None:
        super().__init__()
        rows, columns = (
            _seen(new) @ nearest(old, new) for old, new in zip(source, grid, strict=True)
        )
        # Whole numbers, which bf16 holds exactly.
        self.register_buffer("counts", torch.kron(rows, columns), persistent=False)
        self.positions = math.prod(grid)

    def forward(self, x: Tensor) -> Tensor:
        sums = self.counts.expand(len(x), -1, -1).bmm(to_tokens(x))
        return to_map(sums / self.positions, (KERNEL, KERNEL))


def _seen(length: int) -> Tensor:
    """5×length: whether each tap ever lands on each position."""
    output = torch.arange(length) - (torch.arange(KERNEL)[:, None] - KERNEL // 2)
    return ((output >= 0) & (output < length)).float()


def _gate(channels: int) -> list[nn.Module]:
    hidden = max(channels // 16, 4)
    return [nn.Conv2d(channels, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, channels, 1), nn.Sigmoid()]


class _WholeWindow(nn.Conv2d):
    """A convolution whose kernel covers its input is a matrix product, which runs faster."""

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(to_tokens(x).flatten(1), to_tokens(self.weight).flatten(1))[..., None, None]


class Fusion(nn.Module):
    """From the window means of x and of the feedback, those of an N×C×1×1 map."""

    def __init__(self, channels: int, feedback_channels: int) -> None:
        super().__init__()
        self.projector = nn.Conv2d(feedback_channels, channels, 1, bias=False)
        self.layers = nn.Sequential(
            nn.Conv2d(2 * channels, channels, 1, bias=False),
            _WholeWindow(channels, channels, KERNEL, bias=False),
            nn.Conv2d(channels, channels, 1, bias=False),
            *_gate(channels),
            nn.Conv2d(channels, channels, 1),
            WindowMeans((1, 1), (1, 1)),
        )

    def forward(self, x: Tensor, feedback: Tensor) -> Tensor:
        fused: Tensor = self.layers(torch.cat([x, self.projector(feedback)], dim=1))
        return fused


class AdaptiveFeedbackPrompt(nn.Module):
    def __init__(self, entry: Shape, stage: Shape | None) -> None:
        """`entry` is the shape of x; `stage` that of the feedback, or None to go without."""
        super().__init__()
        channels, groups = entry.channels, math.gcd(entry.channels, 4)
        self.summarise = WindowMeans(entry.grid, entry.grid)
        self.summarise_feedback = WindowMeans(stage.grid, entry.grid) if stage else None
        self.fusion = Fusion(channels, stage.channels) if stage else None
        self.prompt = nn.Sequential(
            nn.Conv2d(channels, channels, 1, groups=groups, bias=False),
            nn.Conv2d(channels, channels, KERNEL, groups=channels, bias=False),
            nn.Conv2d(channels, channels, 1, bias=False),
            *_gate(channels),
            nn.Conv2d(channels, channels, 1, groups=groups),
        )
        self.gain = nn.Parameter(torch.zeros(()))
        self.feedback: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        """The N×C offset to add to x."""
        means = self.summarise(x)
        if self.fusion is not None and self.feedback is not None:
            # Rows of the feedback belong to other images anyway, so any batch size can use them.
            rows = torch.arange(len(x), device=x.device) % len(self.feedback)
            means = self.fusion(means, self.feedback[rows])
        offset: Tensor = self.gain * self.prompt(means).flatten(1)
        return offset

    def remember(self, difference: Tensor) -> None:
        """Keep aligned student minus prompted teacher, as the next step's feedback."""
        if self.summarise_feedback is not None:
            self.feedback = self.summarise_feedback(difference.detach())

    def get_extra_state(self) -> Tensor | None:
        return self.feedback

    def set_extra_state(self, state: Tensor | None) -> None:
        self.feedback = None if state is None else state.to(self.gain.device)

"""One-for-All (Hao et al., 2023): the student's stages are compared with the teacher as logits.

L = CE + L_OFA(logits) + Σ_stages L_OFA(exit head), where for the label y
L_OFA = −[(1 + p_y)^ε − 1]·log q_y − Σ_{c≠y} p_c^ε·log q_c.
"""

import math

import torch
import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from hkd.method_specs import OfaSpec
from hkd_core.methods.base import Inputs, Method, Pair
from hkd_core.methods.layers import AttentionBlock
from hkd_core.models.layout import Shape
from hkd_core.models.outputs import Outputs


def ofa_loss(
    teacher_logits: Tensor,
    student_logits: Tensor,
    labels: Tensor,
    epsilon: float,
    temperature: float,
) -> Tensor:
    """Averaged over the batch, and over y as the N×classes `labels` weigh it."""
    p = F.softmax(teacher_logits.float() / temperature, dim=1)
    log_q = F.log_softmax(student_logits.float() / temperature, dim=1)
    weights = labels * ((1 + p) ** epsilon - 1) + (1 - labels) * p**epsilon
    return -(weights * log_q).sum(dim=1).mean()


class PatchMerging(nn.Module):
    """Each 2×2 cells become one."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.norm = LayerNorm2d(channels)
        self.merge = nn.Conv2d(channels, width, 2, stride=2)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(F.pad(self.norm(x), (0, x.shape[3] % 2, 0, x.shape[2] % 2)))


def _separable(channels: int, width: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, channels, 3, stride=2, padding=1, groups=channels, bias=False),
        nn.Conv2d(channels, width, 1, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(),
    )


def _exit_head(shape: Shape, last: Shape, blocks: int, classes: int) -> nn.Module:
    """Convolutions down to the grid of `last` or, with `blocks`, patch merging and attention."""
    halvings = round(math.log2(max(shape.grid) / max(last.grid)))
    if blocks and max(shape.grid) > 1:
        halvings = max(halvings, 1)  # a model of equal blocks has one grid throughout
    layers, channels = [], shape.channels
    for _ in range(halvings):
        width = min(2 * channels, last.channels)
        layers.append((PatchMerging if blocks else _separable)(channels, width))
        channels = width
    if blocks:
        layers += [*(AttentionBlock(channels) for _ in range(blocks)), LayerNorm2d(channels)]
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)
    )


class Ofa(Method):
    student_need = "maps"

    def __init__(self, spec: OfaSpec, pair: Pair) -> None:
        super().__init__(pair)
        self.spec = spec
        stages = self.stages(pair.student)
        self.exits = nn.ModuleList()
        for number, stage in enumerate(stages):
            blocks = 0 if stages.convolutional else max(len(stages) - 1 - number, 1)
            self.exits.append(_exit_head(stage.shape, stages[-1].shape, blocks, pair.classes))

    def forward(self, student: Outputs, teacher: Outputs, inputs: Inputs) -> dict[str, Tensor]:
        spec, labels = self.spec, inputs.labels(teacher.logits)

        def loss(logits: Tensor) -> Tensor:
            return ofa_loss(teacher.logits, logits, labels, spec.epsilon, spec.temperature)

        exits = [loss(head(x)) for head, x in zip(self.exits, student.maps, strict=True)]
        return {
            "ofa": spec.weight * loss(student.logits),
            "exits": spec.exit_weight * torch.stack(exits).sum(),
        }

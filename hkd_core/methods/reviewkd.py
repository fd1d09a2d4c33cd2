"""Knowledge review (Chen et al., 2021).

L = CE + ramp·Σ_stages HCL(the student's stage blended with all deeper ones, teacher's map)
"""

import torch
from torch import Tensor, nn

from hkd.method_specs import ReviewKdSpec
from hkd_core.methods.base import Inputs, Method, Pair, pair_stages
from hkd_core.methods.context import HierarchicalContextLoss
from hkd_core.methods.grids import resize
from hkd_core.methods.layers import Bridge
from hkd_core.methods.standardiser import Standardiser
from hkd_core.models.outputs import Outputs


class AttentionBasedFusion(nn.Module):
    """ABF: two gates for each cell blend a stage with the result of the deeper ones."""

    def __init__(self, channels: int, width: int, deepest: bool) -> None:
        super().__init__()
        self.reduce = nn.Sequential(
            nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width)
        )
        self.gates = None if deepest else nn.Conv2d(2 * width, 2, 1)

    def forward(self, x: Tensor, deeper: Tensor | None) -> Tensor:
        x = self.reduce(x)
        if self.gates is None or deeper is None:
            return x
        deeper = resize(deeper, (x.shape[2], x.shape[3]))
        gates = self.gates(torch.cat([x, deeper], dim=1)).sigmoid()
        return gates[:, :1] * x + gates[:, 1:] * deeper


class ReviewKd(Method):
    student_need = "maps"
    teacher_need = "maps"

    def __init__(self, spec: ReviewKdSpec, pair: Pair) -> None:
        super().__init__(pair)
        self.spec = spec
        student, teacher = self.stages(pair.student), self.stages(pair.teacher)
        self.sources = pair_stages(len(student), len(teacher))
        self.fusions = nn.ModuleList(
            AttentionBasedFusion(stage.shape.channels, spec.width, stage is student[-1])
            for stage in student
        )
        shapes = [stage.shape for stage in teacher]
        self.bridges = nn.ModuleList(Bridge(spec.width, shape) for shape in shapes)
        self.losses = nn.ModuleList(HierarchicalContextLoss(shape.grid) for shape in shapes)
        self.standardisers = nn.ModuleList(
            Standardiser(shape.channels, spec.standardise) for shape in shapes
        )
        # A teacher of one stage meets only the student's deepest.
        del self.fusions[: self.sources[0]]

    def forward(self, student: Outputs, teacher: Outputs, inputs: Inputs) -> dict[str, Tensor]:
        blends: dict[int, Tensor] = {}
        for number, fusion in reversed(list(enumerate(self.fusions, start=self.sources[0]))):
            blends[number] = fusion(student.maps[number], blends.get(number + 1))
        losses = []
        for number, source in enumerate(self.sources):
            target = self.standardisers[number](teacher.maps[number].float())
            losses.append(self.losses[number](self.bridges[number](blends[source]) - target))
        ramp = min((inputs.step + 1) / self.spec.ramp_steps, 1)
        return {"features": ramp * self.spec.weight * torch.stack(losses).sum()}

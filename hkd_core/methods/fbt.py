"""Fuse before transfer: a fused model F, made of both sides' stages, stands between them.

L = CE + L(teacher, student) + L(teacher, F) + L(F, student), where each L is InfoNCE on pooled
features plus the OFA loss on logits, and only its second model learns from it.
"""

import math

import torch
from torch import Tensor, nn

from hkd.method_specs import FbtSpec
from hkd_core.methods.base import Inputs, Method, Pair, pair_stages
from hkd_core.methods.contrast import info_nce
from hkd_core.methods.crossing import Crossing
from hkd_core.methods.grids import resize
from hkd_core.methods.layers import AttentionBlock
from hkd_core.methods.ofa import ofa_loss
from hkd_core.methods.standardiser import Standardiser
from hkd_core.models.inlets import NoInlet, find_inlets
from hkd_core.models.layout import Shape
from hkd_core.models.outputs import Outputs

LEAST_TEMPERATURE = 0.01
# A patch's weights grow with its area, so a much finer map is pooled first.
LARGEST_PATCH = 4


class Transfer(nn.Module):
    """L(guide, learner)."""

    def __init__(self, spec: FbtSpec, guide_width: int, learner_width: int) -> None:
        super().__init__()
        self.spec = spec
        self.projector = nn.Linear(learner_width, guide_width, bias=False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(spec.contrast_temperature)))

    def forward(self, guide: Outputs, learner: Outputs, labels: Tensor) -> Tensor:
        assert guide.pooled is not None
        spec, tau = self.spec, self.log_temperature.exp().clamp(min=LEAST_TEMPERATURE)
        features = info_nce(self.projector(learner.pooled), guide.pooled.detach(), tau)
        logits = ofa_loss(
            guide.logits.detach(), learner.logits, labels, spec.epsilon, spec.temperature
        )
        return spec.feature_weight * features + spec.logit_weight * logits


class Connector(nn.Module):
    """A patch embedding and one attention block."""

    def __init__(self, source: Shape, target: Shape) -> None:
        super().__init__()
        ratio = min(source.height // target.height, source.width // target.width)
        patch = min(max(ratio, 1), LARGEST_PATCH)
        self.grid = patch * target.height, patch * target.width
        self.embed = nn.Conv2d(source.channels, target.channels, patch, stride=patch)
        self.attend = AttentionBlock(target.channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.attend(self.embed(resize(x, self.grid)))


class Fbt(Method):
    student_need = "maps"

    def __init__(self, spec: FbtSpec, pair: Pair) -> None:
        super().__init__(pair)
        student, teacher = self.stages(pair.student), self.stages(pair.teacher)
        # The CNN comes first in F, and between two of a kind the student does.
        front, back = student, teacher
        if teacher.convolutional and not student.convolutional:
            front, back = back, front
        try:
            inlet = find_inlets(back)[-1]
        except NoInlet:
            front, back = back, front
            inlet = find_inlets(back)[-1]
        self.ends_in_teacher = back is teacher
        self.teacher_need = "pooled" if back is teacher else "maps"
        self.source = pair_stages(len(front), len(back))[inlet.number - 1]
        shape = front[self.source].shape
        # A teacher's map can be so large that the student's residual blocks would not alter it.
        self.standardiser = Standardiser(shape.channels, active=front is teacher)
        self.connector = Connector(shape, inlet.layout.shape)
        self.crossing = Crossing(inlet)
        self.direct = Transfer(spec, teacher.width, student.width)
        self.to_fused = Transfer(spec, teacher.width, back.width)
        self.from_fused = Transfer(spec, back.width, student.width)

    def forward(self, student: Outputs, teacher: Outputs, inputs: Inputs) -> dict[str, Tensor]:
        front = student if self.ends_in_teacher else teacher
        fused = self.crossing(self.connector(self.standardiser(front.maps[self.source].float())))
        student = student._replace(pooled=self.stages(self.pair.student).pool(student))
        labels = inputs.labels(teacher.logits)
        return {
            "direct": self.direct(teacher, student, labels),
            "to_fused": self.to_fused(teacher, fused, labels),
            "from_fused": self.from_fused(fused, student, labels),
        }

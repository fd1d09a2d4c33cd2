"""FitNets (Romero et al., 2015), at every stage and with KD, as PAT's authors run it.

L = CE + KL(p‖q) + Σ_stages MSE(resized 1×1 convolution of the student's map, teacher's map)
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hkd.method_specs import FitnetSpec
from hkd_core.methods.base import Inputs, Method, Pair, pair_stages
from hkd_core.methods.grids import resize, shrink
from hkd_core.methods.kd import kd_loss
from hkd_core.methods.standardiser import Standardiser
from hkd_core.models.outputs import Outputs


class Fitnet(Method):
    student_need = "maps"
    teacher_need = "maps"

    def __init__(self, spec: FitnetSpec, pair: Pair) -> None:
        super().__init__(pair)
        self.spec = spec
        student, teacher = self.stages(pair.student), self.stages(pair.teacher)
        self.sources = pair_stages(len(student), len(teacher))
        self.regressors = nn.ModuleList(
            nn.Conv2d(student[source].shape.channels, stage.shape.channels, 1)
            for source, stage in zip(self.sources, teacher, strict=True)
        )
        self.standardisers = nn.ModuleList(
            Standardiser(stage.shape.channels, spec.standardise) for stage in teacher
        )

    def forward(self, student: Outputs, teacher: Outputs, inputs: Inputs) -> dict[str, Tensor]:
        spec, errors = self.spec, []
        for number, source in enumerate(self.sources):
            target = self.standardisers[number](teacher.maps[number].float())
            grid = target.shape[2], target.shape[3]
            # The convolution commutes with resizing, so it runs on the smaller grid.
            guess = self.regressors[number](shrink(student.maps[source], grid))
            errors.append(F.mse_loss(resize(guess.float(), grid), target))
        return {
            "kd": spec.kd_weight * kd_loss(teacher.logits, student.logits, spec.temperature),
            "features": spec.feature_weight * torch.stack(errors).sum(),
        }

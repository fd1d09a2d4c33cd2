"""Redundancy suppression distillation (ICCV 2025).

L = CE + λ·[Σ_i (C_ii − 1)² + κ·Σ_{i≠j} C_ij²], where C holds the correlations, across the batch,
of the student's projected features with the teacher's.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hkd.method_specs import RsdSpec
from hkd_core.methods.base import Inputs, Method, Pair
from hkd_core.models.outputs import Outputs


def rsd_terms(ours: Tensor, theirs: Tensor) -> tuple[Tensor, Tensor]:
    """Σ_i (C_ii − 1)² and Σ_{i≠j} C_ij², for two N×D batches. A constant feature has C = 0."""
    with torch.autocast(ours.device.type, enabled=False):
        ours, theirs = (
            F.normalize(x - x.mean(dim=0), dim=0, eps=1e-6) for x in (ours.float(), theirs.float())
        )
        pearson = ours.T @ theirs
        matching = pearson.diagonal()
        return (matching - 1).square().sum(), pearson.square().sum() - matching.square().sum()


class Rsd(Method):
    student_need = "maps"
    teacher_need = "pooled"

    def __init__(self, spec: RsdSpec, pair: Pair) -> None:
        super().__init__(pair)
        self.spec = spec
        width = self.stages(pair.student).width
        # Batch norm and the correlation would each cancel a bias.
        self.projector = nn.Sequential(
            nn.Linear(width, 2 * width, bias=False),
            nn.BatchNorm1d(2 * width),
            nn.GELU(),
            nn.Linear(2 * width, self.stages(pair.teacher).width, bias=False),
        )

    def forward(self, student: Outputs, teacher: Outputs, inputs: Inputs) -> dict[str, Tensor]:
        assert teacher.pooled is not None
        ours = self.projector(self.stages(self.pair.student).pool(student))
        invariance, redundancy = rsd_terms(ours, teacher.pooled)
        return {
            "invariance": self.spec.weight * invariance,
            "redundancy": self.spec.weight * self.spec.redundancy_weight * redundancy,
        }

"""Classic distillation (Hinton et al., 2015), with logit standardisation (Sun et al., 2024)."""

import torch.nn.functional as F
from torch import Tensor

from hkd.method_specs import KdSpec
from hkd_core.methods.base import Inputs, Method, Pair
from hkd_core.models.outputs import Outputs


def kd_loss(teacher_logits: Tensor, student_logits: Tensor, temperature: float) -> Tensor:
    """T²·KL(p‖q), averaged over the batch."""
    log_p = F.log_softmax(teacher_logits.float() / temperature, dim=1)
    log_q = F.log_softmax(student_logits.float() / temperature, dim=1)
    return temperature**2 * F.kl_div(log_q, log_p, reduction="batchmean", log_target=True)


class Kd(Method):
    def __init__(self, spec: KdSpec, pair: Pair) -> None:
        super().__init__(pair)
        self.spec = spec

    def forward(self, student: Outputs, teacher: Outputs, inputs: Inputs) -> dict[str, Tensor]:
        p, q = teacher.logits.float(), student.logits.float()
        if self.spec.standardise:
            p, q = F.layer_norm(p, p.shape[1:]), F.layer_norm(q, q.shape[1:])
        return {"kd": self.spec.weight * kd_loss(p, q, self.spec.temperature)}

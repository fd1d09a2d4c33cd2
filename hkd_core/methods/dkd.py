"""Decoupled knowledge distillation (Zhao et al., 2022).

L = CE + T²·[α·KL on (label, rest) + β·KL among the other classes]
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from hkd.method_specs import DkdSpec
from hkd_core.methods.base import Inputs, Method, Pair
from hkd_core.models.outputs import Outputs


def decoupled_divergences(log_p: Tensor, log_q: Tensor) -> tuple[Tensor, Tensor]:
    """Both divergences for each class as the label, N×classes, so that labels may be soft.

    A sum over the other classes is the whole less the label's part. That would cancel for the
    top class of a confident model, whose sum is therefore taken directly.
    """
    p, ratio = log_p.exp(), log_p - log_q
    log_rest = _log_rest(log_p)
    rest_ratio = log_rest - _log_rest(log_q)
    target = p * ratio + log_rest.exp() * rest_ratio

    top = _top(log_p)
    without_top = F.softmax(log_p.masked_fill(top, -torch.inf), dim=1)
    mean_ratio = torch.where(
        top,
        (without_top * ratio).sum(dim=1, keepdim=True),
        ((p * ratio).sum(dim=1, keepdim=True) - p * ratio) / (1 - p.masked_fill(top, 0)),
    )
    return target, mean_ratio - rest_ratio


def _top(log_p: Tensor) -> Tensor:
    return torch.arange(log_p.shape[1], device=log_p.device) == log_p.argmax(dim=1, keepdim=True)


def _log_rest(log_p: Tensor) -> Tensor:
    """log(1 − p)."""
    top = _top(log_p)
    others = log_p.masked_fill(top, -torch.inf)
    return torch.where(top, others.logsumexp(dim=1, keepdim=True), torch.log1p(-others.exp()))


class Dkd(Method):
    def __init__(self, spec: DkdSpec, pair: Pair) -> None:
        super().__init__(pair)
        self.spec = spec

    def forward(self, student: Outputs, teacher: Outputs, inputs: Inputs) -> dict[str, Tensor]:
        spec, labels = self.spec, inputs.labels(teacher.logits)
        log_p, log_q = (
            F.log_softmax(side.logits.float() / spec.temperature, dim=1)
            for side in (teacher, student)
        )
        target, others = (
            spec.temperature**2 * (labels * divergence).sum(dim=1).mean()
            for divergence in decoupled_divergences(log_p, log_q)
        )
        return {"target": spec.target_weight * target, "others": spec.others_weight * others}

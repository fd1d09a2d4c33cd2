"""DIST (Huang et al., 2022): probabilities need only correlate with the teacher's.

L = CE + T²·(2 − r₁ − r₂), with r₁ over the classes of an image and r₂ over the images of a class.
"""

import torch.nn.functional as F
from torch import Tensor

from hkd.method_specs import DistSpec
from hkd_core.methods.base import Inputs, Method, Pair
from hkd_core.models.outputs import Outputs


def correlation(p: Tensor, q: Tensor, dim: int) -> Tensor:
    """Pearson's r along `dim`, averaged over the other. It is 0 where either is constant."""
    p, q = (x - x.mean(dim, keepdim=True) for x in (p, q))
    return F.cosine_similarity(p, q, dim).mean()


class Dist(Method):
    def __init__(self, spec: DistSpec, pair: Pair) -> None:
        super().__init__(pair)
        self.spec = spec

    def forward(self, student: Outputs, teacher: Outputs, inputs: Inputs) -> dict[str, Tensor]:
        spec = self.spec
        p, q = (F.softmax(x.logits.float() / spec.temperature, dim=1) for x in (teacher, student))
        return {
            "inter": spec.inter_weight * spec.temperature**2 * (1 - correlation(p, q, dim=1)),
            "intra": spec.intra_weight * spec.temperature**2 * (1 - correlation(p, q, dim=0)),
        }

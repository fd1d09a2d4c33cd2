"""What every method is given, and what it returns."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from hkd_core.models.network import Network
from hkd_core.models.stages import NoStages, Outputs, Stages

Need = Literal["logits", "maps"]


@dataclass(frozen=True)
class Pair:
    """Not a module, so that a method can hold it without owning the two models."""

    teacher: Network
    student: Network
    classes: int


class Method(nn.Module):
    """Owns its trainable parts, and turns the two models' outputs into named loss terms."""

    student_need: Need = "logits"
    teacher_need: Need = "logits"
    """Of the untouched teacher."""

    def __init__(self, pair: Pair) -> None:
        super().__init__()
        self.pair = pair
        pair.teacher.requires_grad_(False).eval()
        self._stages: dict[Network, Stages] = {}

    def stages(self, network: Network) -> Stages:
        if network not in self._stages:
            try:
                self._stages[network] = Stages(network)
            except NoStages as error:
                raise NoStages(f"{network.name}: {error}") from error
        return self._stages[network]

    def run_student(self, images: Tensor) -> Outputs:
        return self._run(self.pair.student, self.student_need, images)

    @torch.no_grad()
    def run_teacher(self, images: Tensor) -> Outputs:
        return self._run(self.pair.teacher, self.teacher_need, images)

    def _run(self, network: Network, need: Need, images: Tensor) -> Outputs:
        return self.stages(network).run(images) if need == "maps" else Outputs(network(images))

    def forward(self, student: Outputs, teacher: Outputs, images: Tensor) -> dict[str, Tensor]:
        """Weighted loss terms. `images` is the teacher's input, for a pass of the method's own."""
        raise NotImplementedError

"""What every method is given, and what it returns."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hkd_core.models.layout import Shape
from hkd_core.models.network import Network
from hkd_core.models.outputs import Outputs
from hkd_core.models.stages import NoStages, Stages

# The teacher's features are rounded to this whether or not they are stored, so both train alike.
STORED_FEATURES = torch.bfloat16


@dataclass(frozen=True)
class Pair:
    """Not a module, so that a method can hold it without owning the two models."""

    teacher: Network
    student: Network
    classes: int


class Inputs(NamedTuple):
    """What a method may need of a step, beside the two models' outputs."""

    images: Tensor
    """The teacher's, for a pass of the method's own."""
    targets: Tensor
    """N×classes. The row of an unlabelled image is zero."""
    step: int = 0

    def labels(self, teacher_logits: Tensor) -> Tensor:
        """`targets`, in which an unlabelled image has the teacher's top class."""
        missing = 1 - self.targets.sum(dim=1, keepdim=True)
        return self.targets.scatter_add(1, teacher_logits.argmax(dim=1, keepdim=True), missing)


def pair_stages(sources: int, targets: int) -> list[int]:
    """For each of `targets` stages, which of `sources` is as deep, counted from the deep end."""
    depths: list[int] = torch.linspace(sources - 1, 0, targets).round().long().tolist()
    return depths[::-1]


class Method(nn.Module):
    """Owns its trainable parts, and turns the two models' outputs into named loss terms."""

    student_need: Literal["logits", "maps"] = "logits"
    teacher_need: Literal["logits", "pooled", "last_map", "maps"] = "logits"
    """Of the untouched teacher, beside its logits. All but `maps` can be stored."""

    def __init__(self, pair: Pair) -> None:
        super().__init__()
        self.pair = pair
        pair.teacher.requires_grad_(False).eval()
        self._stages: dict[Network, Stages] = {}
        self.last_teacher_map: Shape | None = None
        with suppress(NoStages):
            stages = self.stages(pair.teacher)
            self.last_teacher_map = stages[stages.last].shape

    def stages(self, network: Network) -> Stages:
        if network not in self._stages:
            try:
                self._stages[network] = Stages(network)
            except NoStages as error:
                raise NoStages(f"{network.name}: {error}") from error
        return self._stages[network]

    def run_student(self, images: Tensor) -> Outputs:
        """Maps of views that are still growing are enlarged to the size that they will have."""
        if self.student_need == "logits":
            return Outputs(self.pair.student(images))
        stages = self._stages[self.pair.student]
        logits, maps, top, _ = stages.run(images)
        maps = [_resize(x, stage.shape.grid) for x, stage in zip(maps, stages, strict=True)]
        if stages.top and top is not None:
            top = _resize(top, stages.top.grid)
        return Outputs(logits, maps, top)

    @torch.no_grad()
    def run_teacher(self, images: Tensor) -> Outputs:
        """Unless the method needs all maps, it gets the last alone, as that is stored."""
        if self.last_teacher_map is None:
            return Outputs(self.pair.teacher(images).float())
        stages = self.stages(self.pair.teacher)
        outputs = stages.run(images)
        maps, pooled = outputs.maps, stages.pool(outputs).to(STORED_FEATURES)
        if self.teacher_need != "maps":
            maps = [maps[stages.last].to(STORED_FEATURES, memory_format=torch.channels_last)]
        return Outputs(outputs.logits.float(), maps, pooled=pooled)

    def forward(self, student: Outputs, teacher: Outputs, inputs: Inputs) -> dict[str, Tensor]:
        """Weighted loss terms, in float32."""
        raise NotImplementedError

    def attention_map(self, images: Iterable[Tensor]) -> dict[str, Any] | None:
        """For the report, from batches of the student's images, if the method has one."""
        return None


def _resize(x: Tensor, grid: tuple[int, int]) -> Tensor:
    return x if x.shape[2:] == grid else F.interpolate(x, grid, mode="bilinear")

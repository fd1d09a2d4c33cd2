"""Function-consistent feature distillation (Liu et al., 2023).

L = CE + Σ_bridges MSE(bridged student, teacher) + Σ_{drawn paths} KL(p‖path). A path from the
student into the teacher also adds the MSE after each of the teacher's remaining stages.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hkd.method_specs import FcfdSpec
from hkd_core.methods.base import Inputs, Method, Pair, pair_stages
from hkd_core.methods.crossing import Crossing
from hkd_core.methods.kd import kd_loss
from hkd_core.methods.layers import Bridge
from hkd_core.methods.standardiser import Standardiser
from hkd_core.models.inlets import Inlet, find_inlets, watching
from hkd_core.models.outputs import Outputs
from hkd_core.models.stages import Stages


class Path(nn.Module):
    """From the end of a stage of `front` into the next stage of the other model."""

    def __init__(self, front: Stages, inlet: Inlet) -> None:
        super().__init__()
        self.source = pair_stages(len(front), len(inlet.stages))[inlet.number - 1]
        self.bridge = Bridge(front[self.source].shape.channels, inlet.layout.shape)
        self.crossing = Crossing(inlet)

    def forward(self, front: Outputs) -> Tensor:
        """The bridged map, which `crossing` takes on."""
        return self.bridge(front.maps[self.source])


class Fcfd(Method):
    student_need = "maps"
    teacher_need = "maps"

    def __init__(self, spec: FcfdSpec, pair: Pair) -> None:
        super().__init__(pair)
        self.spec = spec
        student, self.teacher = self.stages(pair.student), self.stages(pair.teacher)
        self.inlets = find_inlets(self.teacher)
        self.into_teacher = nn.ModuleList(Path(student, inlet) for inlet in self.inlets)
        self.into_student = nn.ModuleList(Path(self.teacher, i) for i in find_inlets(student))
        self.at_stages = nn.ModuleList(
            Standardiser(stage.shape.channels, spec.standardise) for stage in self.teacher
        )
        self.at_inlets = nn.ModuleList(
            Standardiser(inlet.layout.shape.channels, spec.standardise) for inlet in self.inlets
        )
        self.seed = int(torch.randint(2**31, ()))

    def run_teacher(self, images: Tensor) -> Outputs:
        """The map of each stage, and then the input at each inlet, which may have been pooled."""
        with watching(self.teacher, [inlet.number for inlet in self.inlets]) as seen:
            logits, maps, *_ = super().run_teacher(images)
        return Outputs(logits, [*maps, *(i.layout.to_map(seen[i.number]) for i in self.inlets)])

    def draw(self, step: int) -> list[nn.Module]:
        """A function of the step: no wait for the device, and the same in a resumed job."""
        paths = [*self.into_teacher, *self.into_student]
        generator = torch.Generator().manual_seed(self.seed + step)
        order = torch.randperm(len(paths), generator=generator).tolist()
        # Memory is estimated from the first step, so that takes the longest paths into the teacher.
        return ([paths[number] for number in order] if step else paths)[: self.spec.paths]

    def forward(self, student: Outputs, teacher: Outputs, inputs: Inputs) -> dict[str, Tensor]:
        spec, drawn = self.spec, self.draw(inputs.step)
        features, function, answers = [], [teacher.logits.new_zeros(())], []
        entering = teacher.maps[len(self.teacher) :]
        path: Any
        standardiser: Any
        for path, inlet, standardiser, target in zip(
            self.into_teacher, self.inlets, self.at_inlets, entering, strict=True
        ):
            bridged = path(student)
            features.append(F.mse_loss(bridged, standardiser(target.float())))
            if path in drawn:
                logits, maps, *_ = path.crossing(standardiser.restore(bridged))
                answers.append(logits)
                theirs = teacher.maps[inlet.number : len(self.teacher)]
                if path.crossing.has_batch_norm:
                    # By other statistics than the path's, even a perfect bridge would be far off.
                    with torch.no_grad():
                        theirs = path.crossing(target.clone()).maps
                for stage, (x, y) in enumerate(zip(maps, theirs, strict=True), start=inlet.number):
                    wanted = self.at_stages[stage](y.float())
                    function.append(F.mse_loss(self.at_stages[stage](x.float()), wanted))
        for path in self.into_student:
            if path in drawn:
                answers.append(path.crossing(path(teacher)).logits)
        crossed = [kd_loss(teacher.logits, logits, spec.temperature) for logits in answers]
        return {
            "features": spec.feature_weight * torch.stack(features).sum(),
            "function": spec.function_weight * torch.stack(function).sum(),
            "crossed": spec.crossed_weight * torch.stack(crossed).sum(),
        }

    def get_extra_state(self) -> int:
        return self.seed

    def set_extra_state(self, state: int) -> None:
        self.seed = state

"""Perspective-Aware Teaching (ICCV 2025, arXiv 2501.08885).

L = CE + α·KL(p‖q) + β·L_FD + γ·KL(p‖p′), where p′ is the prompted teacher and L_FD is the
hierarchical context loss between the aligned student and the prompted teacher, over all stages.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from hkd.method_specs import PatSpec
from hkd_core.methods.base import Method, Pair
from hkd_core.methods.kd import kd_loss
from hkd_core.methods.pat.aligners import MapAligner, TokenAligner
from hkd_core.methods.pat.attention import RegionAwareAttention
from hkd_core.methods.pat.context import HierarchicalContextLoss
from hkd_core.methods.pat.prompts import AdaptiveFeedbackPrompt
from hkd_core.models.layout import Shape
from hkd_core.models.stages import NoStages, Outputs


class Pat(Method):
    student_need = "maps"

    def __init__(self, spec: PatSpec, pair: Pair) -> None:
        super().__init__(pair)
        self.spec = spec
        self.teacher_need = "logits" if spec.afp else "maps"
        self.trains_through_teacher = spec.afp and spec.prompt_every == 1
        self.teacher = self.stages(pair.teacher)
        shapes = [stage.shape for stage in self.stages(pair.student)]
        self.attention = None
        if spec.raa:
            side = math.isqrt(spec.queries // 4)
            self.attention = RegionAwareAttention(shapes, side, spec.width)
            shapes = [Shape(spec.width, side, side)] * len(shapes)
        # The student stage for each teacher stage, counted from the deep end.
        depths = torch.linspace(len(shapes) - 1, 0, len(self.teacher))
        self.sources: list[int] = depths.round().long().tolist()[::-1]
        self.aligners = nn.ModuleList()
        self.losses = nn.ModuleList()
        self.prompts = nn.ModuleDict()
        for number, (stage, source) in enumerate(zip(self.teacher, self.sources, strict=True)):
            aligner = TokenAligner if stage.holds_tokens else MapAligner
            self.aligners.append(aligner(shapes[source], stage.shape))
            self.losses.append(HierarchicalContextLoss(stage.shape.grid))
            if spec.afp and stage.layout:
                feedback = stage.shape if spec.feedback else None
                self.prompts[str(number)] = AdaptiveFeedbackPrompt(stage.layout.shape, feedback)
        if spec.afp and not self.prompts:
            raise NoStages(f"{pair.teacher.name}: it has no place for a prompt")
        self.standardisers = nn.ModuleList(
            Standardiser(stage.shape.channels) if spec.standardise else nn.Identity()
            for stage in self.teacher
        )

    def consults_teacher(self, step: int) -> bool:
        return not self.spec.afp or step % self.spec.prompt_every == 0

    def forward(
        self, student: Outputs, teacher: Outputs | None, images: Tensor
    ) -> dict[str, Tensor]:
        """Without `teacher` the prompts do not train, and p′ stands in for p."""
        spec = self.spec
        if teacher and not spec.afp:
            prompted = teacher
        else:
            with torch.set_grad_enabled(teacher is not None):
                prompted = self.teacher.run(images, self._prompt)
        regions = student.maps if self.attention is None else self.attention(student.maps)
        features = []
        for number, source in enumerate(self.sources):
            target = self.standardisers[number](prompted.maps[number].float())
            difference = self.aligners[number](regions[source]) - target
            features.append(self.losses[number](difference))
            if str(number) in self.prompts:
                prompt: Any = self.prompts[str(number)]
                prompt.remember(difference)
        p = (teacher or prompted).logits
        terms = {
            "kd": spec.kd_weight * kd_loss(p, student.logits, spec.temperature),
            "features": spec.feature_weight * torch.stack(features).sum(),
        }
        if spec.afp and teacher:
            drift = kd_loss(p, prompted.logits, spec.temperature)
            terms["regulariser"] = spec.regulariser_weight * drift
        return terms

    def _prompt(self, number: int, x: Tensor) -> Tensor:
        offset: Tensor = self.prompts[str(number)](x)
        return offset


class Standardiser(nn.Module):
    """Gives each channel the mean 0 and deviation 1 that it has in the first batch.

    Stages differ in scale by orders of magnitude, and the largest would drown every other term.
    The first batch is still unprompted, and fixed statistics leave the prompts nothing to game.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(channels, 1, 1))
        self.fitted = False

    def forward(self, x: Tensor) -> Tensor:
        if not self.fitted:
            variance, mean = torch.var_mean(x.detach(), dim=(0, 2, 3), correction=0)
            # The floor keeps a channel that this batch leaves quiet from being blown up.
            floor = 0.1 * variance.median() + 1e-3 * variance.mean() + 1e-8
            self.mean.copy_(mean[:, None, None])
            self.scale.copy_((variance + floor).rsqrt()[:, None, None])
            self.fitted = True
        return torch.addcmul(-self.mean * self.scale, x, self.scale)

    def get_extra_state(self) -> bool:
        return self.fitted

    def set_extra_state(self, state: bool) -> None:
        self.fitted = state

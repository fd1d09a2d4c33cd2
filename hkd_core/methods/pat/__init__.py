"""Perspective-Aware Teaching (ICCV 2025, arXiv 2501.08885).

L = CE + α·KL(p‖q) + β·L_FD + γ·KL(p‖p′), where p′ is the prompted teacher and L_FD is the
hierarchical context loss between the aligned student and the prompted teacher, over all stages.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from hkd.method_specs import PatSpec
from hkd_core.methods.base import Inputs, Method, Pair, pair_stages
from hkd_core.methods.context import HierarchicalContextLoss
from hkd_core.methods.kd import kd_loss
from hkd_core.methods.pat.aligners import MapAligner, TokenAligner
from hkd_core.methods.pat.attention import RegionAwareAttention
from hkd_core.methods.pat.prompts import AdaptiveFeedbackPrompt
from hkd_core.methods.standardiser import Standardiser
from hkd_core.models.layout import Shape
from hkd_core.models.outputs import Outputs, join
from hkd_core.models.stages import NoStages

# Over three, since the trial estimates memory from batches of two and three.
LEAST_PROMPT_IMAGES = 4


class Pat(Method):
    student_need = "maps"

    def __init__(self, spec: PatSpec, pair: Pair) -> None:
        super().__init__(pair)
        self.spec = spec
        self.teacher_need = "logits" if spec.afp else "maps"
        self.teacher = self.stages(pair.teacher)
        shapes = [stage.shape for stage in self.stages(pair.student)]
        self.attention = None
        if spec.raa:
            side = math.isqrt(spec.queries // 4)
            self.attention = RegionAwareAttention(shapes, side, spec.width)
            shapes = [Shape(spec.width, side, side)] * len(shapes)
        self.sources = pair_stages(len(shapes), len(self.teacher))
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

    def forward(self, student: Outputs, teacher: Outputs, inputs: Inputs) -> dict[str, Tensor]:
        spec = self.spec
        prompted = self._run_prompted(inputs.images) if spec.afp else teacher
        regions = student.maps if self.attention is None else self.attention(student.maps)
        features = []
        for number, source in enumerate(self.sources):
            target = self.standardisers[number](prompted.maps[number].float())
            difference = self.aligners[number](regions[source]) - target
            features.append(self.losses[number](difference))
            if str(number) in self.prompts:
                prompt: Any = self.prompts[str(number)]
                prompt.remember(difference)
        terms = {
            "kd": spec.kd_weight * kd_loss(teacher.logits, student.logits, spec.temperature),
            "features": spec.feature_weight * torch.stack(features).sum(),
        }
        if spec.afp:
            drift = kd_loss(teacher.logits, prompted.logits, spec.temperature)
            terms["regulariser"] = spec.regulariser_weight * drift
        return terms

    @torch.no_grad()
    def attention_map(self, images: Iterable[Tensor]) -> dict[str, Any] | None:
        if self.attention is None:
            return None
        weights = [self.attention.weights(self.run_student(batch).maps) for batch in images]
        return self.attention.summarise(torch.cat(weights))

    def _run_prompted(self, images: Tensor) -> Outputs:
        """Only the first images send gradients back through the teacher."""
        count = max(math.ceil(len(images) / self.spec.prompt_every), LEAST_PROMPT_IMAGES)
        parts = [self.teacher.run(images[:count], self._prompt)]
        if count < len(images):
            with torch.no_grad():
                parts.append(self.teacher.run(images[count:], self._prompt))
        return join(parts)

    def _prompt(self, number: int, x: Tensor) -> Tensor:
        offset: Tensor = self.prompts[str(number)](x)
        return offset

"""Spatial-frequency joint-aware distillation (ECCV 2026, arXiv 2607.01906).

L = CE + L_low + Σ_j L_high,j + L_reconstruction + KL(teacher‖new head), where each L is InfoNCE
between Gaussian-masked Fourier amplitudes of the teacher's and the refined student's bands.
To that we add KL on the student's own logits, and direct terms on its map and pooled features.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hkd.method_specs import SfkdSpec
from hkd_core.methods.base import Inputs, Method, Pair
from hkd_core.methods.grids import shrink, to_tokens
from hkd_core.methods.kd import kd_loss
from hkd_core.methods.sfkd.refinement import SpectralRefinement
from hkd_core.methods.sfkd.spectra import frequency_loss, gaussian_mask, high_pass_mask
from hkd_core.methods.sfkd.wavelet import Haar
from hkd_core.models.outputs import Outputs


def direct_loss(guess: Tensor, target: Tensor) -> Tensor:
    """The mean cosine distance of …×C features. Amplitudes alone say nothing of place or sign.

    A few positions and channels of a teacher's map dwarf the rest, so both are standardised.
    """
    even = F.layer_norm(target.flatten(0, -2), target.shape[-1:])
    even = F.normalize(F.batch_norm(even, None, None, training=True))
    guess = guess.flatten(0, -2).float()
    # Dividing last spares the backward pass a normalised copy of `guess`.
    return 1 - ((guess * even).sum(dim=1) / guess.norm(dim=1).clamp(min=1e-8)).mean()


class Sfkd(Method):
    student_need = "maps"
    teacher_need = "last_map"

    def __init__(self, spec: SfkdSpec, pair: Pair) -> None:
        super().__init__(pair)
        self.spec = spec
        both = self.stages(pair.student), self.stages(pair.teacher)
        student, teacher = (stages[stages.last].shape for stages in both)
        self.student_stage = both[0].last
        # The coarser grid, since upsampling adds no detail and would leave high bands empty.
        self.grid = min(student.height, teacher.height), min(student.width, teacher.width)
        levels = spec.levels or (2 if min(self.grid) >= 14 else 1)
        self.padding = 0, -self.grid[1] % 2**levels, 0, -self.grid[0] % 2**levels
        padded = self.grid[0] + self.padding[3], self.grid[1] + self.padding[1]
        self.haar = Haar(padded, levels)
        self.projector = nn.Sequential(
            nn.Conv2d(student.channels, spec.width, 1, bias=False), nn.BatchNorm2d(spec.width)
        )
        self.refinement = SpectralRefinement(spec.width, padded, levels, spec.lcr, spec.gtr)
        # Without a bias it commutes with the wavelet, so it serves bands and reconstruction alike.
        self.widen = nn.Linear(spec.width, teacher.channels, bias=False)
        self.head = nn.Sequential(
            nn.LayerNorm(teacher.channels), nn.Linear(teacher.channels, pair.classes)
        )
        # Where the student widens its last map for its head, the direct term reads the wider one.
        top = both[0].top if self.student_stage == len(both[0]) - 1 else None
        self.reads_top = top is not None
        self.direct = nn.Linear((top or student).channels, teacher.channels)
        ours, theirs = (stages.width for stages in both)
        self.pooled = nn.Sequential(nn.BatchNorm1d(ours), nn.Linear(ours, theirs))

    def forward(self, student: Outputs, teacher: Outputs, inputs: Inputs) -> dict[str, Tensor]:
        spec = self.spec
        taught = shrink(teacher.maps[0].float(), self.grid)
        target = F.pad(taught, self.padding)
        last = shrink(student.maps[self.student_stage], self.grid)
        top = shrink(student.top, self.grid) if self.reads_top and student.top is not None else last
        guess, projected = self.direct(to_tokens(top)), self.projector(last)
        target_low, target_highs = self.haar.split(target)
        low, highs = self.refinement(*self.haar.split(F.pad(projected, self.padding)))
        rebuilt = self._widen(self.haar.join(low, highs))

        def loss(ours: Tensor, theirs: Tensor, mask: Tensor | float) -> Tensor:
            return frequency_loss(ours, theirs, mask, spec.contrast_temperature)

        low_loss = loss(self._widen(low), target_low, gaussian_mask(low, spec.sigma))
        high_losses = [
            loss(self._widen(ours), theirs, high_pass_mask(ours, spec.sigma))
            for ours, theirs in zip(highs, target_highs, strict=True)
        ]
        head_logits = self.head(rebuilt.mean(dim=(2, 3)))
        assert teacher.pooled is not None
        pooled = self.pooled(self.stages(self.pair.student).pool(student))
        return {
            "low": spec.low_weight * low_loss,
            "high": spec.high_weight * torch.stack(high_losses).sum(),
            "reconstruction": spec.reconstruction_weight * loss(rebuilt, target, 1.0),
            "head": spec.head_weight * kd_loss(teacher.logits, head_logits, spec.temperature),
            "direct": spec.direct_weight * direct_loss(guess, to_tokens(taught)),
            "pooled": spec.pooled_weight * direct_loss(pooled, teacher.pooled.float()),
            "kd": spec.kd_weight * kd_loss(teacher.logits, student.logits, spec.temperature),
        }

    def _widen(self, x: Tensor) -> Tensor:
        widened: Tensor = self.widen(x.movedim(-3, -1))
        return widened.movedim(-1, -3)

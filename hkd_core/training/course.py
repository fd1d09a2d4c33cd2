"""One phase of training: who learns, from which batches, for how long."""

from dataclasses import dataclass

from hkd.resources import Phase
from hkd_core.data.batches import ScoringBatches, TrainingBatches
from hkd_core.training.lesson import Lesson


@dataclass(frozen=True)
class Course:
    phase: Phase
    lesson: Lesson
    batches: TrainingBatches
    validation: ScoringBatches
    epochs: int
    steps_per_epoch: int
    lr: float
    weight_decay: float
    seed: int
    head_scale: float = 1
    """The classifier's learning rate, as a multiple of `lr`."""

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

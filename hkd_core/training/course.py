"""One phase of training: who learns, from which batches, for how long."""

from dataclasses import dataclass
from typing import Literal

from hkd.resources import Phase
from hkd_core.data.batches import ScoringBatches, TrainingBatches
from hkd_core.training.descent import Descent
from hkd_core.training.lesson import Lesson
from hkd_core.training.stored import StoredBatches, StoredOutputs


@dataclass(frozen=True)
class Course:
    phase: Phase
    lesson: Lesson
    batches: TrainingBatches
    validation: ScoringBatches
    steps: int
    """At most."""
    steps_per_epoch: int
    descent: Descent
    seed: int
    watches: Literal["val", "test"] = "val"
    """The split in `validation`."""
    keeps_last: bool = False
    """Whatever it scores there."""
    grow_from: float = 1
    patience: int | None = None
    stored: StoredOutputs | None = None

    @property
    def source(self) -> TrainingBatches | StoredBatches:
        return self.stored.batches if self.stored else self.batches

"""All that depends on the task: the loss on labels, and the scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from hkd.errors import InvalidInput
from hkd.resources import Score
from hkd.spec import MetricName
from hkd_core.data.batches import ScoringBatches, to_input
from hkd_core.device import Device
from hkd_core.evaluation.answers import Answers, Labels
from hkd_core.evaluation.tally import Tally
from hkd_core.models.network import Network
from hkd_core.training.scorer import Predict, Scorer


class Diverged(InvalidInput):
    def __init__(self, symptom: str) -> None:
        super().__init__(
            "diverged",
            f"training.lr: training diverged: {symptom}. Try a tenth of the learning rate, or "
            "smaller loss weights; in the teacher phase, teacher.adapt linear or another teacher.",
        )


class Scored(NamedTuple):
    score: Score
    predictions: Labels


@dataclass(frozen=True)
class Classification:
    classes: Sequence[str]
    metric: MetricName
    label_smoothing: float
    scorer: Scorer | None = field(default=None, compare=False)
    """Needed only to run a model over a split."""

    def loss(self, logits: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Cross-entropy over the labelled rows."""
        labelled = targets.sum(dim=1, keepdim=True)
        smooth = targets.lerp(labelled / targets.shape[1], self.label_smoothing)
        total = F.cross_entropy(logits.float(), smooth, reduction="sum")
        return {"ce": total / labelled.sum().clamp(min=1)}

    def check(self, terms: dict[str, float]) -> None:
        for name, value in terms.items():
            if not math.isfinite(value):
                raise Diverged(f"the loss term {name} became {value}")
        guessing = math.log(len(self.classes))
        if terms["ce"] > 100 * guessing:
            raise Diverged(
                f"the cross-entropy reached {terms['ce']:.3g}, where guessing gets {guessing:.2g}"
            )

    def score(self, network: Network, batches: ScoringBatches, device: Device) -> Score:
        return self.examine(network, batches, device).score

    def examine(self, network: Network, batches: ScoringBatches, device: Device) -> Scored:
        def predict(images: Tensor) -> Tensor:
            with device.autocast():
                logits: Tensor = network(to_input(images, device.target))
            return logits

        network.eval()
        predictions = self.answers_of(predict, batches, device).predictions
        return self.scored(predictions, batches.labels, network)

    def answers_of(
        self, predict: Predict, batches: ScoringBatches, device: Device, work: str = "scoring"
    ) -> Answers:
        assert self.scorer
        answers = self.scorer.answers(predict, batches, device, work)
        if not np.isfinite(answers.log_loss).all():
            raise Diverged("the model's outputs are not finite")
        return answers

    def scored(self, predictions: Labels, labels: Labels, network: Network) -> Scored:
        return Scored(self.measure(predictions, labels, network.count_parameters()), predictions)

    def measure(self, predictions: Labels, labels: Labels, parameters: int) -> Score:
        tally = Tally.of(predictions, labels, len(self.classes))
        recall = tally.recall()
        return Score(
            top1=tally.score("top1"),
            balanced_accuracy=tally.score("balanced_accuracy"),
            macro_f1=tally.score("macro_f1"),
            worst_class=self.classes[int(np.nanargmin(recall))],
            worst_class_recall=np.nanmin(recall),
            parameters=parameters,
        )

    def headline(self, score: Score) -> float:
        value: float = getattr(score, self.metric)
        return value

    def near_chance(self, score: Score, labels: Labels, surely: bool = False) -> bool:
        """Whether guessing might well have reached this balanced accuracy.

        With `surely`, there must also be enough images of each class to rule out bad luck.
        """
        counts = np.unique_counts(labels).counts
        chance = 1 / (len(counts) if len(counts) > 1 else len(self.classes))
        spread = math.sqrt(chance * (1 - chance) * (1 / counts).sum()) / len(counts)
        gain, useful = score.balanced_accuracy - chance, 0.3 * (1 - chance)
        near = gain < min(max(3 * spread, 0.02), useful)
        return near and (not surely or max(gain, 0) + 2 * spread < useful)

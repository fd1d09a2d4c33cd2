"""All that depends on the task: the loss on labels, and the scores."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from hkd.errors import InvalidInput
from hkd.resources import Score
from hkd.spec import MetricName
from hkd_core.data.batches import ScoringBatches, load, to_input
from hkd_core.device import Device
from hkd_core.models.network import Network


class Diverged(InvalidInput):
    def __init__(self, symptom: str) -> None:
        super().__init__(
            "diverged",
            f"training.lr: training diverged: {symptom}. Try a tenth of the learning rate, or "
            "smaller loss weights; in the teacher phase, teacher.adapt linear or another teacher.",
        )


@dataclass(frozen=True)
class Classification:
    classes: Sequence[str]
    metric: MetricName
    label_smoothing: float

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
        def predict(images: Tensor) -> Tensor:
            with device.autocast():
                logits: Tensor = network(to_input(images, device.target))
            return logits

        network.eval()
        return self.score_with(predict, batches, device, network.count_parameters())

    @torch.no_grad()
    def score_with(
        self,
        predict: Callable[[Tensor], Tensor],
        batches: ScoringBatches,
        device: Device,
        parameters: int,
    ) -> Score:
        """`predict` turns N×H×W×3 bytes into logits."""
        best = [predict(x).max(dim=1) for x in load(batches, range(len(batches)), device)]
        if not torch.cat([top.values for top in best]).isfinite().all():
            raise Diverged("the model's outputs are not finite")
        predictions = torch.cat([top.indices for top in best]).cpu().numpy()
        return self.measure(predictions, batches.labels, parameters)

    def measure(
        self, predictions: NDArray[np.int64], labels: NDArray[np.int64], parameters: int
    ) -> Score:
        """Averages over classes cover those that the split has."""
        hits, actual, predicted = (
            np.bincount(values, minlength=len(self.classes))
            for values in (labels[predictions == labels], labels, predictions)
        )
        present = np.flatnonzero(actual)
        recall = hits[present] / actual[present]
        return Score(
            top1=hits.sum() / len(labels),
            balanced_accuracy=recall.mean(),
            macro_f1=(2 * hits[present] / (actual + predicted)[present]).mean(),
            worst_class=self.classes[present[recall.argmin()]],
            worst_class_recall=recall.min(),
            parameters=parameters,
        )

    def headline(self, score: Score) -> float:
        value: float = getattr(score, self.metric)
        return value

    def near_chance(self, score: Score, labels: NDArray[np.int64], surely: bool = False) -> bool:
        """Whether guessing might well have reached this balanced accuracy.

        With `surely`, there must also be enough images of each class to rule out bad luck.
        """
        counts = np.unique_counts(labels).counts
        chance = 1 / (len(counts) if len(counts) > 1 else len(self.classes))
        spread = math.sqrt(chance * (1 - chance) * (1 / counts).sum()) / len(counts)
        gain, useful = score.balanced_accuracy - chance, 0.3 * (1 - chance)
        near = gain < min(max(3 * spread, 0.02), useful)
        return near and (not surely or max(gain, 0) + 2 * spread < useful)

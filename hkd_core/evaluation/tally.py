"""Three counts for each class, and the metrics as sums over them."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hkd.spec import MetricName
from hkd_core.evaluation.answers import Labels

Counts = NDArray[np.int64]


class Tally(NamedTuple):
    hits: Counts
    actual: Counts
    predicted: Counts

    @classmethod
    def of(cls, predictions: Labels, labels: Labels, classes: int) -> Self:
        counted = labels[predictions == labels], labels, predictions
        return cls(*(np.bincount(values, minlength=classes) for values in counted))

    def recall(self) -> NDArray[np.float64]:
        """NaN where there is nothing to divide by, as in `precision` and `f1`."""
        return _ratio(self.hits, self.actual)

    def precision(self) -> NDArray[np.float64]:
        return _ratio(self.hits, self.predicted)

    def f1(self) -> NDArray[np.float64]:
        return _ratio(2 * self.hits, self.actual + self.predicted)

    def terms(self, metric: MetricName) -> NDArray[np.float64]:
        """Each class's part of the metric. Averages cover the classes that the split has."""
        if metric == "top1":
            return _ratio(self.hits, self.actual.sum())
        return np.nan_to_num(self._averaged(metric)) / np.count_nonzero(self.actual)

    def score(self, metric: MetricName) -> float:
        # Divided once, so that equal counts tie exactly and a perfect score is exactly 1.
        if metric == "top1":
            return float(self.hits.sum() / self.actual.sum())
        return float(self._averaged(metric)[self.actual > 0].mean())

    def _averaged(self, metric: MetricName) -> NDArray[np.float64]:
        return self.recall() if metric == "balanced_accuracy" else self.f1()


def _ratio(part: Counts, whole: Counts | np.int64) -> NDArray[np.float64]:
    ratio: NDArray[np.float64] = part / np.where(whole > 0, whole, np.nan)
    return ratio

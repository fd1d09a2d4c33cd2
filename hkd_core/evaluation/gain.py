"""The student's gain over its baseline, with an interval that is paired by image.

Were the two equally good, their answers on any image could as well have been swapped. So the
variance is the sum, over the images, of the square of half the change that a swap makes to the
gain. For top-1 that is the variance of McNemar's test. It errs on the wide side for a large gain.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from hkd.resources import Gain
from hkd.spec import MetricName
from hkd_core.evaluation.answers import Labels
from hkd_core.evaluation.tally import Tally

CONFIDENCE = 0.95
# A small split may show no disagreement by luck, so the weightiest images count as so many more.
# With 3, it takes six wins and no loss to show a gain in top-1, as in the exact sign test.
UNSEEN_DISAGREEMENTS = 3


def paired_gain(
    student: Labels, baseline: Labels, labels: Labels, classes: int, metric: MetricName
) -> Gain:
    """`student` and `baseline` are the two models' predictions."""
    taught, alone = Tally.of(student, labels, classes), Tally.of(baseline, labels, classes)
    # Rounded, or a tie between two means could come out as a gain of 1e-16.
    value = round(taught.score(metric) - alone.score(metric), 12) + 0.0
    swaps = _changes(alone, baseline, student, labels, metric)
    swaps -= _changes(taught, student, baseline, labels, metric)
    one_hit = Tally(
        np.ones_like(taught.hits), taught.actual, np.minimum(taught.predicted, alone.predicted)
    )
    unseen = np.sort(one_hit.terms(metric)[labels])[-UNSEEN_DISAGREEMENTS:]
    variance = np.square(swaps / 2).sum() + np.square(unseen).sum()
    margin = NormalDist().inv_cdf((1 + CONFIDENCE) / 2) * math.sqrt(variance)
    low, high = max(value - margin, -1), min(value + margin, 1)
    return Gain(
        value=value,
        low=low,
        high=high,
        confidence=CONFIDENCE,
        verdict="helped" if low > 0 else "hurt" if high < 0 else "within_noise",
    )


def _changes(
    tally: Tally, given: Labels, other: Labels, labels: Labels, metric: MetricName
) -> NDArray[np.float64]:
    """For each image, what the score would gain if its answer alone were `other`, not `given`."""
    terms, changes = tally.terms(metric), np.zeros(len(labels))
    for answers, step in ((given, -1), (other, 1)):
        predicted = tally.predicted + step
        if_right = Tally(tally.hits + step, tally.actual, predicted).terms(metric) - terms
        if_wrong = Tally(tally.hits, tally.actual, predicted).terms(metric) - terms
        changes += np.where(answers == labels, if_right[answers], if_wrong[answers])
    return np.where(given == other, 0, changes)

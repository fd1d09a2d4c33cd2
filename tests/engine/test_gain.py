"""The paired interval on the gain over the baseline."""

import math

import numpy as np
import pytest
from sklearn import metrics

from hkd.resources import Result
from hkd.wording import describe_gain
from hkd_core.classification import Classification
from hkd_core.evaluation.gain import paired_gain
from hkd_core.findings import findings

METRICS = {
    "top1": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "macro_f1": lambda *pair: metrics.f1_score(*pair, average="macro"),
}


def draw(random, labels, student, baseline, shared):
    """Two models with these recalls, for all classes or for each, that share some of their luck."""
    classes = labels.max() + 1

    def luck():
        mistakes = (labels + random.integers(1, classes, len(labels))) % classes
        return np.stack([random.random(len(labels)), mistakes])

    first = luck()
    second = np.where(random.random(len(labels)) < shared, first, luck())
    return [
        np.where(chance < np.broadcast_to(recall, classes)[labels], labels, mistakes).astype(int)
        for recall, (chance, mistakes) in ((student, first), (baseline, second))
    ]


def duel(wins, losses, images):
    """Predictions and labels of two classes, with so many images that only one model gets right."""
    labels, place = np.arange(images) % 2, np.arange(images)
    return labels ^ (place >= images - losses), labels ^ (place < wins), labels


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("counts", "student", "baseline", "shared"),
    [
        pytest.param([4, 4], 0.9, 0.6, 0.5, id="eight images"),
        pytest.param([10] * 3, 0.95, 0.9, 1, id="seldom disagreeing"),
        pytest.param([100] * 3, 0.8, 0.8, 0.5, id="equal"),
        pytest.param([100] * 3, 0.85, 0.75, 0.5, id="better"),
        pytest.param([200, 5], [0.97, 0.6], [0.99, 0.3], 0.5, id="a rare class"),
        pytest.param([200, 20], [1, 0.1], [1, 0], 0, id="a class that the baseline ignores"),
        pytest.param([40, 20, 8, 2, 1, 1], 0.6, 0.7, 0.3, id="a long tail"),
        pytest.param([1] * 100, 0.7, 0.6, 0.5, id="one image a class"),
    ],
)
def test_the_interval_covers_the_mean_gain_over_splits(metric, counts, student, baseline, shared):
    random, labels = np.random.default_rng(0), np.repeat(range(len(counts)), counts)
    gains = [
        paired_gain(*draw(random, labels, student, baseline, shared), labels, len(counts), metric)
        for _ in range(400)
    ]
    values, lows, highs = np.array([(gain.value, gain.low, gain.high) for gain in gains]).T
    # 400 draws measure a coverage of 95% to within two points.
    assert np.mean((lows <= values.mean()) & (values.mean() <= highs)) >= 0.93
    if min(counts) >= 100:
        assert np.mean(highs - lows) / 2 == pytest.approx(1.96 * values.std(), rel=0.15)


@pytest.mark.parametrize("metric", METRICS)
def test_the_gain_and_its_margin_match_swapping_each_image_in_turn(metric):
    labels = np.repeat(range(3), [20, 12, 8])
    student, baseline = draw(np.random.default_rng(1), labels, 0.8, 0.6, 0.3)

    def gain_with(swapped):
        pair = np.where(swapped, [baseline, student], [student, baseline])
        return METRICS[metric](labels, pair[0]) - METRICS[metric](labels, pair[1])

    value = gain_with(False)
    swaps = [gain_with(np.arange(40) == n) for n in np.flatnonzero(student != baseline)]
    fewest = min(np.sum(student == 2), np.sum(baseline == 2))
    weightiest = {"top1": 1 / 40, "balanced_accuracy": 1 / 24, "macro_f1": 2 / (8 + fewest) / 3}
    variance = sum(((value - other) / 2) ** 2 for other in swaps) + 3 * weightiest[metric] ** 2
    gain = paired_gain(student, baseline, labels, 3, metric)
    margin = 1.959964 * math.sqrt(variance)
    assert (gain.value, gain.low, gain.high) == pytest.approx(
        (value, value - margin, value + margin), abs=1e-6
    )


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("images", [1, 20, 2000])
def test_models_that_never_disagree_may_still_differ(metric, images):
    gain = paired_gain(*duel(0, 0, images), 3, metric)
    assert (gain.value, gain.low, gain.verdict) == (0, -gain.high, "within_noise")
    # The rule of three: a rate of 3/N shows no case in N one time in twenty.
    assert min(3 / images, 1) <= gain.high <= min(4 / images, 1)


@pytest.mark.parametrize(
    ("wins", "losses", "words", "warns"),
    [
        (6, 0, "Distillation helped: top-1 is 100.0% against 94.0% for the student alone", False),
        (5, 0, "is within noise: top-1 is 100.0% against 95.0% for the student alone (+5.0", True),
        (3, 3, "did not help, though the difference is within noise", True),
        (1, 3, "(-2.0 points, 95% interval -7.2 to +3.2).", True),
        (0, 6, "did not help, and made the student worse", True),
    ],
)
def test_only_a_gain_beyond_noise_goes_without_a_warning(wins, losses, words, warns):
    task, (student, baseline, labels) = Classification("ab", "top1", 0), duel(wins, losses, 100)
    result = Result(
        split="test",
        metric="top1",
        majority_top1=0.5,
        student=task.measure(student, labels, 1),
        baseline=task.measure(baseline, labels, 1),
        gain=paired_gain(student, baseline, labels, 2, "top1"),
    )
    assert words in describe_gain(result)
    assert findings(result, task, labels, []) == [describe_gain(result)] * warns

"""The report's longer scores, against scikit-learn."""

import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.calibration import calibration_curve

from hkd_core.evaluation.answers import collect
from hkd_core.evaluation.details import MOST_CONFUSIONS, MOST_EXAMPLES, details
from hkd_core.evaluation.gain import paired_gain

CLASSES = list("abcdefghijkl")
ALL = {"labels": range(len(CLASSES))}


@pytest.fixture(scope="module")
def case():
    """No image is of `k` or `l`, and none is taken for `a` or `l`."""
    random = np.random.default_rng(0)
    labels = random.integers(10, size=500)
    logits = random.normal(0, 2, (500, 12)) + 3 * np.eye(12)[labels]
    logits[:, [0, 11]] -= 12
    teacher = np.where(random.random(500) < 0.8, labels, 3)
    answers = collect(torch.tensor(logits).split(32), labels, "cpu")
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    return details(answers, teacher, labels, CLASSES), labels, probabilities, teacher


def test_top5_and_agreement(case):
    found, labels, probabilities, teacher = case
    assert found.top5 == metrics.top_k_accuracy_score(labels, probabilities, k=5, **ALL)
    assert found.teacher_agreement == metrics.accuracy_score(teacher, probabilities.argmax(1))


def test_scores_of_each_class(case):
    found, labels, probabilities, _ = case
    expected = metrics.precision_recall_fscore_support(
        labels, probabilities.argmax(1), zero_division=np.nan, **ALL
    )
    rows = [(it.precision, it.recall, it.f1, it.images) for it in found.per_class]
    np.testing.assert_allclose(np.array(rows, float).T, expected)
    assert [it.name for it in found.per_class] == CLASSES
    assert rows[-1] == (None, None, None, 0)


def test_the_commonest_confusions(case):
    found, labels, probabilities, _ = case
    matrix = metrics.confusion_matrix(labels, probabilities.argmax(1), **ALL)
    np.fill_diagonal(matrix, 0)
    commonest = sorted(matrix.flat, reverse=True)[:MOST_CONFUSIONS]
    assert [it.images for it in found.confusions] == commonest
    for it in found.confusions:
        pair = CLASSES.index(it.actual), CLASSES.index(it.predicted)
        assert it.images == matrix[pair]
        assert len(set(it.examples)) == min(it.images, MOST_EXAMPLES)
        assert {(labels[n], probabilities[n].argmax()) for n in it.examples} == {pair}


def test_calibration(case):
    found, labels, probabilities, _ = case
    found, confidence = found.calibration, probabilities.max(1)
    top1, mean = calibration_curve(probabilities.argmax(1) == labels, confidence, n_bins=15)
    counts, edges = np.histogram(confidence, 15, (0, 1))
    full = counts > 0
    np.testing.assert_allclose(
        np.transpose([(it.low, it.high, it.images, it.top1, it.confidence) for it in found.bins]),
        [edges[:-1][full], edges[1:][full], counts[full], top1, mean],
    )
    assert found.expected_error == pytest.approx(np.average(abs(top1 - mean), weights=counts[full]))
    assert found.confidence == pytest.approx(confidence.mean())
    assert found.log_loss == pytest.approx(metrics.log_loss(labels, probabilities, **ALL))
    assert found.brier == pytest.approx(metrics.brier_score_loss(labels, probabilities, **ALL))


def test_equal_logits_earn_no_more_than_guessing():
    labels = np.arange(12)
    found = details(collect([torch.zeros(12, 12)], labels, "cpu"), None, labels, CLASSES)
    assert (found.top5, found.teacher_agreement) == (5 / 12, None)
    assert found.calibration.expected_error == pytest.approx(0)


def test_a_model_that_is_sure_and_wrong_has_finite_scores():
    labels = np.array([0, 1])
    answers = collect([torch.tensor([[1e4, 0], [1e4, 0]])], labels, "cpu")
    found = details(answers, None, labels, "ab").calibration
    assert (found.log_loss, found.brier, found.expected_error) == (5e3, 1, 0.5)
    assert [(it.high, it.images) for it in found.bins] == [(1, 2)]


def test_logits_are_not_kept():
    seen = []

    def batches():
        for _ in range(5):
            assert sum(batch() is not None for batch in seen) <= 1
            seen.append(weakref.ref(logits := torch.eye(4)))
            yield logits

    assert not collect(batches(), np.arange(20) % 4, "cpu").rank.any()


def test_memory_does_not_grow_with_images_times_classes():
    random, classes = np.random.default_rng(0), [str(n) for n in range(5000)]
    labels, student, baseline = random.integers(5000, size=(3, 50_000))
    answers = collect([torch.zeros(50_000, 2)], labels % 2, "cpu")._replace(predictions=student)
    tracemalloc.start()
    try:
        found = details(answers, baseline, labels, classes)
        gain = paired_gain(student, baseline, labels, 5000, "macro_f1")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(found.per_class), gain.verdict) == (5000, "within_noise")
    assert peak < 20e6

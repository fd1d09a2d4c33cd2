import numpy as np
import pytest
from sklearn import metrics

from hkd.resources import Result
from hkd_core.classification import Classification
from hkd_core.findings import findings

TASK = Classification(list("abcde"), "top1", 0)


@pytest.mark.parametrize("seed", range(5))
def test_scores_match_scikit_learn_over_the_classes_present(seed):
    random = np.random.default_rng(seed)
    labels, predictions = random.choice([0, 1, 3, 4], 60), random.integers(5, size=60)
    score = TASK.measure(predictions, labels, 1)
    present = {"labels": [0, 1, 3, 4]}
    recall = metrics.recall_score(labels, predictions, average=None, **present)
    assert score.top1 == pytest.approx(metrics.accuracy_score(labels, predictions))
    assert score.balanced_accuracy == pytest.approx(recall.mean())
    f1 = metrics.f1_score(labels, predictions, average="macro", **present)
    assert score.macro_f1 == pytest.approx(f1)
    assert (score.worst_class, score.worst_class_recall) == ("abde"[recall.argmin()], recall.min())


def test_97_percent_does_not_hide_a_useless_model():
    labels = np.array([0] * 97 + [1] * 3)
    useless = TASK.measure(np.zeros(100, int), labels, 1)
    assert (useless.top1, useless.worst_class, useless.worst_class_recall) == (0.97, "b", 0)
    result = Result(split="val", metric="top1", majority_top1=0.97, student=useless)
    assert "no better than guessing" in findings(result, TASK, labels, [])[0]


def test_a_student_that_overtakes_its_teacher_is_pointed_out():
    labels = np.arange(100) % 5
    perfect = TASK.measure(labels, labels, 1)
    fair = TASK.measure(np.where(np.arange(100) < 20, 0, labels), labels, 1)

    def found(teacher, student):
        fields = {"teacher": teacher, "student": student}
        result = Result(split="test", metric="top1", majority_top1=0.2, **fields)
        return findings(result, TASK, labels, [])

    assert "overtook its teacher (top1 100.0% against 84.0%)" in found(fair, perfect)[0]
    assert found(perfect, fair) == []


def warnings_for(labels, **scores):
    return findings(Result(split="val", metric="top1", majority_top1=0, **scores), TASK, labels, [])


def test_a_perfect_score_on_a_split_that_lacks_classes_says_so():
    labels = np.zeros(60, int)
    (warning,) = warnings_for(labels, student=TASK.measure(labels, labels, 1))
    assert "no image of b, c, d, e" in warning


def test_a_teacher_that_only_guesses_is_pointed_out():
    labels = np.arange(100) % 5
    scores = {
        "student": TASK.measure(labels, labels, 1),
        "teacher": TASK.measure(labels * 0, labels, 1),
    }
    assert "teacher does no better than guessing" in warnings_for(labels, **scores)[0]


@pytest.mark.parametrize(("rare", "sure"), [(3, False), (300, True)])
def test_only_enough_images_of_each_class_make_a_low_score_sure(rare, sure):
    labels = np.array([0] * 300 + [1] * rare)
    score = TASK.measure(labels * 0, labels, 1)
    assert TASK.near_chance(score, labels)
    assert TASK.near_chance(score, labels, surely=True) == sure

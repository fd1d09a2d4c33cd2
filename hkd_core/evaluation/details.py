"""The student's scores at length: too much for a job's result, so they go in its report."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from hkd_core.evaluation.answers import Answers, Labels
from hkd_core.evaluation.calibration import Calibration, calibration
from hkd_core.evaluation.tally import Tally

MOST_CONFUSIONS = 50
MOST_EXAMPLES = 8


class ClassScore(BaseModel):
    """A score with nothing to divide by is None."""

    name: str
    images: int
    precision: float | None
    recall: float | None
    f1: float | None


class Confusion(BaseModel):
    actual: str
    predicted: str
    images: int
    examples: list[int] = []
    """Positions of the first few in the scored split."""


class Details(BaseModel):
    top5: float
    teacher_agreement: float | None
    """The share of images on which the two give the same answer, right or wrong."""
    calibration: Calibration
    confusions: list[Confusion]
    """The commonest first."""
    per_class: list[ClassScore]
    """In output order."""


def details(
    student: Answers, teacher: Labels | None, labels: Labels, classes: Sequence[str]
) -> Details:
    return Details(
        top5=np.mean(student.rank < 5),
        teacher_agreement=None if teacher is None else np.mean(student.predictions == teacher),
        calibration=calibration(student),
        confusions=_confusions(student.predictions, labels, classes),
        per_class=_per_class(Tally.of(student.predictions, labels, len(classes)), classes),
    )


def _confusions(predictions: Labels, labels: Labels, classes: Sequence[str]) -> list[Confusion]:
    """Only the pairs that occur are counted: a full matrix grows with the square of the classes."""
    wrong = np.flatnonzero(predictions != labels)
    mistakes = np.stack([labels, predictions], axis=1)[wrong]
    pairs, counts = np.unique(mistakes, axis=0, return_counts=True)
    return [
        Confusion(
            actual=classes[pairs[n, 0]],
            predicted=classes[pairs[n, 1]],
            images=counts[n],
            examples=wrong[(mistakes == pairs[n]).all(axis=1)][:MOST_EXAMPLES].tolist(),
        )
        for n in np.argsort(-counts, kind="stable")[:MOST_CONFUSIONS]
    ]


def _per_class(tally: Tally, classes: Sequence[str]) -> list[ClassScore]:
    columns = [
        [None if math.isnan(score) else score for score in scores.tolist()]
        for scores in (tally.precision(), tally.recall(), tally.f1())
    ]
    return [
        ClassScore(name=name, images=images, precision=precision, recall=recall, f1=f1)
        for name, images, precision, recall, f1 in zip(classes, tally.actual, *columns, strict=True)
    ]

"""Whether a model is right as often as its probabilities say."""

import numpy as np
from pydantic import BaseModel

from hkd_core.evaluation.answers import Answers

# As in Guo et al., On Calibration of Modern Neural Networks (2017).
BINS = 15


class Bin(BaseModel):
    """The images whose confidence is above `low` and at most `high`."""

    low: float
    high: float
    images: int
    confidence: float
    top1: float


class Calibration(BaseModel):
    expected_error: float
    """The gap between confidence and top-1 in each bin, averaged over the images."""
    confidence: float
    log_loss: float
    brier: float
    bins: list[Bin]
    """Those that are not empty."""


def calibration(answers: Answers) -> Calibration:
    places = np.ceil(answers.confidence * BINS).astype(np.int64) - 1
    bins = []
    for place in np.unique(places):
        inside = places == place
        bins.append(
            Bin(
                low=place / BINS,
                high=(place + 1) / BINS,
                images=inside.sum(),
                confidence=answers.confidence[inside].mean(),
                top1=np.mean(answers.rank[inside] == 0),
            )
        )
    return Calibration(
        expected_error=sum(it.images * abs(it.confidence - it.top1) for it in bins) / len(places),
        confidence=answers.confidence.mean(),
        log_loss=answers.log_loss.mean(),
        brier=answers.brier.mean(),
        bins=bins,
    )

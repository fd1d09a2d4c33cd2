"""A model's logits on a split, cut down batch by batch to a few numbers an image."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Labels = NDArray[np.int64]
"""For each image, a position in the dataset's classes."""


class Answers(NamedTuple):
    predictions: Labels
    rank: NDArray[np.int64]
    """Of the true class, from 0. As in `predictions`, the earlier class wins a tie."""
    confidence: NDArray[np.float64]
    """The probability of the predicted class."""
    log_loss: NDArray[np.float64]
    brier: NDArray[np.float64]


@torch.no_grad()
def collect(batches: Iterable[Tensor], labels: Labels, device: torch.device | str) -> Answers:
    """`batches` are N×classes logits, in the order of `labels`."""
    truth = torch.tensor(labels, device=device)[:, None]
    table = torch.empty(len(Answers._fields), len(labels), dtype=torch.float64, device=device)
    start = 0
    for logits in batches:
        rows = slice(start, start := start + len(logits))
        table[:, rows] = _columns(logits.to(table), truth[rows])
    predictions, rank, *rest = table.cpu().numpy()
    return Answers(predictions.astype(np.int64), rank.astype(np.int64), *rest)


def _columns(logits: Tensor, truth: Tensor) -> Tensor:
    true_logit = logits.gather(1, truth)
    earlier = torch.arange(logits.shape[1], device=logits.device) < truth
    rank = torch.where(earlier, logits >= true_logit, logits > true_logit).sum(dim=1)
    log_loss = logits.logsumexp(dim=1) - true_logit[:, 0]
    probabilities = logits.softmax(dim=1)
    brier = probabilities.square().sum(dim=1) - 2 * (-log_loss).exp() + 1
    return torch.stack([logits.argmax(dim=1), rank, probabilities.amax(dim=1), log_loss, brier])

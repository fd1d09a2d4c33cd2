"""Losses in NumPy and plain loops, which share no code with the methods."""

import numpy as np
from scipy.special import log_softmax, rel_entr, softmax


def array(x):
    return x.detach().double().numpy()


def some_targets(count, classes):
    """A mixed label, an unlabelled image, a label spread over all classes, and hard labels."""
    targets = np.eye(classes)[np.arange(count) % classes]
    targets[0, :2], targets[1], targets[2] = (0.3, 0.7), 0, softmax(np.arange(classes))
    return targets


def expected_over_labels(loss, targets, teacher_logits):
    """The batch's mean of `loss(row, label)`. An unlabelled row takes the teacher's top class."""
    total = 0
    for row, shares in enumerate(targets):
        if shares.any():
            total += sum(share * loss(row, label) for label, share in enumerate(shares))
        else:
            total += loss(row, teacher_logits[row].argmax())
    return total / len(targets)


def ofa(teacher_logits, student_logits, targets, epsilon, labeller=None):
    p, log_q = softmax(array(teacher_logits), 1), log_softmax(array(student_logits), 1)

    def loss(row, y):
        others = sum(p[row, c] ** epsilon * log_q[row, c] for c in range(p.shape[1]) if c != y)
        return -((1 + p[row, y]) ** epsilon - 1) * log_q[row, y] - others

    return expected_over_labels(loss, targets, p if labeller is None else array(labeller))


def kl(teacher_logits, student_logits):
    p, q = (softmax(array(x), axis=1) for x in (teacher_logits, student_logits))
    return rel_entr(p, q).sum() / len(p)


def mse(ours, theirs):
    return np.mean((array(ours) - array(theirs)) ** 2)

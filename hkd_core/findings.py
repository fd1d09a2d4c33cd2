"""What a result's numbers say that a user should not have to work out."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hkd.errors import listing
from hkd.resources import Result
from hkd.wording import describe_gain
from hkd_core.classification import Classification

# Below this, a difference of ten points between two models can be chance.
FEW_IMAGES = 50


def findings(
    result: Result, task: Classification, labels: NDArray[np.int64], may_have_seen: Sequence[str]
) -> list[str]:
    """`labels` are the scored split's. `may_have_seen` names the models that might know it."""
    found = []
    student, metric = task.headline(result.student), result.metric
    if task.near_chance(result.student, labels):
        found.append(
            "The student does no better than guessing. Train for more epochs, start from "
            "pretrained weights, or check the labels."
        )
    elif result.student.worst_class_recall == 0:
        found.append(
            f"The student gets every {result.split} image of {result.student.worst_class} wrong."
        )
    if absent := [task.classes[n] for n in np.setdiff1d(range(len(task.classes)), labels)]:
        found.append(
            f"The {result.split} split has no image of {listing(absent)}, so the scores say "
            "nothing of how well those classes are recognised."
        )
    if result.teacher and task.near_chance(result.teacher, labels):
        found.append(
            f"The teacher does no better than guessing on the {result.split} split, so it "
            "probably taught nothing. Check the labels."
        )
    elif result.teacher and student > task.headline(result.teacher):
        found.append(
            f"The student overtook its teacher ({metric} {student:.1%} against "
            f"{task.headline(result.teacher):.1%}). A stronger teacher may teach it more."
        )
    if result.gain and result.gain.verdict != "helped":
        found.append(str(describe_gain(result)))
    for role in may_have_seen:
        found.append(
            f"The {result.split} split was taken from your training images, and your {role} may "
            "have seen them in its own training, so its score may be too high."
        )
    if len(labels) < FEW_IMAGES:
        found.append(f"The scores are rough: the {result.split} split has {len(labels)} images.")
    return found

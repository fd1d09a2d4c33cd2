"""The losses of FitNet, ReviewKD and RSD against their formulas."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from hkd.method_specs import FitnetSpec, ReviewKdSpec, RsdSpec
from hkd_core.methods.base import Inputs, pair_stages
from hkd_core.methods.rsd import rsd_terms
from tests.support.engine import convnet, lesson_of
from tests.support.formulas import array, kl, mse


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def prepared(spec, teacher, student):
    method = lesson_of(spec, teacher, student).method
    return method, method.run_teacher(teacher.example(6)), method.run_student(student.example(6))


def doubled(x):
    return x.repeat_interleave(2, dim=2).repeat_interleave(2, dim=3)


@pytest.mark.parametrize(
    ("sources", "targets", "expected"),
    [(4, 4, [0, 1, 2, 3]), (2, 4, [0, 0, 1, 1]), (4, 2, [0, 3]), (4, 1, [3]), (1, 3, [0, 0, 0])],
)
def test_stages_are_paired_by_relative_depth(sources, targets, expected):
    assert pair_stages(sources, targets) == expected


@pytest.mark.parametrize(
    ("student_size", "resize"), [(16, doubled), (64, lambda x: F.avg_pool2d(x, 2))]
)
def test_fitnet_is_the_error_after_a_convolution_and_a_resize(student_size, resize):
    spec = FitnetSpec(standardise=False, feature_weight=3, kd_weight=2)
    fitnet, teacher, student = prepared(spec, convnet(3), convnet(3, student_size))
    stages = zip(fitnet.regressors, student.maps, teacher.maps, strict=True)
    expected = {
        "kd": 2 * kl(teacher.logits, student.logits),
        "features": 3 * sum(mse(resize(conv(x)), target) for conv, x, target in stages),
    }
    assert fitnet(student, teacher, None) == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("spec", [FitnetSpec(), ReviewKdSpec(width=8)], ids=lambda spec: spec.name)
def test_the_scale_of_the_teachers_maps_does_not_matter(spec):
    losses = []
    for scale in (1, 100):
        method, teacher, student = prepared(spec, convnet(3), convnet(3))
        teacher = teacher._replace(maps=[scale * x for x in teacher.maps])
        losses.append(method(student, teacher, Inputs(None, None))["features"].item())
    assert losses[0] == pytest.approx(losses[1], 1e-3)


@pytest.mark.parametrize(("step", "ramp"), [(0, 0.25), (2, 0.75), (3, 1), (900, 1)])
def test_reviewkd_blends_from_deep_to_shallow_and_ramps_in(step, ramp):
    spec = ReviewKdSpec(width=8, standardise=False, weight=3, ramp_steps=4)
    review, teacher, student = prepared(spec, convnet(3, 16), convnet(3, 16))
    total, blend = 0, None
    for stage, sides in ((2, [2, 1]), (1, [4, 2, 1]), (0, [8, 4, 2, 1])):
        fusion, bridge = review.fusions[stage], review.bridges[stage]
        x = fusion.reduce(student.maps[stage])
        if blend is not None:
            own, deeper = fusion.gates(torch.cat([x, doubled(blend)], 1)).sigmoid().split(1, 1)
            x = own * x + deeper * doubled(blend)
        blend, pair = x, (bridge.norm(bridge.convolution(x)), teacher.maps[stage])
        errors = [mse(*(F.adaptive_avg_pool2d(m, side) for m in pair)) for side in sides]
        total += np.average(errors, weights=0.5 ** np.arange(len(sides)))
    terms = review(student, teacher, Inputs(None, None, step))
    assert terms == pytest.approx({"features": 3 * ramp * total}, 1e-4)


def test_rsd_matches_numpys_correlations():
    rsd, teacher, student = prepared(RsdSpec(**RsdSpec.published), convnet(2), convnet(3))
    ours = array(rsd.projector(student.maps[-1].mean(dim=(2, 3))))
    theirs = array(teacher.pooled)
    features = range(theirs.shape[1])
    c = [[np.corrcoef(ours[:, i], theirs[:, j])[0, 1] for j in features] for i in features]
    expected = {
        "invariance": 0.1 * sum((c[i][i] - 1) ** 2 for i in features),
        "redundancy": 0.001 * sum(c[i][j] ** 2 for i in features for j in features if i != j),
    }
    assert rsd(student, teacher, None) == pytest.approx(expected, 1e-3)


def test_rsd_learns_nothing_from_a_dead_teacher_channel():
    with torch.enable_grad():
        ours = torch.randn(4, 3, requires_grad=True)
        invariance, redundancy = rsd_terms(ours, torch.zeros(4, 3))
        (invariance + redundancy).backward()
    assert (invariance, redundancy) == (3, 0)
    assert not ours.grad.any()

"""What must hold of every method."""

import copy
from unittest.mock import patch

import numpy as np
import pytest
import torch
from scipy.special import rel_entr, softmax
from scipy.stats import zscore
from torch import nn
from torch.testing import assert_close

from hkd.errors import InvalidInput
from hkd.method_specs import METHODS, FcfdSpec, KdSpec, PatSpec
from hkd_core import methods
from hkd_core.data.batches import to_input
from hkd_core.device import Device
from hkd_core.methods.base import Inputs
from hkd_core.models.network import Network
from hkd_core.models.outputs import Outputs
from hkd_core.training.descent import Descent
from tests.support.engine import CLASSES, batch_for, convnet, lesson_of, network

SPECS = [
    spec(width=32) if "width" in spec.model_fields else spec()
    for name, spec in METHODS.items()
    if name != "none"
]
each_method = pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.name)


def test_every_spec_has_its_method():
    assert {spec.name for spec in SPECS} == set(methods.METHODS)


@each_method
def test_training_leaves_the_teachers_weights_and_statistics(spec):
    teacher = network("test_resnet").train()
    before = copy.deepcopy(teacher.state_dict())
    lesson = lesson_of(spec, teacher, network("test_vit"))
    optimizer = lesson.optimizer(Descent(1e-2, 0.1))
    for epoch in range(2):
        lesson.eval().train()
        lesson.step(batch_for(lesson, 4, epoch), optimizer, 1)
    assert_close(teacher.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in teacher.parameters())


@each_method
@pytest.mark.parametrize(
    ("teacher", "student"), [("test_resnet", "test_vit"), ("test_vit", "test_convnext")]
)
def test_gradients_reach_every_trainable_part(spec, teacher, student):
    if spec.name == "fcfd":
        spec = FcfdSpec(paths=6)
    lesson = lesson_of(spec, network(teacher, 96), network(student, 64), Device.best())
    lesson.step(batch_for(lesson, 4), lesson.optimizer(Descent(1e-3, 0)), 1)
    terms = lesson(batch_for(lesson, 4, seed=1))
    assert {term.dtype for term in terms.values()} == {torch.float32}
    sum(terms.values()).backward()
    unreached = [
        name for name, p in lesson.named_parameters() if p.grad is None or not p.grad.any()
    ]
    assert unreached == []


@each_method
def test_unlabelled_rows_add_nothing_to_the_label_loss(spec):
    lesson = lesson_of(spec, network("test_resnet"), network("test_vit"))
    batch = batch_for(lesson, 4)
    labelled = lesson(batch.part(0, 2))["ce"]
    batch.targets[1::2] = 0
    assert_close(lesson(batch)["ce"], labelled)
    batch.targets[:] = 0
    terms = lesson(batch)
    assert terms["ce"] == 0
    sum(terms.values()).backward()
    assert lesson.learner.model.patch_embed.proj.weight.grad.any()


@each_method
def test_two_classes_with_soft_labels_unlabelled_images_and_a_short_batch(spec):
    classes = CLASSES[:2]
    pair = network("test_vit", (32, 64), classes), network("test_resnet", (48, 80), classes)
    lesson = lesson_of(spec, *pair, Device.best(), classes)
    optimizer = lesson.optimizer(Descent(1e-3, 0))
    for step, count in enumerate((5, 2, 3)):
        batch = batch_for(lesson, count, step)._replace(step=step)
        batch.targets[:2] = torch.tensor([[0.3, 0.7], [0, 0]])
        terms = lesson.step(batch, optimizer, 1)
        assert all(term.isfinite() for term in terms.values())
        assert sum(terms.values()) > terms["ce"]
    assert all(parameter.isfinite().all() for parameter in lesson.parameters())


@each_method
@pytest.mark.parametrize("depths", [(1, 4), (4, 2)], ids=str)
def test_the_two_sides_may_have_other_numbers_of_stages(spec, depths):
    if spec.name in ("fbt", "fcfd", "pat"):
        depths = [max(depth, 2) for depth in depths]  # they alter a later stage's input
    if spec.name == "fcfd":
        spec = FcfdSpec(paths=6)
    lesson = lesson_of(spec, convnet(depths[0], 48), convnet(depths[1], 64))
    lesson.step(batch_for(lesson, 4), lesson.optimizer(Descent(1e-3, 0)), 1)
    sum(lesson(batch_for(lesson, 4, seed=1)).values()).backward()
    assert [name for name, p in lesson.named_parameters() if p.grad is None] == []


@each_method
def test_a_step_never_reads_a_value_from_the_device(spec):
    """The meta device has shapes but no values, so it fails wherever a GPU would be waited for."""
    lesson = lesson_of(spec, convnet(3), convnet(3))
    lesson.method.pair.teacher.to("meta")
    lesson.to("meta")
    batch = batch_for(lesson, 4)
    images, method = to_input(batch.images[0], "meta"), lesson.method
    inputs = Inputs(images, batch.targets.to("meta"))
    # There is no autocast for that device, so none to turn off.
    with patch("torch.autocast"):
        terms = method(method.run_student(images), method.run_teacher(images), inputs)
    assert {term.device.type for term in terms.values()} == {"meta"}


@pytest.mark.parametrize("standardise", [False, True])
def test_kd_matches_scipy(standardise):
    p, q = np.random.default_rng(0).normal(0, 3, (2, 6, 3))
    spec = KdSpec(temperature=2, weight=9, standardise=standardise)
    kd = lesson_of(spec, network("test_vit"), network("test_vit")).method
    actual = kd(Outputs(torch.tensor(q)), Outputs(torch.tensor(p)), None)["kd"].item()
    if standardise:
        p, q = zscore(p, axis=1), zscore(q, axis=1)
    expected = 9 * 4 * rel_entr(softmax(p / 2, axis=1), softmax(q / 2, axis=1)).sum() / 6
    assert actual == pytest.approx(expected, rel=1e-3)


def test_a_batch_in_parts_gives_the_update_of_the_whole():
    def update(parts):
        lesson = lesson_of(KdSpec(), network("test_resnet"), network("test_vit"))
        lesson.step(batch_for(lesson, 6), torch.optim.SGD(lesson.parameters(), 0.1), parts)
        return lesson.state_dict()

    assert_close(update(3), update(1))


def test_a_model_without_maps_is_refused_with_a_method_that_works():
    flat = Network(nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 64, 3)), (64, 64))
    with pytest.raises(InvalidInput, match=r"no two-dimensional feature maps.*Use method kd"):
        lesson_of(PatSpec(), network("test_resnet"), flat)
    lesson = lesson_of(KdSpec(), network("test_resnet"), flat)
    assert lesson(batch_for(lesson, 2))["kd"] > 0


def test_only_weight_matrices_decay():
    lesson = lesson_of(KdSpec(), network("test_resnet"), network("test_vit"))
    groups = lesson.optimizer(Descent(1e-3, 0.05)).param_groups
    decay = {parameter: group["weight_decay"] for group in groups for parameter in group["params"]}
    model = lesson.learner.model
    parts = [model.head.weight, model.head.bias, model.norm.weight, model.pos_embed]
    assert [decay[part] for part in parts] == [0.05, 0, 0, 0]

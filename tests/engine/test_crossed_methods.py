"""FBT and FCFD, which send one model's maps through the other's later stages."""

import copy

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import log_softmax
from torch import nn
from torch.testing import assert_close

from hkd.errors import InvalidInput
from hkd.method_specs import FbtSpec, FcfdSpec, SfkdSpec
from hkd_core.host import Stopped
from hkd_core.methods.base import Inputs
from hkd_core.methods.crossing import Crossing
from hkd_core.models.inlets import find_inlets, watching
from hkd_core.models.network import Network
from hkd_core.models.stages import Stages
from tests.support.engine import Block, batch_for, convnet, lesson_of, network, new_host, run
from tests.support.formulas import array, kl, mse, ofa, some_targets


class Chain(nn.Module):
    """Three stages, and either a path round the last two or a batch size noted after the first."""

    def __init__(self, bypass):
        super().__init__()
        self.bypass = bypass
        self.blocks = nn.ModuleList([Block(3, 8), Block(8, 8), Block(8, 8)])
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        early = self.blocks[0](x)
        count = len(early)
        x = self.blocks[2](self.blocks[1](early)).reshape(count, 8, -1).mean(dim=2)
        return self.head(x + early.mean(dim=(2, 3)) if self.bypass else x)


def chain(bypass):
    return Network(Chain(bypass), (32, 32))


@pytest.mark.parametrize(
    "name",
    ["test_resnet", "test_convnext", "swin_pico_patch4_window7_224", "test_vit", "test_vit2"],
)
def test_a_models_own_map_gives_its_own_answer_through_each_inlet(name):
    model = network(name, (64, 96)).eval()
    stages, images = Stages(model), torch.rand(5, 3, 64, 96)
    inlets = find_inlets(stages)
    fed = "stem" if "vit" in name else "nothing"
    assert [(inlet.number, inlet.fed) for inlet in inlets] == [(1, fed), (2, fed), (3, fed)]
    with watching(stages, [1, 2, 3]) as seen:
        logits, maps, *_ = stages.run(images)
    for inlet in inlets:
        prefix = seen[inlet.number][:, : inlet.layout.prefix] if inlet.layout.prefix else None
        x = inlet.layout.from_map(maps[inlet.number - 1], prefix)
        assert_close(inlet.run(x, model.example(1))[:2], (logits, maps[inlet.number :]))


def test_a_model_that_notes_its_batch_size_gets_a_stand_in_for_each_image():
    model, images = chain(bypass=False), torch.rand(5, 3, 32, 32)
    inlet = find_inlets(Stages(model))[0]
    assert inlet.fed == "all"
    assert_close(Crossing(inlet)(model.model.blocks[0](model.normalise(images)))[0], model(images))


@pytest.mark.parametrize("spec", [FbtSpec(), FcfdSpec()], ids=lambda spec: spec.name)
def test_models_that_cannot_be_entered_are_refused_with_a_method_that_works(spec):
    with pytest.raises(InvalidInput, match=r"Chain: its later stages cannot.*Use method sfkd"):
        lesson_of(spec, chain(bypass=True), chain(bypass=True))
    lesson = lesson_of(SfkdSpec(width=32), chain(bypass=True), chain(bypass=True))
    assert lesson(batch_for(lesson, 2))["kd"] > 0


@pytest.mark.parametrize(
    ("spec", "teacher"),
    [(FcfdSpec(paths=6), "test_efficientnet"), (FbtSpec(), "test_resnet"), (FbtSpec(), None)],
    ids=["both ways", "into the teacher", "into the student"],
)
def test_crossed_paths_leave_both_models_statistics(spec, teacher):
    teacher = network(teacher) if teacher else chain(bypass=True)
    student = network("test_resnet", teacher.image_size)
    alone, before = copy.deepcopy(student).train(), copy.deepcopy(teacher.state_dict())
    lesson = lesson_of(spec, teacher, student)
    batch = batch_for(lesson, 4)
    sum(lesson(batch).values()).backward()
    alone(batch.images[0].permute(0, 3, 1, 2) / 255)
    assert_close(student.state_dict(), alone.state_dict())
    assert_close(teacher.state_dict(), before, rtol=0, atol=0)
    assert not any(module.training for module in teacher.modules())


def test_a_crossed_path_normalises_by_its_own_batch():
    model = network("test_resnet").eval()
    inlet = find_inlets(Stages(model))[-1]
    x, twin = 5 * torch.randn(4, *inlet.layout.shape), copy.deepcopy(model.model).train()
    assert_close(Crossing(inlet)(x).logits, twin.forward_head(twin.layer4(x)))


@pytest.mark.parametrize(
    ("teacher", "student", "entered"),
    [
        ("test_resnet", "test_vit", "student"),
        ("test_vit", "test_resnet", "teacher"),
        ("test_vit", "test_vit", "teacher"),
    ],
)
def test_the_cnn_comes_first_in_the_fused_model(teacher, student, entered):
    fbt = lesson_of(FbtSpec(), network(teacher), network(student)).method
    inlet = fbt.crossing.inlet
    assert (fbt.source, inlet.number) == (2, 3)
    assert inlet.stages.network is getattr(fbt.pair, entered)


def test_fbt_is_three_transfers_in_which_only_the_learner_learns():
    spec = FbtSpec(epsilon=1.5, contrast_temperature=0.2, feature_weight=2, logit_weight=3)
    fbt = lesson_of(spec, convnet(3), convnet(3, 48)).method
    teacher = fbt.run_teacher(fbt.pair.teacher.example(6))
    student, targets = fbt.run_student(fbt.pair.student.example(6)), some_targets(6, 3)
    layers = fbt.pair.teacher.model
    teacher_input = fbt.pair.teacher.normalise(fbt.pair.teacher.example(6))
    fused_map = layers[2](fbt.connector(student.maps[1]))
    sides = {
        "teacher": (teacher.logits, layers[:3](teacher_input)),
        "fused": (layers[3:](fused_map), fused_map),
        "student": (student.logits, student.maps[2]),
    }

    def transfer(name, guide, learner):
        theirs, ours = (array(sides[side][1]).mean(axis=(2, 3)) for side in (guide, learner))
        ours = ours @ array(getattr(fbt, name).projector.weight).T
        cosines = 1 - cdist(ours - ours.mean(0), theirs - theirs.mean(0), "cosine")
        contrast = -np.diag(log_softmax(cosines / 0.2, axis=1)).mean()
        logits = ofa(sides[guide][0], sides[learner][0], targets, 1.5, labeller=teacher.logits)
        return 2 * contrast + 3 * logits

    terms = fbt(student, teacher, Inputs(None, torch.tensor(targets).float()))
    expected = {
        "direct": transfer("direct", "teacher", "student"),
        "to_fused": transfer("to_fused", "teacher", "fused"),
        "from_fused": transfer("from_fused", "fused", "student"),
    }
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, 3e-3)
    terms["from_fused"].backward()
    assert fbt.connector.embed.weight.grad is None


def test_the_scale_of_the_teachers_map_does_not_reach_the_students_last_stage():
    def entering(scale):
        fbt = lesson_of(FbtSpec(), convnet(3), network("test_vit", 32)).method
        images, seen = fbt.pair.teacher.example(4), []
        teacher = fbt.run_teacher(images)
        teacher = teacher._replace(maps=[scale * x for x in teacher.maps])
        fbt.crossing.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
        fbt(fbt.run_student(images), teacher, Inputs(None, torch.zeros(4, 3)))
        return seen[0]

    assert_close(entering(100), entering(1), rtol=0, atol=1e-3)


@pytest.mark.parametrize("paths", [2, 6])
def test_fcfd_matches_its_paths_run_layer_by_layer(paths):
    weights = {"feature_weight": 2, "function_weight": 3, "crossed_weight": 5}
    spec = FcfdSpec(paths=paths, standardise=False, **weights)
    fcfd = lesson_of(spec, convnet(3), convnet(3, 48)).method
    teacher = fcfd.run_teacher(fcfd.pair.teacher.example(4))
    student = fcfd.run_student(fcfd.pair.student.example(4))
    theirs, ours = fcfd.pair.teacher.model, fcfd.pair.student.model
    for step in range(3):
        drawn, expected = fcfd.draw(step), {"features": 0, "function": 0, "crossed": 0}
        assert len(set(drawn)) == min(paths, 4)
        for stage in (0, 1):
            forth, back = fcfd.into_teacher[stage], fcfd.into_student[stage]
            x = forth.bridge(student.maps[stage])
            expected["features"] += 2 * mse(x, teacher.maps[stage])
            if forth in drawn:
                for later in range(stage + 1, 3):
                    x = theirs[later](x)
                    expected["function"] += 3 * mse(x, teacher.maps[later])
                expected["crossed"] += 5 * kl(teacher.logits, theirs[3:](x))
            if back in drawn:
                logits = ours[stage + 1 :](back.bridge(teacher.maps[stage]))
                expected["crossed"] += 5 * kl(teacher.logits, logits)
        terms = fcfd(student, teacher, Inputs(None, None, step))
        assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, 1e-3)
    assert len({path for step in range(30) for path in fcfd.draw(step)}) == 4
    assert fcfd.draw(0)[:2] == list(fcfd.into_teacher)


@pytest.mark.parametrize("batch_norm", [False, True])
def test_a_bridge_that_matches_the_standardised_map_gives_the_teacher_its_own(batch_norm):
    pair = (network("test_resnet", 32), convnet(4)) if batch_norm else (convnet(3), convnet(3))
    fcfd = lesson_of(FcfdSpec(paths=6), *pair).method
    images = fcfd.pair.teacher.example(4)
    teacher = fcfd.run_teacher(images)
    for path, standardiser in zip(fcfd.into_teacher, fcfd.at_inlets, strict=True):
        perfect = standardiser(teacher.maps[path.source])
        path.bridge.register_forward_hook(lambda *_, x=perfect: x)
    terms = fcfd(fcfd.run_student(images), teacher, Inputs(images, None))
    assert terms["features"] + terms["function"] < 1e-8


@pytest.mark.skipif(torch.cuda.is_available(), reason="GPU kernels are not deterministic")
def test_a_stopped_job_draws_the_same_paths_and_ends_with_the_same_bits(
    dataset, teacher_file, tmp_path
):
    def job(name, host):
        fields = {"teacher": "mdl_1", "method": "fcfd"}
        run(dataset, tmp_path / name, host, {"mdl_1": teacher_file}, {"epochs": 1}, **fields)
        return (tmp_path / name / "student.safetensors").read_bytes()

    troubled = new_host(tmp_path, stop_at=(2,))
    with pytest.raises(Stopped):
        job("troubled", troubled)
    assert job("troubled", troubled) == job("calm", new_host(tmp_path))

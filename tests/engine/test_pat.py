"""PAT's folded forms against the plain formulas, and the faults that it must not have."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from hkd.method_specs import PatSpec
from hkd_core.device import Device
from hkd_core.methods.base import Inputs
from hkd_core.methods.context import HierarchicalContextLoss
from hkd_core.methods.pat.aligners import MapAligner
from hkd_core.methods.pat.attention import Patches, RegionAwareAttention
from hkd_core.methods.pat.prompts import AdaptiveFeedbackPrompt
from hkd_core.methods.standardiser import Standardiser
from hkd_core.models.layout import Shape
from hkd_core.training import trial
from hkd_core.training.descent import Descent
from tests.support.engine import batch_for, convnet, lesson_of, network

SMALL = {"width": 32}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("grid", [(14, 14), (7, 7), (4, 4), (2, 2), (1, 1), (9, 5)])
def test_context_loss_is_the_weighted_mean_over_pooled_sizes(grid):
    student, teacher = torch.randn(2, 3, 6, *grid)
    total, weight, weights = F.mse_loss(student, teacher), 1, 1
    for side in (side for side in (4, 2, 1) if side < grid[0]):
        weight /= 2
        weights += weight
        pooled = [F.adaptive_avg_pool2d(x, side) for x in (student, teacher)]
        total += weight * F.mse_loss(*pooled)
    assert_close(HierarchicalContextLoss(grid)(student - teacher), total / weights)


@pytest.mark.parametrize("grid", [(4, 4), (7, 7), (14, 14), (56, 56), (5, 18)])
def test_aligner_equals_upsampling_then_batch_norm_then_convolution(grid):
    aligner = MapAligner(Shape(8, 4, 4), Shape(5, *grid))
    torch.nn.init.normal_(aligner.scale)
    torch.nn.init.normal_(aligner.shift)
    x = torch.randn(3, 8, 4, 4)
    normed = F.batch_norm(F.interpolate(x, grid), None, None, aligner.scale, aligner.shift, True)
    plain = F.conv2d(normed, aligner.project.weight[:, :, None, None], aligner.project.bias)
    assert_close(aligner(x), plain)


def plain_block(layers, x):
    """Padded convolutions at every position, then squeeze-excite's gate, then the last layer."""
    x = F.conv2d(layers[0](x), layers[1].weight, padding=2, groups=layers[1].groups)
    return layers[3:8](layers[2](x).mean(dim=(2, 3), keepdim=True))


@pytest.mark.parametrize("with_feedback", [False, True])
@pytest.mark.parametrize(
    ("entry", "stage"), [((14, 14), (7, 7)), ((7, 9), (4, 5)), ((2, 2), (2, 2))]
)
def test_folded_prompt_equals_the_convolutions_at_every_position(entry, stage, with_feedback):
    afp = AdaptiveFeedbackPrompt(Shape(16, *entry), Shape(24, *stage)).double()
    for parameter in afp.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    x, difference = torch.randn(3, 16, *entry).double(), torch.randn(3, 24, *stage).double()
    fused = x
    if with_feedback:
        afp.remember(difference)
        feedback = afp.fusion.projector(F.interpolate(difference, entry))
        fused = plain_block(afp.fusion.layers, torch.cat([x, feedback], dim=1))
    plain = afp.gain * plain_block(afp.prompt, fused).flatten(1)
    assert plain.std(dim=0).max() > 1e-4
    assert_close(afp(x), plain)


def test_patches_equal_a_convolution_whose_kernel_is_its_stride():
    patches, x = Patches(Shape(6, 14, 7), 4, 16), torch.randn(2, 6, 14, 7)
    kernel = patches.project.weight.view(16, 4, 2, 6).permute(0, 3, 1, 2)
    plain = F.conv2d(F.interpolate(x, (16, 8)), kernel, patches.project.bias, stride=(4, 2))
    assert_close(patches(x), plain.flatten(2).transpose(1, 2))


def test_attention_does_not_depend_on_the_row_of_the_batch():
    shapes = [Shape(4, 8, 8), Shape(6, 4, 4)]
    maps = [torch.randn(1, *shape).repeat(3, 1, 1, 1) for shape in shapes]
    for stage in RegionAwareAttention(shapes, 4, 32)(maps):
        assert_close(stage[0], stage[2])


def test_the_attention_map_holds_the_weights_that_mix_the_values(monkeypatch):
    monkeypatch.setattr("hkd_core.methods.pat.attention.HEADS", 1)
    shapes = [Shape(4, 8, 8), Shape(6, 4, 4)]
    attention, maps = RegionAwareAttention(shapes, 2, 8), [torch.randn(3, *it) for it in shapes]
    mixed = torch.cat([stage.flatten(2).mT for stage in attention(maps)], dim=1)
    assert_close(attention.weights(maps) @ attention._project(maps)[2][:, 0], mixed)


def test_the_attention_map_merges_fine_regions():
    """Every token attends to one: in the second stage's last row, the third from the left."""
    weights = F.one_hot(torch.full((5, 128), 64 + 7 * 8 + 2), 128).float()
    shown = RegionAwareAttention([Shape(4, 8, 8)] * 2, 8, 8).summarise(weights)
    assert shown == {
        "stages": 2,
        "side": 4,
        "images": 5,
        "regions": F.one_hot(torch.full((32,), 16 + 3 * 4 + 1), 32).tolist(),
        "by_stage": [[0, 1], [0, 1]],
    }


def test_attention_knows_where_its_tokens_are():
    attention, x = RegionAwareAttention([Shape(4, 4, 4)], 4, 32), torch.randn(1, 4, 4, 4)
    assert not torch.allclose(attention([x.flip(3)])[0].flip(3), attention([x])[0], atol=1e-3)


@pytest.mark.parametrize("name", ["test_vit", "swin_pico_patch4_window7_224", "test_resnet"])
def test_prompts_at_zero_gain_leave_the_teacher_as_it_is(name):
    teacher = network(name)
    pat = lesson_of(PatSpec(**SMALL), teacher, network("test_resnet")).method
    images = teacher.example(2)
    plain, prompted = pat.teacher.run(images), pat.teacher.run(images, pat._prompt)
    assert_close(prompted.logits, teacher(images))
    assert_close(prompted.maps, plain.maps)
    for prompt in pat.prompts.values():
        prompt.gain.data.fill_(1)
    for before, after in zip(plain.maps, pat.teacher.run(images, pat._prompt).maps, strict=True):
        assert not torch.allclose(before, after)


def test_feedback_survives_a_change_of_batch_size():
    lesson = lesson_of(PatSpec(**SMALL), network("test_vit"), network("test_resnet"))
    optimizer = lesson.optimizer(Descent(1e-3, 0))
    for count in (4, 2, 5):
        terms = lesson.step(batch_for(lesson, count), optimizer, 1)
        assert all(term.isfinite() for term in terms.values())
        assert [len(prompt.feedback) for prompt in lesson.method.prompts.values()] == [count] * 4


def test_the_saving_leaves_the_loss_and_the_students_gradient_as_in_the_paper():
    def step(every):
        spec = PatSpec(**SMALL, prompt_every=every)
        lesson = lesson_of(spec, network("test_resnet"), network("test_vit"))
        prompts = lesson.method.prompts
        for prompt in prompts.values():
            prompt.gain.data.fill_(5)
        terms = lesson(batch_for(lesson, 8))
        sum(terms.values()).backward()
        gains = torch.stack([prompt.gain.grad for prompt in prompts.values()])
        return (terms, [p.grad for p in lesson.learner.parameters()]), gains

    (saving, few), (exact, every) = step(2), step(1)
    assert_close(saving, exact)
    assert few.all()
    assert not torch.allclose(few, every)


def test_the_estimate_of_memory_counts_the_prompted_teacher(monkeypatch):
    lesson = lesson_of(PatSpec(**SMALL), network("test_convnext"), convnet(2, 64))
    batch = batch_for(lesson, 32)
    grown = trial._kept_bytes(lesson, batch) - trial._kept_bytes(lesson, batch.rows(slice(16)))
    monkeypatch.setattr(trial, "BYTES_PER_PARAMETER", 0)
    monkeypatch.setattr(Device, "free_bytes", lambda _: trial.HEADROOM * 2 * grown / 4)
    assert trial._parts_that_fit(lesson, batch) >= 4


def test_the_feature_loss_reaches_the_prompts_and_the_student():
    lesson = lesson_of(PatSpec(**SMALL), network("test_resnet"), network("test_vit"))
    lesson(batch_for(lesson, 4))["features"].backward()
    assert all(prompt.gain.grad != 0 for prompt in lesson.method.prompts.values())
    assert lesson.learner.model.patch_embed.proj.weight.grad.any()


def test_the_paper_pair_has_about_the_published_number_of_extra_parameters():
    teacher, student = network("convnext_tiny", 224), network("deit_tiny_patch16_224", 224)
    pat = lesson_of(PatSpec(), teacher, student).method
    assert sum(p.numel() for p in pat.parameters()) == pytest.approx(14.48e6, rel=0.01)


@pytest.mark.parametrize(
    ("switch", "gone"), [("raa", "attention."), ("afp", "prompts."), ("feedback", ".fusion.")]
)
def test_each_switch_removes_its_part(switch, gone):
    def parts(**options):
        spec = PatSpec(**SMALL, **options)
        lesson = lesson_of(spec, network("test_resnet"), network("test_vit"))
        assert ("regulariser" in lesson(batch_for(lesson, 2))) == spec.afp
        return [name for name, _ in lesson.method.named_parameters() if gone in name]

    assert parts()
    assert not parts(**{switch: False})


def test_the_terms_are_those_of_the_paper():
    weights = {"kd_weight": 2, "feature_weight": 3, "regulariser_weight": 4}
    spec = PatSpec(**SMALL | PatSpec.published | weights)
    teacher = network("test_vit")
    pat = lesson_of(spec, teacher, network("test_resnet")).method
    for prompt in pat.prompts.values():
        prompt.gain.data.fill_(5)
    images = teacher.example(3)
    student, prompted = pat.run_student(images), pat.teacher.run(images, pat._prompt)
    p, q, p_prompted = (x.softmax(1) for x in (teacher(images), student.logits, prompted.logits))
    stages = zip(pat.aligners, pat.attention(student.maps), prompted.maps, strict=True)
    context = HierarchicalContextLoss((4, 4))
    expected = {
        "kd": 2 * (p * (p / q).log()).sum() / 3,
        "features": 3 * sum(context(align(region) - target) for align, region, target in stages),
        "regulariser": 4 * (p * (p / p_prompted).log()).sum() / 3,
    }
    terms = pat(student, pat.run_teacher(images), Inputs(images, torch.eye(3)))
    assert_close(terms, expected, rtol=1e-4, atol=1e-6)


def test_channels_are_standardised_by_the_first_batch_alone():
    x, standardiser = 50 * torch.randn(16, 3, 8, 8) + 200, Standardiser(3)
    first = standardiser(x)
    assert_close(first.mean(dim=(0, 2, 3)), torch.zeros(3), atol=1e-4, rtol=0)
    assert_close(first.std(dim=(0, 2, 3)), torch.ones(3), atol=0.06, rtol=0)
    assert_close((standardiser(x + 50) - first).mean(), torch.tensor(1.0), atol=0.1, rtol=0)

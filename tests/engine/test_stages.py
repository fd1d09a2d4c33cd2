import pytest
import torch
import torchvision
from torch.testing import assert_close

from hkd_core.models.layout import Shape, recognise
from hkd_core.models.network import Network
from hkd_core.models.stages import Stages, choose
from tests.support.engine import network

HIERARCHY = [(16, 24), (8, 12), (4, 6), (2, 3)]
BLOCKS = ["blocks.0", "blocks.2", "blocks.4", "blocks.10"]


def entries(stages):
    names = {module: name for name, module in stages.network.model.named_modules()}
    return [names[stage.entry] for stage in stages]


@pytest.mark.parametrize(
    ("name", "grids", "starts", "form", "prefix"),
    [
        ("resnet10t", HIERARCHY, [f"layer{n}" for n in (1, 2, 3, 4)], "NCHW", 0),
        ("convnext_atto", HIERARCHY, [f"stages.{n}" for n in range(4)], "NCHW", 0),
        ("mobilenetv2_035", HIERARCHY, [f"blocks.{n}" for n in (0, 2, 3, 5)], "NCHW", 0),
        ("swin_pico_patch4_window7_224", HIERARCHY, [f"layers.{n}" for n in range(4)], "NHWC", 0),
        ("vit_tiny_patch16_224", [(4, 6)] * 4, BLOCKS, "NLC", 1),
        ("deit_tiny_distilled_patch16_224", [(4, 6)] * 4, BLOCKS, "NLC", 2),
        ("resmlp_12_224", [(4, 6)] * 4, BLOCKS, "NLC", 0),
        ("mixer_s16_224", [(4, 6)] * 4, [f"blocks.{n}" for n in (0, 1, 3, 7)], "NLC", 0),
    ],
)
def test_probing_finds_the_papers_stages(name, grids, starts, form, prefix):
    stages = Stages(network(name, (64, 96)))
    assert [stage.shape.grid for stage in stages] == grids
    assert entries(stages) == starts
    assert {(stage.layout.form, stage.layout.prefix) for stage in stages} == {(form, prefix)}


@pytest.mark.parametrize("name", ["test_efficientnet", "test_vit", "test_convnext"])
def test_pooled_features_are_what_the_classifier_reads(name):
    model = network(name).eval()
    stages = Stages(model)
    outputs = stages.run(model.example(2))
    pooled = stages.pool(outputs)
    assert pooled.shape == (2, stages.width)
    assert_close(model.model.get_classifier()(pooled), outputs.logits)


def test_a_prompt_sees_the_last_stages_map_and_leaves_prefix_tokens_alone():
    model = network("deit_tiny_distilled_patch16_224")
    stages, seen, inputs = Stages(model), {}, []

    def prompt(number, x):
        seen[number] = x
        return torch.full(x.shape[:2], float(number == 3))

    model.model.blocks[10].norm1.register_forward_pre_hook(lambda _, x: inputs.append(x[0]))
    maps = stages.run(model.example(2), prompt).maps
    assert_close([seen[1], seen[2], seen[3]], maps[:3])
    model(model.example(2))
    prompted, plain = inputs
    assert_close(prompted[:, :2], plain[:, :2])
    assert_close(prompted[:, 2:], plain[:, 2:] + 1)


def test_a_module_from_outside_timm_has_stages_too():
    model = Network(torchvision.models.resnet18(num_classes=3), (64, 96)).eval()
    stages = Stages(model)
    assert entries(stages) == ["layer1", "layer2", "layer3", "layer4"]
    assert [m.shape[2:] for m in stages.run(model.example(2)).maps] == HIERARCHY


@pytest.mark.parametrize(
    ("sides", "chosen"),
    [
        ([14] * 12, [1, 3, 9, 11]),
        ([14] * 2, [0, 1]),
        ([27, 14, 7], [0, 1, 2]),
        ([64, 32, 32, 16, 8, 4], [2, 3, 4, 5]),
    ],
)
def test_any_number_of_maps_gives_at_most_four_stages(sides, chosen):
    assert choose([Shape(8, side, side) for side in sides]) == chosen


def test_a_cube_is_read_in_the_models_own_layout():
    cube = (96, 96, 96)
    assert recognise(cube, (384, 384), [Shape(*cube)], channels_last=True).form == "NHWC"
    assert recognise(cube, (384, 384), [Shape(*cube)], channels_last=False).form == "NCHW"

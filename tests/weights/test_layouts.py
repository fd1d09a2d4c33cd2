"""Each library's layout, against that library's own logits."""

import re

import pytest
import timm
import torch
import torchvision
from torchvision.models.convnext import CNBlockConfig

from hkd.errors import InvalidInput
from hkd_core.models.create import create
from tests.support.weights import assert_same_outputs, randomised, upload

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HALVES = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


def renamed(state, *rules):
    for pattern, replacement in rules:
        assert any(re.search(pattern, key) for key in state)
        state = {re.sub(pattern, replacement, key): tensor for key, tensor in state.items()}
    return state


def torchvision_vit():
    return randomised(torchvision.models.VisionTransformer(32, 16, 6, 2, 64, 192, num_classes=3))


def transformers_vit(kind="ViTForImageClassification"):
    import transformers

    config = transformers.ViTConfig(
        hidden_size=64,
        num_hidden_layers=6,
        num_attention_heads=2,
        intermediate_size=192,
        image_size=32,
        num_labels=3,
    )
    return randomised(getattr(transformers, kind)(config))


@pytest.mark.parametrize(
    ("name", "layers", "block"),
    [("resnet18", [2, 2, 2, 2], "BasicBlock"), ("resnet26", [2, 2, 2, 2], "Bottleneck")],
)
def test_torchvision_resnet(tmp_path, name, layers, block):
    resnet = torchvision.models.resnet
    source = randomised(resnet.ResNet(getattr(resnet, block), layers, num_classes=3))
    # Its oldest published files have no batch counters.
    state = {k: v for k, v in source.state_dict().items() if "num_batches" not in k}
    model, info = upload(tmp_path, state, name)
    assert_same_outputs(model, source)
    assert (info.mean, info.std) == IMAGENET


def test_torchvision_convnext(tmp_path):
    stages = [(40, 80, 2), (80, 160, 2), (160, 320, 6), (320, None, 2)]
    blocks = [CNBlockConfig(*stage) for stage in stages]
    source = randomised(torchvision.models.ConvNeXt(blocks, num_classes=3))
    model, _ = upload(tmp_path, source.state_dict(), "convnext_atto")
    assert_same_outputs(model, source)


@pytest.mark.parametrize(
    "rules",
    [
        [],
        [(r"mlp\.0", "mlp.linear_1"), (r"mlp\.3", "mlp.linear_2")],
        [(r"heads\.head", "heads"), ("^", "model.")],
    ],
    ids=["in memory", "published", "own head in Lightning"],
)
def test_torchvision_vit(tmp_path, rules):
    source = torchvision_vit()
    model, _ = upload(tmp_path, renamed(source.state_dict(), *rules), "test_vit")
    assert_same_outputs(model, source)


def test_torchvision_vit_gets_its_own_normalisation_unless_the_user_gives_one(tmp_path):
    assert timm.get_pretrained_cfg("test_vit").mean == HALVES[0]
    state = torchvision_vit().state_dict()
    model, info = upload(tmp_path, state, "test_vit")
    assert (info.mean, info.std) == IMAGENET
    assert (model.pretrained_cfg["mean"], model.pretrained_cfg["std"]) == IMAGENET
    _, info = upload(tmp_path, state, "test_vit", mean=(0, 0, 0), std=(1, 1, 1))
    assert (info.mean, info.std) == ((0, 0, 0), (1, 1, 1))


@pytest.mark.parametrize("form", ["in memory", "save_pretrained"])
def test_transformers_vit(tmp_path, form):
    source = transformers_vit()
    # Quiet tokens, at which timm's LayerNorm epsilon would give other logits.
    for key, tensor in source.state_dict().items():
        if key.endswith(("cls_token", "position_embeddings")):
            tensor *= 1e-3
    source.save_pretrained(tmp_path)
    saved = (tmp_path / "model.safetensors").read_bytes()
    # So the two forms cover both the newer keys and those of every older release.
    assert b"encoder.layer.0.attention.attention.query.weight" in saved
    assert "vit.layers.0.attention.q_proj.weight" in source.state_dict()

    model, info = upload(
        tmp_path, source.state_dict() if form == "in memory" else saved, "test_vit"
    )
    assert_same_outputs(model, lambda images: source(images).logits)
    assert (info.mean, info.std) == HALVES


def test_transformers_vit_without_a_head(tmp_path):
    source = transformers_vit("ViTModel")
    model, _ = upload(tmp_path, source.state_dict(), "test_vit", classes=[])
    assert_same_outputs(model, lambda images: source(images).last_hidden_state[:, 0])


def test_older_timm_swin(tmp_path):
    """Before 0.9 a stage ended with its downsampling, and index tables were saved."""
    name = "swin_pico_patch4_window7_224"
    source = randomised(create(name, classes=3, image_size=(224, 224)))
    state = renamed(
        source.state_dict() | dict(source.named_buffers()),
        (r"layers\.(\d)\.downsample", lambda found: f"layers.{int(found[1]) - 1}.downsample"),
        (r"^head\.fc", "head"),
        ("^", "module."),
    )
    assert "module.layers.0.blocks.1.attn_mask" in state
    model, _ = upload(tmp_path, {"model": state}, name, image_size=None)
    assert_same_outputs(model, source, (224, 224))


def test_older_timm_vit_with_a_linear_patch_embedding(tmp_path):
    source = randomised(create("test_vit", classes=3, image_size=(32, 32)))
    state = source.state_dict()
    state["patch_embed.proj.weight"] = state["patch_embed.proj.weight"].flatten(1)
    assert_same_outputs(upload(tmp_path, state, "test_vit")[0], source)


def test_convnext_as_its_authors_saved_it(tmp_path):
    source = randomised(create("test_convnext", classes=3, image_size=None))
    state = renamed(
        source.state_dict(),
        (r"^stem\.", "downsample_layers.0."),
        (r"^stages\.(\d)\.downsample", r"downsample_layers.\1"),
        (r"\.blocks\.", "."),
        ("conv_dw", "dwconv"),
        (r"mlp\.fc", "pwconv"),
        (r"^head\.norm", "norm"),
        (r"^head\.fc", "head"),
    )
    assert_same_outputs(upload(tmp_path, {"model": state}, "test_convnext")[0], source)


def test_a_layer_that_timms_filter_would_discard_is_an_error(tmp_path):
    state = create("test_vit", classes=3, image_size=(32, 32)).state_dict()
    state |= {"pre_logits.fc.weight": torch.ones(64, 64), "pre_logits.fc.bias": torch.ones(64)}
    with pytest.raises(InvalidInput, match=r"Not expected: pre_logits\.fc\.weight"):
        upload(tmp_path, state, "test_vit")


def test_a_mismatch_names_the_layout_and_its_cause(tmp_path):
    with pytest.raises(InvalidInput, match=r"read as torchvision's ViT.* would fit 32×32"):
        upload(tmp_path, torchvision_vit().state_dict(), "test_vit", image_size=None)

"""Building models: from a hub on loopback, and from weights files at other sizes."""

import socket
import time

import pytest
import timm
import torch
from timm.layers import resample_abs_pos_embed

from hkd.errors import InvalidInput
from hkd.resources import WeightsInfo
from hkd_core.models.create import create, restore
from hkd_core.weights.file import save_weights
from tests.support.hub import publish, running_hub, stop
from tests.support.weights import CLASSES, assert_same_outputs, randomised

hub = pytest.fixture(running_hub)


def unavailable(name, tmp_path, classes=None):
    with pytest.raises(InvalidInput) as caught:
        create(name, classes=classes, image_size=None, pretrained=True)
    assert caught.value.code == "weights_unavailable"
    assert str(tmp_path) not in caught.value.message
    assert "127.0.0.1" not in caught.value.message
    return caught.value.message


def changed(state, before):
    return {key for key in state if key not in before or not torch.equal(state[key], before[key])}


def test_published_weights_are_loaded_and_later_need_no_hub(hub):
    source = publish(hub, "test_resnet")
    for _ in range(2):
        model = create("test_resnet", classes=None, image_size=(32, 32), pretrained=True)
        assert_same_outputs(model.eval(), source)
        stop(hub)


@pytest.mark.parametrize(("classes", "head"), [(3, {"head.weight", "head.bias"}), (0, set())])
def test_only_the_head_and_the_position_code_differ_from_the_published(hub, classes, head):
    source = publish(hub, "test_vit")
    model = create("test_vit", classes=classes, image_size=(32, 48), pretrained=True)
    assert changed(model.state_dict(), source.state_dict()) == head | {"pos_embed"}
    assert torch.equal(model.pos_embed, resample_abs_pos_embed(source.pos_embed, [2, 3]))


def test_incomplete_published_weights_are_refused_under_a_new_head(hub, tmp_path):
    """Asked for other classes, timm itself would leave the missing layer random."""
    publish(hub, "test_resnet", without="layer1.0.conv1.weight")
    assert "damaged file" in unavailable("test_resnet", tmp_path, classes=3)


@pytest.mark.parametrize(("status", "cause"), [(404, "answered 404"), (403, "HF_TOKEN")])
def test_a_hub_that_refuses(hub, tmp_path, status, cause):
    hub.refusal = status
    message = unavailable("test_resnet", tmp_path)
    assert "test_resnet.r160_in1k" in message
    assert cause in message


def test_an_unreachable_hub_is_not_waited_for(hub, tmp_path):
    stop(hub)
    with socket.socket() as closed:  # Holds the port, and accepts nothing.
        closed.bind(hub.server_address)
        start = time.monotonic()
        message = unavailable("test_resnet", tmp_path)
    assert "cannot be reached" in message
    assert "`hkd weights pull test_resnet.r160_in1k`" in message
    # The hub client's own retries sleep for 23 s.
    assert time.monotonic() - start < 10


def test_no_published_weights(tmp_path):
    assert "publishes no weights" in unavailable("swin_pico_patch4_window7_224", tmp_path)


def test_a_name_reads_no_folder_and_no_other_repository(hub, tmp_path):
    timm.models.save_for_hf(publish(hub, "test_resnet"), tmp_path, safe_serialization=True)
    folder = f"local-dir:{tmp_path}"
    assert timm.create_model(folder, pretrained=True)
    repository = "timm/test_resnet.r160_in1k"
    for name in [folder, str(tmp_path), f"hf-hub:{repository}", f"hf_hub:{repository}", repository]:
        with pytest.raises(InvalidInput) as caught:
            create(name, classes=None, image_size=None, pretrained=True)
        assert caught.value.code == "unknown_model"


@pytest.mark.parametrize(
    ("name", "width"), [("swin_pico_patch4_window7_224", 48), ("swin_nano_patch4_window7_224", 64)]
)
def test_the_papers_swins(name, width):
    model = create(name, classes=3, image_size=(64, 64))
    assert [len(stage.blocks) for stage in model.layers] == [2, 2, 2, 2]
    assert [stage.blocks[0].attn.num_heads for stage in model.layers] == [2, 4, 8, 16]
    maps = model.forward_intermediates(torch.zeros(1, 3, 64, 64), intermediates_only=True)
    assert [stage.shape[1] for stage in maps] == [width, 2 * width, 4 * width, 8 * width]


def test_a_size_that_the_architecture_cannot_have():
    with pytest.raises(InvalidInput, match=r"cannot be built for images of 64×128\. Use 224×224"):
        create("nest_tiny", classes=3, image_size=(64, 128))


def stored(tmp_path, name, size):
    source = randomised(create(name, classes=3, image_size=size))
    info = WeightsInfo(architecture=name, classes=CLASSES, image_size=size)
    save_weights(tmp_path / "w", source.state_dict(), info)
    return source


@pytest.mark.parametrize(
    ("trained", "wanted"),
    [((2, 2), (4, 3)), ((2, 8), (3, 3)), ((2, 8), (4, 4)), ((4, 4), (2, 8)), ((2, 8), (8, 2))],
)
def test_a_position_code_keeps_its_rows_and_columns(tmp_path, trained, wanted):
    source = stored(tmp_path, "test_vit", (16 * trained[0], 16 * trained[1]))
    model, _ = restore(tmp_path / "w", (16 * wanted[0], 16 * wanted[1]))
    assert changed(model.state_dict(), source.state_dict()) == {"pos_embed"}
    grid = source.pos_embed[:, 1:].unflatten(1, trained).permute(0, 3, 1, 2)
    expected = torch.nn.functional.interpolate(grid, wanted, mode="bicubic", antialias=True)
    torch.testing.assert_close(model.pos_embed[:, 1:], expected.flatten(2).mT)


def test_swin_at_another_size(tmp_path):
    source = stored(tmp_path, "swin_pico_patch4_window7_224", (128, 128))
    model, _ = restore(tmp_path / "w", (64, 96))
    moved = changed(model.state_dict(), source.state_dict())
    assert {key.rpartition(".")[2] for key in moved} == {"relative_position_bias_table"}
    assert model(torch.zeros(1, 3, 64, 96)).shape == (1, 3)


def test_a_cnn_at_another_size(tmp_path):
    source = stored(tmp_path, "test_resnet", (32, 32))
    assert_same_outputs(restore(tmp_path / "w", (48, 64))[0].eval(), source, (48, 64))


def test_token_mixing_weights_fit_one_size(tmp_path):
    source = stored(tmp_path, "gmlp_ti16_224", (64, 64))
    assert_same_outputs(restore(tmp_path / "w", (64, 64))[0].eval(), source, (64, 64))
    # The second has as many tokens, so its shapes would fit.
    for size in [(32, 32), (32, 128)]:
        with pytest.raises(InvalidInput, match="Use 64×64") as caught:
            restore(tmp_path / "w", size)
        assert caught.value.code == "impossible_image_size"

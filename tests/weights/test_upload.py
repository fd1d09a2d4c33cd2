"""Checkpoints as people save them, and those that must be refused."""

import argparse
import gzip
import io
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from timm.utils import CheckpointSaver, ModelEmaV3

from hkd.errors import InvalidInput
from hkd_core.models.create import create
from tests.support.weights import CLASSES, assert_same_outputs, randomised, upload


@pytest.fixture
def source():
    return randomised(create("test_resnet", classes=3, image_size=None))


@pytest.fixture
def refusal(tmp_path):
    def refuse(content, architecture="test_resnet", **fields):
        with pytest.raises(InvalidInput) as caught:
            upload(tmp_path, content, architecture, **fields)
        assert not (tmp_path / "converted").exists()
        assert str(tmp_path) not in caught.value.message
        return f"{caught.value.code}: {caught.value.message}"

    return refuse


def prefixed(state, prefix):
    return {prefix + key: tensor for key, tensor in state.items()}


def saved(content, **options):
    buffer = io.BytesIO()
    torch.save(content, buffer, **options)
    return buffer.getvalue()


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


FORMS = {
    "bare": lambda state: state,
    "safetensors": safetensors.torch.save,
    "state_dict": lambda state: {"state_dict": prefixed(state, "module."), "arch": "resnet"},
    "model": lambda state: {"model": prefixed(state, "_orig_mod.module."), "best": torch.ones(1)},
    "tutorial": lambda state: {"model": "a name", "model_state_dict": state, "loss": 0.1},
    "own entry": lambda state: {"net": prefixed(state, "module._orig_mod."), "epoch": 3},
    "compiled part": lambda state: {
        key.replace("layer1.", "layer1._orig_mod."): tensor for key, tensor in state.items()
    },
    "Lightning": lambda state: {
        "state_dict": prefixed(state, "model._orig_mod.") | {"criterion.weight": torch.ones(3)},
        "hyper_parameters": {"data": Path("photos")},
    },
    "NumPy scores": lambda state: {"model": state, "top1": np.float64(0.9), "seen": np.eye(3)},
    "AveragedModel": lambda state: {
        "model": {key: tensor * 0 for key, tensor in state.items()},
        "model_ema": prefixed(state, "module.") | {"n_averaged": torch.tensor(9)},
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_file(tmp_path, source, form):
    upload(tmp_path, source.state_dict(), "test_resnet")
    clean = (tmp_path / "converted").read_bytes()
    model, _ = upload(tmp_path, FORMS[form](source.state_dict()), "test_resnet")
    assert_same_outputs(model, source)
    assert (tmp_path / "converted").read_bytes() == clean


def test_a_layer_named_module_is_no_wrapper(tmp_path):
    source = randomised(create("iformer_t", classes=3, image_size=None))
    assert any(".module." in key for key in source.state_dict())
    model, _ = upload(tmp_path, prefixed(source.state_dict(), "module."), "iformer_t")
    torch.testing.assert_close(model.state_dict(), source.state_dict())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_become_float32(tmp_path, source, dtype):
    model, _ = upload(tmp_path, source.to(dtype).state_dict(), "test_resnet")
    assert_same_outputs(model, source.float())
    assert safetensors.torch.load_file(tmp_path / "converted")["fc.bias"].dtype == torch.float32


def test_timms_training_script_gives_its_averaged_weights_and_its_settings(tmp_path):
    model = create("test_vit", classes=3, image_size=(32, 48))
    average = ModelEmaV3(model)
    randomised(average.module)
    arguments = argparse.Namespace(
        model="test_vit", img_size=None, input_size=[3, 32, 48], mean=[0.25], std=None
    )
    optimiser = torch.optim.SGD(model.parameters())
    saver = CheckpointSaver(model, optimiser, arguments, average, checkpoint_dir=str(tmp_path))
    saver.save_checkpoint(0, metric=0.5)

    content = (tmp_path / "model_best.pth.tar").read_bytes()
    converted, info = upload(tmp_path, content, "test_vit", image_size=None)
    assert_same_outputs(converted, average.module, (32, 48))
    assert (info.image_size, info.mean, info.std) == ((32, 48), (0.25,) * 3, (0.5,) * 3)


@pytest.mark.parametrize("named_by", ["user", "file"])
def test_a_tag_gives_its_size_and_normalisation(tmp_path, named_by):
    name, default = "mobilenetv4_conv_small", timm.get_pretrained_cfg("mobilenetv4_conv_small")
    tagged = f"{name}.e3600_r256_in1k"
    config = timm.get_pretrained_cfg(tagged)
    assert config.mean != default.mean
    assert config.input_size != default.input_size
    content = {"state_dict": create(name, classes=3, image_size=None).state_dict()}
    if named_by == "file":
        content["args"] = argparse.Namespace(model=tagged)
    _, info = upload(tmp_path, content, tagged if named_by == "user" else name, image_size=None)
    assert (info.image_size, info.mean, info.std) == (256, config.mean, config.std)


def test_our_own_file_describes_itself(tmp_path, source, refusal):
    _, first = upload(tmp_path, source.state_dict(), "test_resnet", mean=(0.1, 0.2, 0.3))
    content = (tmp_path / "converted").read_bytes()
    (tmp_path / "converted").unlink()
    assert "another order (daisy, rose, tulip)" in refusal(content, classes=CLASSES[::-1])
    assert upload(tmp_path, content, "test_resnet", classes=[], image_size=None)[1] == first


def test_a_recorded_architecture_is_believed_where_shapes_cannot_tell(tmp_path, source, refusal):
    content = {"model": source.state_dict(), "args": argparse.Namespace(model="resnet18")}
    assert "records that it is resnet18, not test_resnet" in refusal(content)
    content["args"] = argparse.Namespace(model="my_net", input_size=48, mean="auto", std=[0.1])
    _, info = upload(tmp_path, content, "test_resnet", image_size=None)
    assert (info.image_size, info.mean, info.std) == (48, (0.5,) * 3, (0.1,) * 3)


def test_a_files_record_cannot_name_a_path_or_a_repository(tmp_path, source):
    for name in (f"local-dir:{tmp_path}", "hf-hub:timm/test_resnet", "test_resnet./../folder"):
        content = {"model": source.state_dict(), "args": argparse.Namespace(model=name)}
        assert upload(tmp_path, content, "test_resnet")[1].architecture == "test_resnet"


def test_a_model_without_a_head(tmp_path):
    source = randomised(create("test_resnet", classes=0, image_size=None))
    model, info = upload(tmp_path, source.state_dict(), "test_resnet", classes=[])
    assert_same_outputs(model, source)
    assert info.classes == []


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipfile_format", [True, False])
@pytest.mark.parametrize("function", [os.mkdir, os.makedirs, exec])
def test_code_in_a_file_is_not_run(tmp_path, source, refusal, function, zipfile_format):
    trace = str(tmp_path / "ran")
    call = Call(function, f"open({trace!r}, 'w')" if function is exec else trace)
    content = {"state_dict": source.state_dict(), "extra": call}
    message = refusal(saved(content, _use_new_zipfile_serialization=zipfile_format))
    assert message.startswith("unsafe_weights")
    assert not Path(trace).exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_whole_models_are_refused_with_the_way_out(source, refusal):
    layer, example = torch.nn.Linear(2, 2), (torch.ones(1, 2),)
    script, program = io.BytesIO(), io.BytesIO()
    torch.jit._serialization.save(torch.jit._trace.trace(layer, example), script)
    torch.export.save(torch.export.export(layer, example), program)
    for content, named in [
        (source, "whole pickled model"),
        ({"model": source}, "whole pickled model"),
        (script.getvalue(), "TorchScript"),
        (program.getvalue(), ".pt2"),
        (saved(source.state_dict(), _use_new_zipfile_serialization=False), "before PyTorch 1.6"),
    ]:
        message = refusal(content)
        assert message.startswith("unsafe_weights")
        assert named in message
        assert "torch.save(model.state_dict(), path)" in message


UNREADABLE = {
    "empty": (lambda state: b"", "neither safetensors nor"),
    "pointer": (lambda state: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "gzipped": (lambda state: gzip.compress(saved(state), 1), "unpacked"),
    "zipped": (lambda state: zipped({"model.pt": saved(state)}), "Unpack it"),
    "inflating": (lambda state: zipped({"a/data.pkl": bytes(10**6)}), "did not write"),
    "short checkpoint": (lambda state: saved(state)[:-999], "cut short"),
    "short safetensors": (lambda state: safetensors.torch.save(state)[:-999], "cut short"),
    "list": (lambda state: list(state.values()), "no state dict"),
    "no tensors": (lambda state: {"epoch": 1}, "no state dict"),
    "two models": (lambda state: {"teacher": state, "student": state}, "(teacher, student)"),
    "vast view": (lambda state: {"fc.weight": torch.ones(1).expand(10**6, 10**6)}, "claim more"),
    "no data": (lambda state: state | {"fc.bias": torch.ones(3, device="meta")}, "fc.bias"),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_unreadable_files(source, refusal, kind):
    make, cause = UNREADABLE[kind]
    message = refusal(make(source.state_dict()))
    assert message.startswith("unreadable_weights")
    assert cause in message


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_convnext"])
def test_no_tensor_can_be_missing_or_of_another_shape(refusal, name):
    state = create(name, classes=3, image_size=(32, 32)).state_dict()
    keys = [key for key in state if "num_batches" not in key]
    for key in random.Random(0).sample(keys, 2):
        assert f"Missing: {key}." in refusal({k: state[k] for k in state if k != key}, name)
        assert f"Wrong shape: {key} (" in refusal(state | {key: torch.cat([state[key]] * 2)}, name)


def test_weights_outside_the_model_are_not_dropped(source, refusal):
    state = prefixed(source.state_dict(), "model.") | {"scale.mean": torch.ones(3)}
    assert "Not expected: scale.mean (outside the model)." in refusal(state)


def test_two_copies_of_a_key_are_not_merged(source, refusal):
    state = source.state_dict() | {"module.fc.bias": torch.ones(3)}
    assert "module.fc.bias (twice)" in refusal(state)


def test_likely_causes(source, refusal):
    state = source.state_dict()
    body = {key: tensor for key, tensor in state.items() if not key.startswith("fc.")}
    own_head = body | {"fc.1.weight": state["fc.weight"], "fc.1.bias": state["fc.bias"]}
    assert "2 are named, but the head has 3 outputs" in refusal(state, classes=["a", "b"])
    assert "has a head with 3 outputs" in refusal(state, classes=[])
    assert "the file has no head" in refusal(body)
    assert "Rename a single linear layer to fc.bias, fc.weight" in refusal(own_head)
    assert "architecture: it is probably another" in refusal(state, "resnet18")
    # It would take 4 GB to build.
    assert "architecture: it is probably another" in refusal(state, "vit_giant_patch14_224")


def test_position_codes_are_not_resampled(refusal):
    state = create("test_vit", classes=3, image_size=(64, 64)).state_dict()
    message = refusal(state, "test_vit", classes=["a", "b"])
    assert "not trained at 32×32, and would fit 64×64" in message
    assert "pos_embed (1×17×64, not 1×5×64)" in message
    assert "the head has 3 outputs" in message


def test_patch_embeddings_are_not_resampled(refusal):
    state = create("test_vit", classes=3, image_size=(16, 16), patch_size=8).state_dict()
    assert "patch_embed.proj.weight (64×3×8×8, not 64×3×16×16)" in refusal(state, "test_vit")


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("fc.bias", lambda tensor: tensor * torch.nan, "NaN or infinity: fc.bias"),
        ("bn1.running_var", lambda tensor: (tensor * 1e6).half(), "infinity: bn1.running_var"),
        ("fc.bias", lambda tensor: tensor.double() * 1e300, "NaN or infinity: fc.bias"),
        ("fc.weight", lambda tensor: tensor.to(torch.int8), "not floating point: fc.weight"),
        ("bn1.running_var", lambda tensor: -tensor, "output is NaN"),
    ],
)
def test_damaged_weights(source, refusal, key, change, cause):
    state = source.state_dict()
    assert cause in refusal(state | {key: change(state[key])})


def test_bad_descriptions(source, refusal):
    state = source.state_dict()
    assert "more than once: crane." in refusal(state, classes=["crane", "crow", "crane"])
    assert "two or more" in refusal(state, classes=["defect"])
    assert "mean: it applies to pixels from 0 to 1" in refusal(state, mean=(124, 116, 104))
    assert "Did you mean resnet18" in refusal(state, "resnet-18")


def test_the_model_must_run_at_its_size(refusal):
    state = create("test_convnext", classes=3, image_size=None).state_dict()
    message = refusal(state, "test_convnext", image_size=8)
    assert message.startswith("impossible_image_size: image_size: test_convnext cannot run on")

import json

import pytest
import torch
from timm.data import ImageNetInfo

from hkd.errors import InvalidInput
from hkd.resources import WeightsInfo
from hkd_core.models.create import create, restore
from hkd_core.models.sources import known_rows
from hkd_core.weights.file import load_weights, save_weights
from tests.support.engine import CLASSES, new_host, run


def teach(dataset, host, file, training=None, **teacher):
    training = {"epochs": 1} | (training or {})
    fields = {"teacher": {"name": "mdl_1", **teacher}, "method": "kd"}
    result = run(dataset, host.scratch / "out", host, {"mdl_1": file}, training, **fields)
    return result, json.loads((host.scratch / "out/report.json").read_text())["teacher"]


def variant(teacher_file, path, classes, rows=slice(None)):
    state, info = load_weights(teacher_file)
    state |= {key: state[key][rows] for key in ("fc.weight", "fc.bias")}
    save_weights(path, state, info.model_copy(update={"classes": classes}))
    return path


def test_classes_are_matched_by_name_not_by_position(dataset, teacher_file, tmp_path):
    names = ["Class 2", "class_0", "CLASS-1"]
    file = variant(teacher_file, tmp_path / "reordered", names, [2, 0, 1])
    result, report = teach(dataset, new_host(tmp_path), file)
    assert (result.teacher.top1, report["adaptation"]) == (1, "none")


def test_a_teacher_near_chance_stops_the_job_with_the_likely_cause(dataset, teacher_file, tmp_path):
    host = new_host(tmp_path)
    file = variant(teacher_file, tmp_path / "misnamed", CLASSES[1:] + CLASSES[:1])
    with pytest.raises(InvalidInput, match="probably not in the order of its outputs") as refusal:
        teach(dataset, host, file)
    assert (refusal.value.code, host.steps) == ("teacher_near_chance", 0)


@pytest.mark.parametrize(
    ("adapt", "changed"), [("linear", {"fc"}), ("auto", {"layer3", "layer4", "fc"})]
)
def test_adaptation_trains_the_head_or_the_last_two_stages(
    adapt, changed, dataset, teacher_file, tmp_path
):
    host = new_host(tmp_path)
    file = variant(teacher_file, tmp_path / "other-task", ["oak", "elm", "ash"], [1, 2, 0])
    result, _ = teach(dataset, host, file, adapt=adapt, epochs=6)
    assert result.teacher.top1 == 1
    before, after = (load_weights(f)[0] for f in (file, *host.cache.glob("*.safetensors")))
    moved = {key.split(".")[0] for key in before if not torch.equal(before[key], after[key])}
    assert moved == changed


def test_a_headless_teacher_works_through_adaptation(dataset, tmp_path):
    torch.manual_seed(0)
    state = create("test_vit3", classes=0, image_size=(64, 64)).state_dict()
    info = WeightsInfo(architecture="test_vit3", classes=[], image_size=64)
    save_weights(tmp_path / "headless", state, info)
    result, report = teach(dataset, new_host(tmp_path), tmp_path / "headless", epochs=20)
    assert (result.teacher.top1, report["adaptation"]) == (1, "finetune")


def test_an_adapted_teacher_is_reused_only_where_it_would_be_the_same(
    dataset, teacher_file, tmp_path
):
    cache = new_host(tmp_path).cache

    def adapts(training=None, file=teacher_file, **teacher):
        host = new_host(tmp_path, cache)
        _, report = teach(
            dataset, host, file, training, **{"adapt": "linear", "epochs": 4} | teacher
        )
        assert report["reused"] == (not host.epochs("teacher"))
        return not report["reused"]

    assert adapts()
    assert not adapts({"seed": 5, "batch_size": 16, "lr": 0.01})
    assert adapts({"augment": {"flip": False}})
    assert adapts(image_size=48)
    assert adapts(file=variant(teacher_file, tmp_path / "other", CLASSES, [1, 0, 2]))


def test_a_timm_teacher_knows_imagenet_synsets_and_nothing_else():
    synsets = ImageNetInfo().label_names()
    assert known_rows("resnet18.a1_in1k", [synsets[217], synsets[0]]) == [217, 0]
    assert known_rows("resnet18.a1_in1k", ["tench", synsets[1]]) is None
    assert known_rows("vit_small_patch14_dinov2", synsets[:2]) is None


def test_a_start_keeps_its_head_under_another_order_and_spelling(dataset, teacher_file, tmp_path):
    names = ["Class 2", "spare", "class_0", "CLASS-1"]
    weights = {"mdl_1": variant(teacher_file, tmp_path / "reordered", names, [2, 2, 0, 1])}
    training, fields = {"epochs": 1, "lr": 1e-7}, {"student": "mdl_1", "method": "none"}
    assert run(dataset, tmp_path, new_host(tmp_path), weights, training, **fields).student.top1 == 1
    state, info = load_weights(tmp_path / "student.safetensors")
    assert (info.classes, info.fit) == (CLASSES, "crop")
    torch.testing.assert_close(state["fc.weight"], load_weights(teacher_file)[0]["fc.weight"])


def test_a_trained_module_is_left_alone(dataset, teacher_file, tmp_path):
    result, report = teach(dataset, new_host(tmp_path), restore(teacher_file)[0])
    assert (result.teacher.top1, report["adaptation"]) == (1, "none")


def test_a_token_teacher_is_tuned_gently_and_its_head_briskly(dataset, tmp_path):
    torch.manual_seed(0)
    model, host = create("test_vit", classes=0, image_size=(32, 32)), new_host(tmp_path)
    info = WeightsInfo(architecture="test_vit", classes=[], image_size=32)
    save_weights(tmp_path / "headless", model.state_dict(), info)
    teach(dataset, host, tmp_path / "headless", epochs=5)
    after = load_weights(next(host.cache.glob("*.safetensors")))[0]
    # An AdamW step moves a weight by about its rate at most, and there are ten.
    assert 0 < (after["norm.bias"] - model.norm.bias).abs().max() < 10 * 5e-5
    assert after["head.bias"].abs().max() > 10 * 5e-5

import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch
from sklearn import metrics
from timm.models.byobnet import MobileOneBlock
from torch import nn

from benchmarks import score_onnx
from hkd.errors import InvalidInput
from hkd.latency import cpu_name
from hkd.preprocess import Preprocess
from hkd.spec import Export
from hkd_core import distill, job
from hkd_core.export import verified
from hkd_core.models.sources import build_student
from tests.support.engine import CLASSES, convnet, new_host, run, run_example
from tests.support.images import zip_bytes


@pytest.fixture(scope="module")
def artifacts(dataset, tmp_path_factory):
    """Of a student trained so little that its score can tell one model from another."""
    out = tmp_path_factory.mktemp("artifacts")
    training = {"epochs": 1, "lr": 1e-6, "image_size": [32, 48]}
    student = {"name": "test_vit", "pretrained": False}
    host = new_host(tmp_path_factory.mktemp("host"))
    export = {"formats": ["onnx", "torchscript", "pt2"]}
    run(dataset, out, host, None, training, method="none", student=student, export=export)
    return out


def test_pillow_and_onnxruntime_alone_get_the_reported_score(artifacts, photos, tmp_path):
    preprocess = json.loads((artifacts / "preprocess.json").read_text())
    session = onnxruntime.InferenceSession(artifacts / "student.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["preprocess"]) == preprocess
    (tmp_path / "photos.zip").write_bytes(zip_bytes(photos))
    top1 = score_onnx.top1(artifacts, tmp_path / "photos.zip")
    report = json.loads((artifacts / "report.json").read_text())
    assert 0 < top1 < 1
    assert (report["result"]["student"]["top1"], report["scored_file"]) == (top1, "student.onnx")


def test_the_cards_example_gets_the_reported_scores(artifacts, photos, tmp_path):
    folder = shutil.copytree(artifacts, tmp_path / "student")
    card = (folder / "MODEL_CARD.md").read_text("utf-8")
    (script,) = re.findall(r"```python\n(.*?)```", card, re.DOTALL)
    assert len([line for line in script.splitlines() if line]) <= 10
    files, answers = sorted(photos.glob("test/*/*")), []
    for file in files:
        shutil.copy(file, folder / "photo.jpg")
        answers.append(run_example(script, folder))
    labels, (printed, logits) = [file.parent.name for file in files], zip(*answers, strict=True)
    student = json.loads((folder / "report.json").read_text())["student"]
    recall = metrics.recall_score(labels, printed, average=None)
    assert [it["recall"] for it in student["per_class"]] == pytest.approx(recall)
    log_loss = metrics.log_loss(labels, torch.tensor(np.concatenate(logits)).softmax(1).numpy())
    assert student["calibration"]["log_loss"] == pytest.approx(log_loss, rel=1e-3)
    assert "trained on the labels alone" in card


def test_torchscript_and_pt2_need_neither_timm_nor_hkd_and_match_the_safetensors(artifacts):
    script = (
        "import sys, torch; sys.modules.update(timm=None, hkd=None, hkd_core=None);"
        "models = [torch.jit._serialization.load('student.torchscript.pt')];"
        "models.append(torch.export.load('student.pt2').module());"
        "print([model(torch.full((3, 3, 32, 48), 0.75)).tolist() for model in models])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=artifacts)
    model = timm.create_model("test_vit", num_classes=3, img_size=(32, 48)).eval()
    model.load_state_dict(safetensors.torch.load_file(artifacts / "student.safetensors"))
    mean, std = (model.pretrained_cfg[name][0] for name in ("mean", "std"))
    expected = model(torch.full((3, 3, 32, 48), (0.75 - mean) / std))
    torch.testing.assert_close(torch.tensor(json.loads(printed)), torch.stack([expected] * 2))


def test_there_are_seven_files_and_none_holds_a_path_of_the_server(artifacts):
    students = {"student.onnx", "student.torchscript.pt", "student.pt2", "student.safetensors"}
    texts = {"preprocess.json", "report.json", "MODEL_CARD.md"}
    assert {f.name for f in artifacts.iterdir()} == students | texts
    for file in artifacts.iterdir():
        for folder in (Path(timm.__file__).parents[1], Path(verified.__file__).parent):
            assert bytes(folder) not in file.read_bytes()


def test_the_result_lists_each_file_with_its_size_and_latency(artifacts):
    result = json.loads((artifacts / "report.json").read_text())["result"]
    sizes = {file.name: file.stat().st_size for file in artifacts.glob("student.*")}
    assert {it["name"]: it["bytes"] for it in result["files"]} == sizes
    assert all(it["latency_ms"] > 0 for it in result["files"])
    assert result["hardware"].startswith(cpu_name())
    assert result["teacher_latency_ms"] is None
    assert onnx.load(artifacts / "student.onnx").opset_import[0].version == 18


def export_untrained(name, formats, folder, **options):
    student = build_student(name, CLASSES, (32, 32), pretrained=False)
    preprocess, images = Preprocess.of(CLASSES, (32, 32), "crop"), torch.rand(2, 3, 32, 32)
    return student, verified.export(student, preprocess, formats, images, folder, **options)


@pytest.mark.parametrize("opset", [13, 23])
def test_the_file_has_the_opset_that_was_asked_for(opset, tmp_path):
    export_untrained(convnet(2).model, ["onnx"], tmp_path, opset=opset)
    model = onnx.load(tmp_path / "student.onnx")
    onnx.checker.check_model(model)
    assert {it.domain: it.version for it in model.opset_import}[""] == opset
    assert [it.key for it in model.metadata_props] == ["preprocess"]


def branched():
    """One block of MobileOne: two 3×3 branches, a 1×1 and a skip."""
    block = MobileOneBlock(3, 3, 3, num_conv_branches=2)
    for _ in range(3):
        block(torch.randn(4, 3, 8, 8) + 1)  # so that each batch norm does something
    return nn.Sequential(block, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def test_branches_are_folded_in_all_files_but_the_weights(tmp_path):
    student, files = export_untrained(branched(), ["onnx", "safetensors"], tmp_path, opset=17)
    kinds = [node.op_type for node in onnx.load(files["onnx"].file).graph.node]
    assert (kinds.count("Conv"), files["onnx"].folded) == (1, True)
    branched().load_state_dict(safetensors.torch.load_file(files["safetensors"].file))
    assert student.network.model.state_dict().keys() == branched().state_dict().keys()


def test_a_fold_that_changes_the_answers_is_not_used(tmp_path, monkeypatch):
    right = MobileOneBlock.reparameterize

    def wrong(block):
        right(block)
        block.reparam_conv.bias += 1

    monkeypatch.setattr(MobileOneBlock, "reparameterize", wrong)
    assert not export_untrained(branched(), ["torchscript"], tmp_path)[1]["torchscript"].folded


class BatchBound(nn.Module):
    """Tracing freezes its factor at that of the example's batch."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 3)

    def forward(self, images):
        return self.head(images.mean(dim=(2, 3))) * int(images.shape[0])


@pytest.mark.parametrize("long", [True, False])
def test_a_file_that_differs_from_the_student_fails_a_long_job_after_one_step(
    long, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr(job, "TRIAL_EXPORT_SECONDS", 0 if long else math.inf)
    reported, options = [], {"method": "none", "export": {"formats": ["torchscript"]}}
    options["training"] = {"epochs": 2}
    with pytest.raises(InvalidInput, match="at batch size 1 its logits are off") as refusal:
        distill(photos, None, BatchBound(), out=tmp_path, on_metric=reported.append, **options)
    assert (refusal.value.code, list(tmp_path.iterdir())) == ("export_failed", [])
    assert (reported[-1].step == 1) == long


def test_a_trial_export_is_made_once_for_an_architecture_and_size(tmp_path, monkeypatch):
    made, export = [], verified.export
    monkeypatch.setattr(verified, "export", lambda *given: made.append(1) or export(*given))
    counts = []
    for name, side in [
        ("test_resnet", 32),
        ("test_resnet", 32),
        ("test_resnet", 48),
        ("test_vit", 48),
    ]:
        student = build_student(name, CLASSES, (side, side), pretrained=False)
        preprocess = Preprocess.of(CLASSES, (side, side), "crop")
        images = torch.rand(5, 3, side, side)
        verified.try_export(
            student, preprocess, Export(formats=["safetensors"]), images, tmp_path, tmp_path
        )
        counts.append(len(made))
    assert counts == [1, 1, 2, 3]

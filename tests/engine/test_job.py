"""Whole jobs, in this process."""

import copy
import json

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hkd.errors import InvalidInput
from hkd_core import distill
from hkd_core.device import Device
from hkd_core.host import Stopped
from hkd_core.training import checkpoints
from hkd_core.weights.file import load_weights
from tests.support.engine import new_host, run, untimed
from tests.support.images import write_folder


@pytest.mark.skipif(torch.cuda.is_available(), reason="GPU kernels are not deterministic")
@pytest.mark.parametrize("method", ["pat", "sfkd"])
def test_a_job_stopped_in_each_phase_ends_with_the_same_bits(
    method, dataset, teacher_file, tmp_path
):
    def job(name, host):
        return run(
            dataset,
            tmp_path / name,
            host,
            {"mdl_1": teacher_file},
            {"augment": {"mixup": 0.5}, "batch_size": 12},
            teacher={"name": "mdl_1", "adapt": "finetune", "epochs": 3},
            student={"name": "test_efficientnet", "pretrained": False},
            method={"name": method, "width": 32},
            baseline=True,
        )

    calm, troubled = new_host(tmp_path), new_host(tmp_path, stop_at=(3, 8, 12, 21))
    expected = job("calm", calm)
    for _ in troubled.stop_at:
        with pytest.raises(Stopped):
            job("troubled", troubled)
    assert untimed(job("troubled", troubled)) == untimed(expected)
    assert troubled.steps == calm.steps
    weights = [
        (tmp_path / name / "student.safetensors").read_bytes() for name in ("calm", "troubled")
    ]
    assert weights[0] == weights[1]
    reports = [json.loads((tmp_path / n / "report.json").read_text()) for n in ("calm", "troubled")]
    for report in reports:
        del report["files"]["student.safetensors"]["cpu_latency_ms"], report["result"]
    assert reports[0] == reports[1]
    assert (reports[0]["attention"] is not None) == (method == "pat")
    for phase in ("teacher", "distilling", "baseline"):
        losses = [
            [epoch.values["loss"] for epoch in host.epochs(phase)] for host in (calm, troubled)
        ]
        assert losses[1] == pytest.approx(losses[0], rel=1e-5)


def test_a_job_reports_its_phases_its_time_and_its_terms(dataset, teacher_file, tmp_path):
    host = new_host(tmp_path)
    weights = {"mdl_1": teacher_file}
    result = run(dataset, tmp_path, host, weights, teacher="mdl_1", method="kd", baseline=True)
    assert (result.split, result.teacher.top1, result.majority_top1) == ("test", 1, 1 / 3)
    phases = list(dict.fromkeys(phase for phase, _ in host.progresses))
    assert phases == ["preparing", "teacher", "distilling", "baseline", "exporting"]
    assert host.progresses[1][0] == "preparing"
    assert host.progresses[1][1].eta_seconds > 0
    # Half of each batch is unlabelled, and the baseline gets as many steps without those.
    for phase in ("distilling", "baseline"):
        assert [(m.epoch, m.step) for m in host.epochs(phase)] == [(1, 9), (2, 18)]
    values = host.epochs("distilling")[0].values
    assert set(values) == {"loss", "ce", "kd", "lr", "images_per_second", "val_top1"}
    assert values["loss"] == pytest.approx(values["ce"] + values["kd"])


@pytest.mark.parametrize("long", [True, False])
@pytest.mark.parametrize("lr", [30, 1e6])
def test_a_diverging_loss_ends_the_job_with_no_artifact(dataset, tmp_path, monkeypatch, lr, long):
    """A long job tries its export after one step, which must not get the blame."""
    monkeypatch.setattr("hkd_core.job.TRIAL_EXPORT_SECONDS", 0 if long else float("inf"))
    with pytest.raises(InvalidInput, match=r"training\.lr: training diverged"):
        run(dataset, tmp_path / "out", new_host(tmp_path), method="none", training={"lr": lr})
    assert not (tmp_path / "out").exists()


def test_a_batch_too_large_for_memory_runs_in_parts_on_every_attempt(
    dataset, tmp_path, monkeypatch
):
    host = new_host(tmp_path, stop_at=(1,))
    with monkeypatch.context() as patch:
        patch.setattr(Device, "free_bytes", lambda _: 0)
        with pytest.raises(Stopped):
            run(dataset, tmp_path, host, method="none")
    run(dataset, tmp_path, host, method="none")
    assert host.plan["trial distilling"]["parts"] == 4
    assert "To fit in memory, each batch of the distilling phase runs in 4 parts." in host.lines


def test_a_size_that_the_model_cannot_take_is_refused_before_training(dataset, tmp_path):
    host, student = new_host(tmp_path), {"name": "test_maxvit", "pretrained": False}
    with pytest.raises(InvalidInput, match=r"training\.image_size: test_maxvit") as refusal:
        run(dataset, tmp_path, host, None, {"image_size": 100}, method="none", student=student)
    assert (refusal.value.code, host.steps) == ("impossible_image_size", 0)


@pytest.mark.parametrize("method", ["pat", "sfkd"])
def test_two_classes_one_of_a_single_image_and_less_than_a_batch(method, teacher_file, tmp_path):
    folder = write_folder(tmp_path / "few", classes=2, per_class=4)
    for file in sorted((folder / "class_1").iterdir())[1:]:
        file.unlink()
    teacher = {"name": teacher_file, "adapt": "finetune"}
    student = {"name": "test_resnet", "pretrained": False}
    options = {"training": {"epochs": 2, "image_size": 32}, "export": {"formats": []}}
    result = distill(folder, teacher, student, method=method, out=tmp_path / "out", **options)
    assert result.split == "val"
    assert any("may have seen them" in warning for warning in result.warnings)
    assert load_weights(tmp_path / "out/student.safetensors")[1].classes == ["class_0", "class_1"]


def test_distill_takes_ready_modules_and_leaves_them_unchanged(photos, tmp_path):
    def convnet(width):
        layers = [nn.Conv2d(3, width, 3, 2), nn.ReLU(), nn.Conv2d(width, width, 3, 2), nn.ReLU()]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 3))

    torch.manual_seed(0)
    teacher, student = convnet(16), convnet(8)
    before = copy.deepcopy([teacher.state_dict(), student.state_dict()])
    method = {"name": "pat", "width": 32, "kd_weight": 0.1}
    training = {"epochs": 20, "batch_size": 12, "image_size": 32, "lr": 0.01}
    export = {"formats": ["torchscript"]}
    result = distill(
        photos, teacher, student, method=method, training=training, export=export, out=tmp_path
    )
    assert result.student.top1 == 1
    assert_close([teacher.state_dict(), student.state_dict()], before)
    student.load_state_dict(load_weights(tmp_path / "student.safetensors")[0])
    # Its head was random, so it was not allowed to teach as it came.
    assert json.loads((tmp_path / "report.json").read_text())["teacher"]["adaptation"] == "finetune"


@pytest.mark.skipif(torch.cuda.is_available(), reason="GPU kernels are not deterministic")
def test_a_resumed_job_draws_the_same_dropout(dataset, tmp_path):
    torch.manual_seed(0)
    student = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(3 * 32 * 32, 3))

    def job(name, host):
        run(dataset, tmp_path / name, host, {"mine": student}, student="mine", method="none")
        return (tmp_path / name / "student.safetensors").read_bytes()

    troubled = new_host(tmp_path, stop_at=(2,))
    with pytest.raises(Stopped):
        job("troubled", troubled)
    assert job("troubled", troubled) == job("calm", new_host(tmp_path))


def test_a_checkpoint_does_not_wait_for_the_next_reading_of_the_loss(
    dataset, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoints, "MOST_SECONDS_APART", 0)
    host, saved = new_host(tmp_path), []
    host.save_checkpoint = saved.append
    run(dataset, tmp_path, host, method="none", training={"epochs": 1})
    assert len(saved) == host.steps == 5

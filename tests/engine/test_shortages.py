"""Memory that runs out, and disks that fill up."""

import errno
import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from hkd.errors import InvalidInput
from hkd_core import distill
from hkd_core.export import formats
from hkd_core.faults import is_disk_full, is_out_of_memory
from hkd_core.models.network import Network
from hkd_core.training.lesson import Lesson
from tests.support.engine import new_host, run, untimed

ONE_EPOCH = {"epochs": 1}
# More than a process can address, so that asking for it takes nothing from the machine.
TOO_MANY = 2**58
FULL = Path("/dev/full")
needs_full_device = pytest.mark.skipif(not FULL.exists(), reason="Linux has /dev/full")


def exhaust_cpu():
    torch.empty(TOO_MANY)


def exhaust_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def exhaust_onnxruntime():
    shape = make_tensor_value_info("shape", onnx.TensorProto.INT64, [1])
    zeros = make_tensor_value_info("zeros", onnx.TensorProto.FLOAT, [None])
    graph = make_graph([make_node("ConstantOfShape", ["shape"], ["zeros"])], "g", [shape], [zeros])
    model = make_model(graph, ir_version=10, opset_imports=[make_opsetid("", 18)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    session.run(None, {"shape": np.array([TOO_MANY])})


def shortages(host):
    return [line.partition(". ")[0] for line in host.lines if line.startswith("Memory ran out")]


def test_a_step_that_runs_out_is_taken_again_in_parts_and_reported_once(
    photos, tmp_path, monkeypatch, caplog
):
    sizes, forward, reported = [], Lesson.forward, []

    def limited(lesson, batch, *rest):
        if batch.step >= 6 and len(batch.targets) > 4:
            exhaust_cpu()
        sizes.append(len(batch.targets))
        return forward(lesson, batch, *rest)

    monkeypatch.setattr(Lesson, "forward", limited)
    options = {"method": "none", "export": {"formats": []}, "on_metric": reported.append}
    training = {"epochs": 2, "batch_size": 8, "image_size": 32}
    student = {"name": "test_resnet", "pretrained": False}
    with caplog.at_level("INFO", "hkd"):
        distill(photos, None, student, training=training, out=tmp_path, **options)
    assert "Memory ran out in the distilling phase, with 8 images at a time." in caplog.text
    assert sizes[-11:] == [8] + [4] * 10
    assert [m.epoch for m in reported if m.kind == "epoch"] == [1, 2]


def test_scoring_that_runs_out_leaves_the_training_batches_whole(dataset, tmp_path, monkeypatch):
    host, forward = new_host(tmp_path), Network.forward
    monkeypatch.setattr(
        Network, "forward", lambda n, x: exhaust_gpu() if len(x) > 16 else forward(n, x)
    )
    run(dataset, tmp_path, host, None, ONE_EPOCH, method="none")
    assert shortages(host) == [
        "Memory ran out in scoring, with 32 images at a time",
        "Memory ran out in the export, with 32 images at a time",
    ]
    assert not any("parts" in line for line in host.lines)


@pytest.mark.parametrize("most", [3, 0])
def test_an_exported_file_is_checked_on_as_many_images_as_fit(most, dataset, tmp_path, monkeypatch):
    host, plain = new_host(tmp_path), formats.FORMATS["safetensors"]

    def load(*given):
        predict = plain.load(*given)
        return lambda images: exhaust_onnxruntime() if len(images) > most else predict(images)

    monkeypatch.setitem(formats.FORMATS, "safetensors", plain._replace(load=load))
    if not most:
        with pytest.raises(InvalidInput, match="in the export, even with one image") as refusal:
            run(dataset, tmp_path, host, None, ONE_EPOCH, method="none")
        assert refusal.value.code == "out_of_memory"
        return
    run(dataset, tmp_path, host, None, ONE_EPOCH, method="none")
    facts = json.loads((tmp_path / "report.json").read_text())["files"]["student.safetensors"]
    assert (list(facts["largest_logit_difference"]), host.steps) == (["batch_1", "batch_3"], 5)


def test_a_step_that_never_fits_is_refused(dataset, tmp_path, monkeypatch):
    host = new_host(tmp_path)
    monkeypatch.setattr(Lesson, "step", lambda *_: exhaust_gpu())
    with pytest.raises(InvalidInput, match=r"training\.image_size: .* even with 2 images"):
        run(dataset, tmp_path, host, method="none")
    assert len(shortages(host)) == 2


def test_a_users_words_are_not_taken_for_a_fault():
    error = InvalidInput(
        "class_mismatch", "It lacks 'out of memory' and 'No space left on device'."
    )
    assert not is_out_of_memory(error)
    assert not is_disk_full(error)


@needs_full_device
@pytest.mark.parametrize("name", ["checkpoint.pt", "student.torchscript.pt"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_full_disk_is_named_as_the_cause(name, dataset, tmp_path):
    host = new_host(tmp_path)
    (host.scratch / name).symlink_to(FULL)
    fields = {"method": "none", "export": {"formats": ["torchscript"]}}
    with pytest.raises(OSError, match="The disk is full") as fault:
        run(dataset, host.scratch, host, None, ONE_EPOCH, **fields)
    assert fault.value.errno == errno.ENOSPC


@needs_full_device
def test_a_job_goes_on_without_the_caches_that_have_no_room(
    dataset, teacher_file, tmp_path, monkeypatch
):
    def job(host):
        fields = {"teacher": "mdl_1", "method": "kd"}
        training = ONE_EPOCH | {"max_minutes": 600}  # which makes a trial export
        return run(dataset, tmp_path, host, {"mdl_1": teacher_file}, training, **fields)

    def open_full(path, mode="r", *rest, **options):
        is_cache = path.suffix == ".pixels" or path.is_relative_to(host.cache)
        if is_cache and mode not in ("r", "rb"):
            refused.add(path.suffix)
            path = FULL
        return open_(path, mode, *rest, **options)

    expected, host, refused, open_ = job(new_host(tmp_path)), new_host(tmp_path), set(), Path.open
    monkeypatch.setattr(Path, "open", open_full)
    monkeypatch.setattr("shutil.copy", lambda file, _: FULL.write_bytes(file.read_bytes()))
    assert untimed(job(host)) == untimed(expected)
    assert refused >= {".pixels", ".logits", ".json"}
    assert any("disk is full" in line for line in host.lines)

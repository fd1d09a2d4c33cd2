"""What the commands refuse and print, against a scripted service."""

import hashlib
import json

import pytest

from hkd.cli.summary import schedule
from hkd.spec import parse_spec
from tests.support.scripted import SCORE, Reply, events, job

PAIR = ("--teacher", "resnet50", "--student", "resnet18")
HOSTILE = "[bold]a[/nope] :smile: \x1b[2J\n"
SHOWN = r"[bold]a[/nope] :smile: \x1b[2J\n"
DATASET = {
    "id": "ds_1",
    "name": HOSTILE,
    "status": "ready",
    "classes": ["cat", HOSTILE],
    "splits": {"train": 1200, "val": 30},
    "warnings": [f"Broken: {HOSTILE}"],
    "created_at": "2026-01-01T00:00:00Z",
}
RESULT = {
    "split": "val",
    "metric": "balanced_accuracy",
    "majority_top1": 0.96,
    "teacher": SCORE | {"top1": 0.99},
    "student": SCORE | {"worst_class": HOSTILE},
    "baseline": SCORE | {"top1": 0.95},
    "validation": None,
    "gain": None,
    "paper": None,
    "files": [],
    "hardware": None,
    "teacher_latency_ms": None,
    "warnings": ["The teacher may have seen these images."],
}


@pytest.fixture(autouse=True)
def _in_a_folder_with_photos(tmp_path, monkeypatch):
    (tmp_path / "photos/cat").mkdir(parents=True)
    (tmp_path / "photos/cat/1.png").write_bytes(b"\x89PNG")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def finished(scripted):
    epoch = {"seq": 2, "kind": "epoch", "phase": "distilling", "epoch": 1, "step": 5}
    progress = {"epoch": 1, "epochs": 2, "step": 4, "steps": 10, "eta_seconds": 75}
    digest = hashlib.sha256(b"onnx").hexdigest()
    scripted.script = {
        "GET /datasets": [{"items": [DATASET]}],
        "GET /datasets/ds_1": [DATASET],
        "POST /datasets": [DATASET],
        "POST /jobs": [job("queued")],
        "GET /jobs/job_1": [job("succeeded", result=RESULT)],
        "GET /jobs/job_1/events": [
            events(
                (1, "status", job(phase="distilling", progress=progress)),
                (2, "metric", epoch | {"values": {"loss": 1.25, "val_top1": 0.5}}),
                (3, "log", {"message": HOSTILE}),
                (4, "status", job("succeeded", result=RESULT)),
            )
        ],
        "GET /jobs/job_1/artifacts": [
            {"items": [{"name": "student.onnx", "bytes": 4, "sha256": digest}]}
        ],
        "GET /jobs/job_1/artifacts/student.onnx": [Reply(b"onnx")],
    }
    return scripted


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("photos", *PAIR, "--student", "resnet81"), "Did you mean resnet18"),
        (("photos", *PAIR, "--method", "sfdk"), "Did you mean sfkd"),
        (("photos", *PAIR, "--set", "training.epoch=3"), "Did you mean epochs"),
        (("photos", "--student", "resnet18"), "teacher"),
        (("photos", *PAIR, "--spec", "job.yaml"), "job.yaml: No such file"),
        (("photos", *PAIR, "--out", "photos/cat/1.png/out"), "--out"),
        (("phtos", *PAIR), "no file or folder 'phtos'"),
        (("photos/dog", *PAIR), "no file or folder 'photos/dog'"),
        (("", *PAIR), "DATA is empty"),
        (("photos/cat/1.png", *PAIR), "a single image"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_is_sent(hkd, scripted, arguments, cause):
    status, out, err = hkd("distill", "--out", "student", *arguments)
    assert (status, out, scripted.requests) == (1, "", [])
    assert err.startswith("Error: ")
    assert err.count("\n") == 1
    assert cause in err


def test_a_mistake_beside_a_teacher_that_is_a_job_is_found_before_the_upload(hkd, finished):
    status, _, err = hkd("distill", "photos", "--teacher=job_1", "--student=resnet81", "--out=o")
    assert (status, "Did you mean resnet18" in err) == (1, True)
    assert [route for route, _ in finished.requests] == ["GET /jobs/job_1"]


def test_a_log_gets_plain_lines_and_a_summary(hkd, finished, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/student.torchscript.pt").touch()
    status, out, err = hkd("distill", "photos", *PAIR, "--out", "out")
    assert status == 0
    assert "\x1b" not in out + err
    assert f"2 classes; 1,200 train, 30 val\nWarning: Broken: {SHOWN}\n" in err
    assert "Augmentation: flip=true" in err
    assert f"distilling: epoch 1/2  loss 1.250  val_top1 0.500  1:15 left\n{SHOWN}\n" in err
    assert "student.torchscript.pt was there before" in err
    assert [" ".join(line.split()) for line in out.splitlines() if line] == [
        "On val top1 balanced_accuracy parameters worst class's recall",
        "teacher 0.990 0.500 1,000 0.000 (cat)",
        f"student 0.970 0.500 1,000 0.000 ({SHOWN})",
        "baseline 0.950 0.500 1,000 0.000 (cat)",
        "majority class 0.960",
        "Warning: The teacher may have seen these images.",
        f"Saved in {tmp_path / 'out'}",
        "student.onnx (4 bytes)",
    ]


@pytest.mark.parametrize("low", [0.005, -0.01])
def test_the_summary_says_once_whether_distillation_helped(hkd, finished, low):
    verdict = "helped" if low > 0 else "within_noise"
    gain = {"value": 0.02, "low": low, "high": 0.05, "confidence": 0.95, "verdict": verdict}
    words = "Distillation helped" if low > 0 else "The gain from distillation is within noise"
    line = (
        f"{words}: top-1 is 97.0% against 95.0% for the student alone "
        f"(+2.0 points, 95% interval {100 * low:+.1f} to +5.0)."
    )
    result = RESULT | {"metric": "top1", "gain": gain, "warnings": [line] * (low < 0)}
    finished.script["GET /jobs/job_1"] = [done := job("succeeded", result=result)]
    finished.script["GET /jobs/job_1/events"] = [events((1, "status", done))]
    _, out, _ = hkd("distill", "photos", *PAIR, "--out", "out")
    assert out.count(line) == 1
    assert (f"Warning: {line}" in out) == (low < 0)


@pytest.mark.parametrize("command", [("datasets",), ("datasets", "show", "ds_1")])
def test_names_stay_text(hkd, finished, command):
    _, out, _ = hkd(*command)
    assert SHOWN in out
    assert "\x1b" not in out


@pytest.mark.parametrize(
    "command",
    [
        ("distill", "ds_1", *PAIR, "--out", "out", "--json"),
        ("jobs", "show", "job_1", "--json"),
        ("jobs", "--json", "show", "job_1"),
        ("jobs", "watch", "job_1", "--out", "out", "--json"),
    ],
)
def test_json_is_all_of_the_output(hkd, finished, command):
    assert json.loads(hkd(*command)[1])["result"] == RESULT


def test_a_failed_job_is_a_failed_command(hkd, finished, tmp_path):
    failed = job("failed", error={"code": "diverged", "message": "The loss diverged."})
    finished.script["GET /jobs/job_1/events"] = [events((1, "status", failed))]
    status, out, err = hkd("distill", "ds_1", *PAIR, "--out", "out")
    assert (status, out) == (1, "")
    assert err.endswith("Error: job_1 failed: The loss diverged.\n")
    assert not (tmp_path / "out").exists()


def test_ctrl_c_leaves_a_remote_job_running_and_says_so(hkd, finished, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("hkd.client.Client.events", interrupted)
    status, _, err = hkd("distill", "ds_1", *PAIR, "--out", "my student")
    assert status == 130
    assert "job_1 was left to run. To stop it: hkd jobs cancel job_1\n" in err
    assert "hkd jobs watch job_1 --out 'my student'" in err
    assert finished.headers("POST /jobs/job_1/cancel", "Host") == []


@pytest.mark.parametrize(
    ("command", "during", "said"),
    [
        (("distill", "photos", *PAIR), "upload_dataset", "No job was submitted."),
        (("distill", "ds_1", *PAIR), "submit", "The job may have been submitted."),
        (("distill", "ds_1", *PAIR), "download", "job_1 has finished. To get its files: hkd"),
        (("jobs", "watch", "job_1"), "events", "job_1 was left to run."),
        (("jobs", "resume", "job_1"), "events", "job_1 was left to run."),
    ],
)
def test_ctrl_c_says_what_became_of_the_job(hkd, finished, monkeypatch, command, during, said):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    finished.script |= {"GET /jobs/job_1": [job()], "POST /jobs/job_1/resume": [job("queued")]}
    monkeypatch.setattr(f"hkd.client.Client.{during}", interrupted)
    status, _, err = hkd(*command, "--out", "out")
    assert (status, said in err) == (130, True), err


def test_architectures_are_searched_with_no_service(hkd):
    names = [
        found["name"] for found in json.loads(hkd("architectures", "MobileNetV2", "--json")[1])
    ]
    assert "mobilenetv2_100" in names
    assert "resnet18" not in names


@pytest.mark.parametrize(("epochs", "words"), [(1, "1 epoch, "), (2, "2 epochs, ")])
def test_the_schedule_counts_its_epochs(epochs, words):
    training = {"epochs": epochs, "batch_size": 8, "fit": "crop", "image_size": 64}
    spec = parse_spec({"dataset": "d", "student": "s", "method": "none", "training": training})
    assert schedule(spec).startswith(words)

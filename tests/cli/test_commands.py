"""The commands against the real service."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
import timm
import torch

from hkd import Client, HkdError
from tests.support.images import write_folder
from tests.support.servers import wait_for
from tests.support.stack import HKD, environment, running
from tests.support.store import spec_for

TINY = ["--student=test_resnet", "--set=student.pretrained=false", "--set=training.image_size=32"]


@pytest.fixture
def ask(hkd, embedded_stack, monkeypatch):
    """A command's JSON. It finds the key in the home folder, as on a laptop."""
    monkeypatch.setenv("HKD_URL", embedded_stack.url)
    monkeypatch.setenv("HKD_HOME", str(embedded_stack.home))

    def run(*arguments):
        status, out, err = hkd(*arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


def test_from_a_folder_and_own_weights_to_a_student_and_back_to_nothing(ask, hkd, tmp_path):
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet", num_classes=3).state_dict(), tmp_path / "own.pt")
    (tmp_path / "classes.txt").write_text("Äpfel\r\nb, c\r\nd\r\n\r\n", encoding="utf-8-sig")
    options = ["--architecture=test_resnet", "--classes-file", tmp_path / "classes.txt"]
    model = ask("models", "upload", tmp_path / "own.pt", *options, "--mean=0.1,0.2,0.3")
    assert (model["classes"], model["mean"]) == (["Äpfel", "b, c", "d"], [0.1, 0.2, 0.3])
    assert model in ask("models")

    photos = write_folder(tmp_path / "photos")
    (next(photos.iterdir()) / "torn.png").write_bytes(b"\x89PNG")
    sets = ["training.epochs=2", "teacher.epochs=8", "export.formats=[]"]
    options = ["--teacher", model["id"], "--method=kd", *TINY, *(f"--set={s}" for s in sets)]
    status, out, err = hkd("distill", photos, *options, "--out", tmp_path / "first")
    assert status == 0, err
    assert err.index("torn.png") < err.index("Augmentation") < err.index("distilling: epoch 2/2")

    (dataset,) = (found for found in ask("datasets") if found["id"] in err)
    (job,) = ask("jobs", "--dataset", dataset["id"], "--status=succeeded")
    assert f"{job['result']['teacher']['top1']:.3f}" in out
    assert "val_top1" in hkd("jobs", "metrics", job["id"])[1]
    assert ask("jobs", "watch", job["id"], "--out", tmp_path / "second") == job
    assert len(ask("jobs", "download", job["id"], "--out", tmp_path / "third")["files"]) >= 3
    weights = {file.read_bytes() for file in tmp_path.glob("*/student.safetensors")}
    assert len(weights) == 1

    add_int8(ask, hkd, job, tmp_path / "fourth", next(photos.glob("*/[!t]*.png")))
    for group, made in [("jobs", job), ("datasets", dataset), ("models", model)]:
        assert made["id"] in hkd(group)[1]
        assert made["id"] in hkd(group, "show", made["id"])[1]
        ask(group, "delete", made["id"])
        assert hkd(group, "show", made["id"])[0] == 1


def add_int8(ask, hkd, job, out, photo):
    status, printed, err = hkd("jobs", "export", job["id"], "int8", "--opset=17", "--out", out)
    assert status == 0, err
    result = ask("jobs", "show", job["id"])["result"]
    assert result == json.loads((out / "report.json").read_text())["result"]
    sizes = {file.name: file.stat().st_size for file in out.glob("student.*")}
    assert {it["name"]: it["bytes"] for it in result["files"]} == sizes
    assert "student.int8.onnx" in (out / "MODEL_CARD.md").read_text()
    assert f"Timed on {result['hardware']}." in printed
    with Client() as client:
        assert len(client.predict(job["id"], photo, format="int8")) == 3
        (stored,) = Path(os.environ["HKD_HOME"]).glob(f"storage/*/{job['id']}*/*.safetensors")
        stored.write_bytes(stored.read_bytes()[:-1] + b"x")
        with pytest.raises(HkdError, match=r"student\.safetensors does not match"):
            client.wait(client.export(job["id"], "pt2"))
        assert [it.status for it in client.exports(job["id"])] == ["failed", "succeeded"]


def test_a_dataset_that_fails_says_why(ask, hkd, tmp_path):
    status, _, err = hkd("datasets", "upload", write_folder(tmp_path / "photos", classes=1))
    assert status == 1
    assert "class" in err.splitlines()[-1].partition("failed:")[2]


def test_a_wrong_key_is_one_line(ask, hkd, monkeypatch):
    monkeypatch.setenv("HKD_API_KEY", "wrong")
    status, _, err = hkd("jobs")
    assert (status, err.count("\n"), "key" in err) == (1, 1, True)


def test_ctrl_c_cancels_the_job_of_an_embedded_service(tmp_path):
    photos = write_folder(tmp_path / "photos")
    job = [photos, *TINY, "--method=none", "--set=training.epochs=9999", "--out", tmp_path / "out"]
    with running(["distill", *job], environment(tmp_path / "home"), tmp_path / "log") as command:
        command.wait_for_log("Augmentation")
        command.process.send_signal(signal.SIGINT)
        assert command.process.wait(60) == 130
    listed = subprocess.check_output([*HKD, "jobs", "--json"], env=environment(tmp_path / "home"))
    (job,) = json.loads(listed)
    assert job["status"] == "cancelled"
    # Of the two commands, only the one that trains starts a process for it.
    assert (tmp_path / "home" / "distill.log").read_text().count("keeping a spare process") == 1
    assert f"{job['id']} is cancelled" in command.log.read_text().splitlines()[-1]


def test_an_administrator_sets_up_a_project_whose_key_then_works(ask, hkd, monkeypatch):
    assert hkd("keys", "create", "ana")[0] == 2
    status, out, err = hkd("keys", "create", "ana", "--project", "vision")
    key, [listed] = out.strip(), ask("keys", "--project=vision")
    assert (status, listed["name"], listed["id"] in err) == (0, "ana", True)
    assert key not in err + hkd("keys")[1]
    limits = ["--max-running-jobs=2", "--max-stored-bytes=1.5GB", "--import-root=/photos"]
    assert ask("projects", "set", "vision", *limits)["import_roots"] == ["/photos"]
    assert "0 of 2" in hkd("projects")[1]
    project = ask("projects", "set", "vision", "--max-running-jobs=none", "--import-root=none")
    fields = ("max_running_jobs", "max_stored_bytes", "import_roots")
    assert [project[field] for field in fields] == [None, 1_500_000_000, []]
    assert "--max-queued-jobs" in hkd("projects", "set", "vision", "--max-queued-jobs=few")[2]
    assert "HKD_WEBHOOK_HOSTS" in hkd("webhooks", "create", "http://127.0.0.1/hook")[2]
    assert wait_for(lambda: ask("workers"))[0]["name"] in hkd("workers")[1]

    with monkeypatch.context() as as_ana:
        as_ana.setenv("HKD_API_KEY", key)
        assert ask("projects") == [project]
        assert "administrator" in hkd("keys")[2]
    assert "Give its id" in hkd("keys", "revoke", key)[2]
    ask("keys", "revoke", listed["id"])
    monkeypatch.setenv("HKD_API_KEY", key)
    assert "revoked" in hkd("jobs")[2]


def test_a_queued_job_says_why_and_is_paused_and_resumed(ask, hkd, embedded_stack, tmp_path):
    dataset = ask("datasets", "upload", write_folder(tmp_path / "photos"))["id"]
    ask("projects", "set", "default", "--max-running-jobs=0")
    job = embedded_stack.http.post("/jobs", json=spec_for(dataset)).json()["id"]
    try:
        assert "limit of 0 running" in hkd("jobs", "show", job)[1]
        statuses = [ask("jobs", action, job)["status"] for action in ("pause", "resume")]
        assert statuses == ["paused", "queued"]
    finally:
        ask("jobs", "cancel", job)
        ask("projects", "set", "default", "--max-running-jobs=none")

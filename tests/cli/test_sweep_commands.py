"""`hkd sweep` and `hkd sweeps`, against scripted answers."""

import hashlib
import json

import pytest

from hkd import Client
from hkd.cli import leaderboard, sweeps
from hkd.sweeps import AUTO_STUDENTS, parse_sweep
from tests.support.scripted import Reply, job
from tests.support.store import RESULT

NOW = "2026-01-01T00:00:00Z"
DATASET = {"id": "ds_1", "name": None, "status": "ready", "classes": ["a"], "created_at": NOW}
SIZE = {"megabytes": 8.9, "gmacs": 0.3, "latency_ms": 4.5, "method": "kd"}
BOARD = [
    SIZE | {"job": "job_2", "student": "[b]", "status": "succeeded", "score": 0.9, "pareto": True},
    SIZE | {"job": "job_1", "student": "lcnet_050", "status": "stopped", "score": 0.2},
]
BOARD[0]["options"] = {"temperature": 2}
ASK = ["sweep", "ds_1", "--teacher=resnet50"]


def answer(status, **fields):
    spec = {"dataset": "ds_1", "teacher": "resnet50", "student": "auto"}
    return {"id": "swp_1", "status": status, "spec": spec, "created_at": NOW} | fields


DONE = answer(
    "succeeded",
    jobs=["job_1", "job_2"],
    leaderboard=BOARD,
    dropped=[{"student": "resnet18", "reason": "It takes 45 MB."}],
    best="job_2",
    metric="top1",
    file="student.onnx",
    hardware="a CPU",
    finished_at=NOW,
)


@pytest.fixture
def service(scripted):
    file = {"name": "student.onnx", "bytes": 4, "sha256": hashlib.sha256(b"onnx").hexdigest()}
    scripted.script = {
        "GET /datasets/ds_1": [DATASET],
        "POST /sweeps": [answer("queued")],
        "GET /sweeps/swp_1": [answer("running"), DONE],
        "GET /jobs/job_1": [job()],
        "GET /jobs/job_2": [job("succeeded", id="job_2", result=RESULT.model_dump(mode="json"))],
        "GET /jobs/job_2/artifacts": [{"items": [file], "next": None}],
        "GET /jobs/job_2/artifacts/student.onnx": [Reply(b"onnx")],
    }
    return scripted


def submitted(service):
    return parse_sweep(json.loads(next(filter(None, service.bodies))))


def test_a_sweep_shows_its_leaderboard_and_saves_the_winner(service, hkd, tmp_path):
    options = ["--student=resnet18, lcnet_050", "--student=resnet34", "--method=kd,dkd"]
    options += ["--set=student.pretrained=false", "--max-megabytes=10", "--max-gmacs=0.00005"]
    status, out, err = hkd(*ASK, *options, "--out", tmp_path)
    assert status == 0, err
    spec = submitted(service)
    assert [(it.name, it.pretrained) for it in spec.students] == [
        (name, False) for name in ("resnet18", "lcnet_050", "resnet34")
    ]
    assert [it.name for it in spec.methods] == ["kd", "dkd"]
    assert (spec.budget.max_megabytes, spec.budget.max_gmacs) == (10, 5e-5)
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert "job_2 [b] kd temperature=2 succeeded 0.900 8.90 0.300 4.50 best, Pareto" in rows
    assert "measured student.onnx on a CPU" in rows
    assert any(row.startswith(f"student {RESULT.student.top1:.3f}") for row in rows)
    assert err.count("Augmentation: flip=true") == 1
    assert "Dropped resnet18. It takes 45 MB." in err
    assert (tmp_path / "student.onnx").read_bytes() == b"onnx"
    assert json.loads(hkd("sweeps", "show", "swp_1", "--json")[1])["best"] == "job_2"


def test_the_students_are_auto_unless_named(service, hkd):
    assert hkd(*ASK)[0] == 0
    assert tuple(it.name for it in submitted(service).students) == AUTO_STUDENTS


@pytest.mark.parametrize(
    ("option", "field"),
    [
        ("--student=resnet18,resnet19", "student: "),
        ("--teacher=resnet19", "teacher: "),
        ("--max-latency-ms=0", "budget.max_latency_ms: "),
    ],
)
def test_a_bad_sweep_is_refused_before_any_request(service, hkd, option, field):
    status, _, err = hkd(*ASK, option)
    assert (status, service.requests) == (1, [])
    assert err.startswith(f"Error: {field}")


def test_a_sweep_with_no_winner_fails_the_command(service, hkd):
    error = {"code": "no_student_fits", "message": "Raise the budget."}
    service.script["GET /sweeps/swp_1"] = [answer("failed", error=error)]
    status, _, err = hkd(*ASK)
    assert (status, err.splitlines()[-1]) == (1, "Error: swp_1 failed: Raise the budget.")


def test_a_resumed_sweep_is_followed_to_its_files(service, hkd, tmp_path):
    service.script["POST /sweeps/swp_1/resume"] = [answer("running")]
    assert hkd("sweeps", "resume", "swp_1", "--out", tmp_path)[0] == 0
    assert (tmp_path / "student.onnx").read_bytes() == b"onnx"
    assert len(service.headers("POST /sweeps/swp_1/resume", "Host")) == 1


def test_a_deleted_winner_is_no_silent_success(service, hkd, tmp_path):
    service.script["GET /sweeps/swp_1"] = [DONE | {"best": None}]
    status, _, err = hkd("sweeps", "watch", "swp_1", "--out", tmp_path)
    assert (status, "its winner was deleted" in err) == (1, True)


def test_a_lost_submission_says_that_it_may_have_arrived(service, hkd, monkeypatch):
    monkeypatch.setattr(sweeps, "connect", lambda **_: Client(patience=0))
    service.script["POST /sweeps"] = [None]
    status, _, err = hkd(*ASK)
    assert (status, "The sweep may have been submitted." in err) == (1, True)


@pytest.mark.parametrize(
    ("embedded", "ending", "advice"),
    [
        (False, {}, "hkd sweeps cancel swp_1"),
        (True, {"status": "cancelled"}, "hkd sweeps resume swp_1 --out DIR"),
        (True, {"status": "cancelled"}, "hkd jobs download job_2 --out DIR"),
        (True, {}, "swp_1 has finished. To get its files: hkd sweeps watch swp_1"),
        (True, {"status": "failed", "error": {"code": "x", "message": "No."}}, "has failed: No."),
    ],
)
def test_ctrl_c_says_what_became_of_the_sweep(service, hkd, monkeypatch, embedded, ending, advice):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(leaderboard, "watch", interrupt)
    monkeypatch.setattr(sweeps, "is_embedded", lambda: embedded)
    ended = [DONE | ending]
    service.script |= {"POST /sweeps/swp_1/cancel": ended, "GET /sweeps/swp_1": ended}
    status, _, err = hkd(*ASK)
    assert (status, advice in err) == (130, True)
    assert len(service.headers("POST /sweeps/swp_1/cancel", "Authorization")) == embedded

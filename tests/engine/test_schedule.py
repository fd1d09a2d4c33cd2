"""Schedules that are fitted to a time, cut short on a plateau, grown, or compiled."""

import itertools
import json
import time

import pytest
import torch

from hkd.errors import InvalidInput
from hkd_core import job
from hkd_core.classification import Classification
from hkd_core.data import pictures
from hkd_core.host import Stopped
from hkd_core.methods.base import Method
from hkd_core.training import trial
from hkd_core.training.lesson import Lesson
from hkd_core.weights.file import load_weights
from tests.support.engine import new_host, run

STEP_SECONDS = 2


@pytest.fixture
def clock(monkeypatch):
    """Only steps take time, so that nothing here depends on the machine's speed."""
    now, ticks, step = [0.0], itertools.count(), Lesson.step

    def read(spent=0):
        now[0] += spent
        return now[0] + 1e-6 * next(ticks)

    def slow_step(lesson, batch, *rest):
        now[0] += STEP_SECONDS
        return step(lesson, batch, *rest)

    monkeypatch.setattr(time, "monotonic", read)
    monkeypatch.setattr(time, "perf_counter", read)
    monkeypatch.setattr(Lesson, "step", slow_step)
    return read


def rates(host, phase="distilling"):
    return [m.values["lr"] for m in host.measurements if (m.kind, m.phase) == ("step", phase)]


@pytest.mark.parametrize("stop_at", [(), (20,)])
def test_a_job_uses_its_minutes_and_ends_its_decay_within_them(clock, dataset, tmp_path, stop_at):
    host, training = new_host(tmp_path, stop_at=stop_at), {"epochs": None, "max_minutes": 2}
    for _ in stop_at:
        with pytest.raises(Stopped):
            run(dataset, tmp_path, host, None, training, method="none")
    run(dataset, tmp_path, host, None, training, method="none")
    assert 110 < clock() <= 120
    assert rates(host)[-1] < 0.01 * max(rates(host))
    progresses = [progress for phase, progress in host.progresses if phase == "distilling"]
    assert progresses[len(progresses) // 2].steps == pytest.approx(host.steps, rel=0.1)
    assert host.epochs("distilling")[-1].step == host.steps


def test_epochs_are_the_most_that_a_time_allows(clock, dataset, tmp_path):
    host = new_host(tmp_path)
    run(dataset, tmp_path, host, None, {"max_minutes": 600}, method="none")
    assert [m.step for m in host.epochs("distilling")] == [5, 10]


def test_teacher_student_and_baseline_share_the_time(clock, dataset, teacher_file, tmp_path):
    cache = new_host(tmp_path).cache

    def steps(minutes):
        host, began = new_host(tmp_path, cache), clock()
        training = {"epochs": 4, "batch_size": 4, "max_minutes": minutes, "unlabelled_ratio": 0}
        teacher = {"name": "mdl_1", "adapt": "linear", "epochs": 32}
        fields = {"teacher": teacher, "method": "kd", "baseline": True}
        run(dataset, tmp_path, host, {"mdl_1": teacher_file}, training, **fields)
        assert clock() - began <= 60 * minutes
        phases = "teacher", "distilling", "baseline"
        return [max((m.step for m in host.epochs(phase)), default=0) for phase in phases]

    teacher, student, baseline = steps(3)
    assert (teacher, baseline) == (32, student)
    assert 20 < student < 36
    # The hurried teacher serves the next hurried job, but not one that has the time.
    assert steps(3)[0] == steps(1.5)[0] == 0
    assert steps(10) == [64, 36, 36]


@pytest.mark.parametrize(("stop_at", "views"), [((40,), None), ((), 1)])
def test_a_baseline_fits_after_a_resume_or_a_change_of_pace(
    clock, dataset, teacher_file, tmp_path, monkeypatch, stop_at, views
):
    run_teacher, host = Method.run_teacher, new_host(tmp_path, stop_at=stop_at)
    monkeypatch.setattr(Method, "run_teacher", lambda *a: clock(2) and run_teacher(*a))
    monkeypatch.setattr(job, "COMPILE_SECONDS", 400)
    training = {"epochs": 100, "max_minutes": 5, "views": views, "unlabelled_ratio": 0}
    fields = {"teacher": "mdl_1", "method": "kd", "baseline": True}
    for _ in stop_at:
        with pytest.raises(Stopped):
            run(dataset, tmp_path, host, {"mdl_1": teacher_file}, training, **fields)
    run(dataset, tmp_path, host, {"mdl_1": teacher_file}, training, **fields)
    assert 280 < clock() <= 300
    assert host.epochs("baseline")[-1].step == host.epochs("distilling")[-1].step


def test_slow_decoding_counts_against_the_time(clock, dataset, tmp_path, monkeypatch):
    decode = pictures.decode
    monkeypatch.setattr(pictures, "decode", lambda data, **_: clock(2) and decode(data))
    run(
        dataset,
        tmp_path,
        new_host(tmp_path),
        None,
        {"epochs": 100, "max_minutes": 5},
        method="none",
    )
    assert 240 < clock() <= 300


def test_a_slow_start_costs_no_steps_that_the_time_allows(clock, dataset, tmp_path, monkeypatch):
    decode, host = pictures.decode, new_host(tmp_path)
    monkeypatch.setattr(pictures, "decode", lambda data, **_: clock(2) and decode(data))
    run(dataset, tmp_path, host, None, {"epochs": 20, "max_minutes": 7.5}, method="none")
    assert host.steps == 100


def test_too_little_time_is_refused_before_training(clock, dataset, tmp_path):
    host = new_host(tmp_path)
    with pytest.raises(InvalidInput, match=r"training\.max_minutes: .*Add at least") as refusal:
        run(dataset, tmp_path, host, None, {"max_minutes": 0.2}, method="none")
    assert (refusal.value.code, host.steps) == ("too_little_time", 0)


def test_a_plateau_winds_the_rate_down_in_one_more_epoch(dataset, teacher_file, tmp_path):
    host, training = new_host(tmp_path), {"epochs": 20, "patience": 2, "lr": 1e-6}
    run(dataset, tmp_path, host, {"mdl_1": teacher_file}, training, student="mdl_1", method="none")
    assert [m.values["val_top1"] for m in host.epochs("distilling")] == [1] * 4
    assert rates(host)[-1] < 0.2 * rates(host)[-2]


@pytest.mark.parametrize("method", ["pat", "sfkd"])
def test_views_grow_to_their_full_size(method, dataset, teacher_file, tmp_path, monkeypatch):
    host, sides, run_student = new_host(tmp_path), [], Method.run_student

    def recorded(method, images):
        if method.training:  # PAT also runs the student afterwards, for its attention map.
            sides.append(images.shape[2])
        return run_student(method, images)

    monkeypatch.setattr(Method, "run_student", recorded)
    training = {"epochs": 1, "image_size": 96, "grow_from": 0.3}
    fields = {"teacher": "mdl_1", "method": {"name": method, "width": 32}}
    run(dataset, tmp_path, host, {"mdl_1": teacher_file}, training, **fields)
    assert sides[-host.steps :] == [32, 64, 64, 64, 96, 96, 96, 96, 96]
    assert json.loads((tmp_path / "preprocess.json").read_text())["image_size"] == [96, 96]


@pytest.mark.parametrize("backend_works", [True, False])
def test_a_long_phase_is_compiled_where_that_works(backend_works, dataset, tmp_path, monkeypatch):
    def student(name, **options):
        host = new_host(tmp_path, **options)
        for _ in host.stop_at:
            with pytest.raises(Stopped):
                run(dataset, tmp_path / name, host, method="none")
        run(dataset, tmp_path / name, host, method="none")
        return host.plan["compile distilling"], (tmp_path / name / "student.safetensors")

    calls, compile_ = [], torch.compile

    def backend(graph, _inputs):
        if not backend_works:
            raise RuntimeError("no compiler")
        return lambda *inputs: calls.append(1) or graph(*inputs)

    compiled, plain = student("plain")
    assert not compiled
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda f, **given: compile_(f, backend=backend, **given))
    monkeypatch.setattr(job, "COMPILE_SECONDS", 0)
    monkeypatch.setattr(trial, "COMPILED_SHARE", 1e6)
    compiled, file = student("compiled", stop_at=(4,))
    # Four steps of the trial, and all but the first of the ten.
    assert (compiled, len(calls)) == (backend_works, 13 * backend_works)
    assert torch.cuda.is_available() or file.read_bytes() == plain.read_bytes()


@pytest.mark.parametrize(("last", "kept"), [(0.79, 2), (0.4, 1)])
def test_an_earlier_epoch_is_kept_only_if_it_is_clearly_better(
    last, kept, dataset, tmp_path, monkeypatch
):
    headlines, biases, score = iter([0.3, 0.8, last]), [], Classification.score

    def scored(task, network, *rest):
        biases.append(network.model.fc.bias.detach().cpu().clone())
        return score(task, network, *rest).model_copy(update={"top1": next(headlines)})

    monkeypatch.setattr(Classification, "score", scored)
    run(dataset, tmp_path, new_host(tmp_path), None, {"epochs": 3}, method="none")
    assert load_weights(tmp_path / "student.safetensors")[0]["fc.bias"].equal(biases[kept])

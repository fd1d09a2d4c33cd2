"""The study's bookkeeping, on a scripted engine."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import hkd_core
from hkd.spec import parse_spec


def test_it_tunes_without_the_test_split_and_goes_on_where_it_stopped(
    photos, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks/study")
    from design import CASES, TRIALS
    from report import plot, table
    from runs import Runner, read

    case, results, ran = CASES["to-transformer"], tmp_path / "results.jsonl", []
    shutil.make_archive(tmp_path / Path(case.data).stem, "zip", photos)
    held_back = {file.read_bytes() for file in photos.glob("test/*/*")}
    results.touch()

    def distill(data, out, cache, on_metric, **fields):
        spec = parse_spec(fields | {"dataset": "ds"})
        ran.append(spec)
        if len(ran) == 20:
            raise KeyboardInterrupt
        if data.is_dir():
            seen = {file.read_bytes() for file in data.glob("*/*/*")}
            assert seen
            assert not seen & held_back
        on_metric(SimpleNamespace(phase="distilling"))
        top1 = 0.5 + 0.02 * spec.training.seed + 0.1 * (fields["method"].get("weight") == 4)
        return SimpleNamespace(student=SimpleNamespace(top1=top1), teacher=None)

    monkeypatch.setattr(hkd_core, "distill", distill)
    runner = Runner("to-transformer", case, tmp_path, tmp_path, results)
    runner.case = replace(case, best=runner.tune())
    with pytest.raises(KeyboardInterrupt):
        runner.compare()
    runner.compare()
    rows = read(results)
    assert len(rows) == len(ran) - 1
    assert len({len(trials) for trials in TRIALS.values()}) == 1
    assert "| kd | 61.0 ± 1.0 |" in table(rows)
    assert "| pat, no AFP | 50.0 |" in table(rows)
    plot([row | {"cpu_seconds": 60} for row in rows], tmp_path / "plot.svg")
    assert "pat, no AFP" in (tmp_path / "plot.svg").read_text()


def test_a_run_is_timed_as_a_first_job_against_the_student_alone_on_its_hardware(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks/study")
    from report import cost

    fields = ("hardware", "label", "cpu_seconds", "teacher_seconds")
    runs = [
        ("fast", "none", 10, 0),
        ("fast", "kd", 30, 20),
        ("fast", "sfkd", 15, 0),
        ("slow", "none", 40, 0),
        ("slow", "kd", 80, 40),
        ("other", "pat", 99, 9),
    ]
    rows = [dict(zip(fields, run, strict=True)) for run in runs]
    assert [cost(row, rows) for row in rows] == [1, 3, 3.5, 1, 2, None]

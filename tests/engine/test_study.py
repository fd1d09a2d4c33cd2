"""The study's bookkeeping, on a scripted engine."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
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
    from report import plot, table, trial_table
    from runner import Runner, read

    case, results = CASES["to-transformer"], tmp_path / "results.jsonl"
    shutil.make_archive(tmp_path / Path(case.data).stem, "zip", photos)
    held_back = {file.read_bytes() for file in photos.glob("test/*/*")}
    results.touch()
    adapted, broken = [], {"fitnet"}

    def distill(data, teacher, student, out, cache=None, on_metric=None, **fields):
        if data.is_dir():
            seen = {file.read_bytes() for file in data.glob("*/*/*")}
            assert seen
            assert not seen & held_back
        if cache:
            adapted.append(data)
            cache.mkdir(parents=True)
            return (cache / "teacher-0.safetensors").touch()
        spec = parse_spec(fields | {"dataset": "ds", "teacher": "resnet18", "student": student})
        if spec.method.name in broken:
            raise MemoryError
        on_metric(SimpleNamespace(phase="distilling"))
        top1 = 0.5 + 0.02 * spec.training.seed + 0.1 * (fields["method"].get("weight") == 4)
        return SimpleNamespace(student=SimpleNamespace(top1=top1), teacher=None)

    def compare():
        with ThreadPoolExecutor(1) as pool:
            runner = Runner("to-transformer", case, tmp_path, tmp_path, results, pool)
            asyncio.run(runner.compare())

    monkeypatch.setattr(hkd_core, "distill", distill)
    with pytest.raises(MemoryError):
        compare()
    broken.clear()
    compare()
    rows = read(results)
    assert len(rows) == len(TRIALS) * (3 + 2) + len(case.extras)
    assert len(adapted) == 2
    assert "| `kd` | 50.0, 50.0, 60.0 |" in trial_table(rows)
    assert "| kd | 61.0 ± 1.0 |" in table(rows)
    assert "| pat, no AFP | 50.0 |" in table(rows)
    plot(rows, tmp_path / "plot.svg")
    assert "pat, no AFP" in (tmp_path / "plot.svg").read_text()

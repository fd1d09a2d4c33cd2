"""What a sweep measures before training, against what a job then ships."""

import pytest

from hkd.errors import InvalidInput
from hkd.sweeps import Budget
from hkd_core.export import verified
from hkd_core.screening import count_gmacs, screen
from tests.support.engine import CLASSES, network, new_host, run, small_spec

INT8 = "student.int8.onnx"
# Below 18, the exporter is the quick one.
EXPORT = {"formats": ["int8"], "opset": 17}


def spec_of(dataset, name):
    student = {"name": name, "pretrained": False}
    return small_spec(dataset, method="none", student=student, export=EXPORT)


def test_attention_counts_among_the_products():
    # By hand: 1.07 in the linear layers, and 12 × 2 × 197² × 192 = 0.18 in attention.
    assert count_gmacs(network("deit_tiny_patch16_224", 224).eval()) == pytest.approx(
        1.25, abs=0.02
    )


def test_a_student_far_over_the_size_is_not_even_exported(dataset, tmp_path, monkeypatch):
    def export(student, *_):
        raise InvalidInput("export_failed", "It was exported.")

    monkeypatch.setattr("hkd_core.screening.try_format", export)
    # MobileOne's 4.3 million weights fold into 1.1 million.
    specs = [spec_of(dataset, name) for name in ("resnet18", "mobileone_s0")]
    screening, _ = screen(specs, CLASSES, {}, Budget(max_megabytes=1.5), tmp_path, tmp_path)
    assert [it.reason for it in screening.dropped] == [
        "Its weights take 11.18 MB, and max_megabytes is 1.5.",
        "It was exported.",
    ]


def test_the_budget_is_that_of_the_int8_file(dataset, tmp_path, monkeypatch):
    host, specs = new_host(tmp_path), [spec_of(dataset, it) for it in ("test_resnet", "resnet18")]
    budget = Budget(max_gmacs=0.02, max_megabytes=0.6)
    screening, (fits, dropped) = screen(specs, CLASSES, {}, budget, host.cache, tmp_path)
    assert (screening.file, dropped) == (INT8, None)
    assert "GMACs, and max_gmacs is 0.02" in screening.dropped[0].reason

    # The job's trial export has been made already.
    monkeypatch.setattr("hkd_core.job.TRIAL_EXPORT_SECONDS", 0)
    tried, try_format = [], verified.try_format
    monkeypatch.setattr(verified, "try_format", lambda *a: tried.append(a[2]) or try_format(*a))
    result = run(dataset, tmp_path / "out", host, method="none", export=EXPORT)
    assert tried == ["safetensors"]
    files = {it.name: it for it in result.files}
    assert 0.99 * fits.megabytes < files[INT8].bytes / 1e6 < 1.4 * fits.megabytes
    assert files["student.onnx"].bytes / 1e6 > budget.max_megabytes
    assert files[INT8].validation == pytest.approx(result.validation, abs=0.1)

    budget = Budget(max_latency_ms=fits.latency_ms / 100)
    screening, footprints = screen(specs[:1], CLASSES, {}, budget, host.cache, tmp_path)
    assert (footprints, screening.dropped[0].megabytes) == ([None], fits.megabytes)

import pytest

from hkd_worker.devices import describe, gpus


@pytest.mark.parametrize(
    ("visible", "expected"),
    [("2, 0", ["2", "0"]), ("GPU-8f6e", ["GPU-8f6e"]), ("", []), ("-1", []), ("1,-1,2", ["1"])],
)
def test_visible_devices_are_read_as_cuda_reads_them(monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpus() == expected


def test_otherwise_the_driver_is_asked(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpus() == []
    program = tmp_path / "nvidia-smi"
    program.touch(mode=0o755)
    for script, expected in (("echo 0; echo 1", ["0", "1"]), ("echo no driver; exit 9", [])):
        program.write_text(f"#!/bin/sh\n{script}\n")
        assert gpus() == expected


def test_a_worker_offers_its_gpus_or_else_its_cores(monkeypatch, tmp_path):
    program = tmp_path / "nvidia-smi"
    program.write_text('#!/bin/sh\necho "Model of $2"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 4, 5}, raising=False)
    for visible, offer in (("3,1", (2, ["Model of --id=3", "Model of --id=1"])), ("", (3, []))):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        worker = describe("name")
        assert (worker.devices, worker.gpus) == offer

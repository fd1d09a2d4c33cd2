"""One job of the study, as a process of the pool runs it."""

import os
import time
import zipfile
from collections import defaultdict
from multiprocessing.queues import SimpleQueue
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import torch

import hkd_core
from hkd.resources import Measurement
from hkd_core.device import Device

# Of each class's training images, the last so many join `val` for the trials.
HELD_OUT = 0.2
NO_EXPORT = {"formats": []}


def take_cores(shares: SimpleQueue) -> None:
    os.sched_setaffinity(0, cores := shares.get())
    torch.set_num_threads(len(cores))


def write_trial_data(archive: Path, folder: Path) -> None:
    """No image of `test`. Neighbouring files are often one scene, so a run of them is held out."""
    groups = defaultdict(list)
    with zipfile.ZipFile(archive) as files:
        for path in map(PurePosixPath, sorted(files.namelist())):
            if path.suffix in (".jpg", ".png") and "test" not in path.parts:
                groups["val" in path.parts, path.parent.name].append(path)
        for (is_val, name), paths in groups.items():
            for number, path in enumerate(paths):
                held_out = is_val or number >= (1 - HELD_OUT) * len(paths)
                split = "val" if held_out else "train"
                file = folder / split / name / f"{'val' if is_val else 'train'}-{path.name}"
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(files.read(str(path)))


def adapt(data: Path, teacher: str, size: int, cache: Path) -> Path:
    """The weights of the teacher as a job adapts it, so that all runs have the very same."""
    if not any(cache.glob("teacher-*.safetensors")):
        student = {"name": "test_resnet", "pretrained": False}
        training = {"image_size": size, "epochs": 1}
        options = {"method": "kd", "training": training, "export": NO_EXPORT}
        hkd_core.distill(data, teacher, student, out=cache / "out", cache=cache, **options)
    (file,) = cache.glob("teacher-*.safetensors")
    return file


def run(data: Path, spec: dict[str, Any], teacher: Path | None) -> dict[str, Any]:
    """It stores no outputs, so its time is that of a first job's distilling."""
    moments = []

    def note(measurement: Measurement) -> None:
        if measurement.phase == "distilling":
            moments.append(time.monotonic())

    fields = spec | {"teacher": teacher and {"name": teacher, "adapt": "none"}}
    with TemporaryDirectory() as out:
        result = hkd_core.distill(data, **fields, out=out, on_metric=note, export=NO_EXPORT)
    torch.cuda.empty_cache()
    return {
        "top1": result.student.top1,
        "teacher_top1": result.teacher and result.teacher.top1,
        "seconds": round(moments[-1] - moments[0], 1),
        "device": Device.best().name,
    }

"""Runs the study's jobs, and saves each result as it comes."""

import json
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from clock import Clock
from design import SEEDS, TRIALS, Case

import hkd_core
from hkd.latency import hardware
from hkd.method_specs import METHODS
from hkd_core.device import Device

# Of each class's training images, the last so many join `val` for the trials.
HELD_OUT = 0.2

Row = dict[str, Any]


def read(results: Path) -> list[Row]:
    return [json.loads(line) for line in results.read_text().splitlines()]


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


class Runner:
    def __init__(self, name: str, case: Case, data: Path, work: Path, results: Path) -> None:
        self.name, self.case, self.results = name, case, results
        self.data, self.work = data, work / name

    def tune(self) -> dict[str, int]:
        """The number of each method's best trial, by its top-1 on images outside `test`."""

        def score(method: str, trial: dict[str, Any]) -> float:
            spec = self._spec(trial, method, **self.case.trial_training, seed=SEEDS[0])
            return self._run("trial", method, spec)["top1"]

        scores = {m: [score(m, trial) for trial in trials] for m, trials in TRIALS.items()}
        return {method: row.index(max(row)) for method, row in scores.items()}

    def compare(self) -> None:
        tuned = {method: TRIALS[method][best] for method, best in self.case.best.items()}
        for seed in SEEDS:
            for method, fields in tuned.items():
                self._run("final", method, self._spec(fields, method, seed=seed))
        for label, method in self.case.extras.items():
            fields = tuned.get(method["name"], {})
            fields = fields | {"method": fields.get("method", {}) | method}
            self._run("final", label, self._spec(fields, method["name"], seed=SEEDS[0]))

    def _spec(self, fields: dict[str, Any], method: str, **training: Any) -> dict[str, Any]:
        """With all of the method's options, so that a new default asks for a new run."""
        return {
            "teacher": None if method == "none" else self.case.teacher,
            "student": self.case.student,
            "method": METHODS[method](**fields.get("method", {})).model_dump(),
            "training": self.case.training | fields.get("training", {}) | training,
        }

    def _run(self, stage: str, label: str, spec: dict[str, Any]) -> Row:
        """Unless the results have it already."""
        key = {"case": self.name, "stage": stage, "label": label, "spec": spec}
        for row in read(self.results):
            if key.items() <= row.items():
                return row
        data = self.data / self.case.data
        if stage == "trial":
            write_trial_data(self.data / self.case.trial_data, data := self.work / "trial-data")
        clock = Clock()
        options = {"out": self.work / "out", "cache": self.work / "cache", "on_metric": clock}
        with clock.running():
            result = hkd_core.distill(data, **spec, **options, export={"formats": []})
        row = key | {
            "top1": result.student.top1,
            "teacher_top1": result.teacher and result.teacher.top1,
            **clock.seconds(),
            # Virtual machines give unlike processors one name.
            "hardware": hardware(torch.get_num_threads()) + ", bf16" * Device.best().bf16,
        }
        with self.results.open("a") as file:
            print(json.dumps(row), file=file)
        print(self.name, stage, label, f"{row['top1']:.4f} in {row['cpu_seconds']} s", flush=True)
        return row

"""A job from start to end: prepare, adapt the teacher, distil, train the baseline, export."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from hkd.preprocess import Preprocess
from hkd.resources import Phase, Result, Score
from hkd.spec import JobSpec, height_width
from hkd_core.classification import Classification
from hkd_core.data.batches import to_input
from hkd_core.data.dataset import Dataset
from hkd_core.data.feed import Feed
from hkd_core.device import Device
from hkd_core.export.report import write_report
from hkd_core.export.verified import CHECKED_BATCHES, Exported, export, try_export
from hkd_core.findings import findings
from hkd_core.host import Host
from hkd_core.methods import create_method
from hkd_core.methods.base import Pair
from hkd_core.models.network import Network
from hkd_core.models.sources import Source, build_student, known_rows
from hkd_core.teacher import Teacher
from hkd_core.training.checkpoints import Checkpoints
from hkd_core.training.course import Course
from hkd_core.training.forecast import Forecast
from hkd_core.training.lesson import Lesson
from hkd_core.training.loop import Loop
from hkd_core.training.trial import plan_courses


def run_job(
    spec: JobSpec, dataset: Path, weights: Mapping[str, Source], out: Path, host: Host
) -> Result:
    """Runs or resumes the resolved `spec`, and writes its artifacts to `out`.

    `weights` has a weights file or a module for each name in the spec that is not timm's.
    """
    forecast = Forecast(host)
    forecast.announce("preparing")
    job = _Job(spec, Dataset(dataset), weights, host)
    courses = job.courses()
    plan = plan_courses(courses, host)
    forecast.seconds = {
        phase: plan[phase].seconds_per_step * c.steps for phase, c in courses.items()
    }
    forecast.announce("preparing")
    try_export(job.student, job.preprocess, spec.export.formats, job.samples(), host.cache)
    checkpoints = Checkpoints(host)

    def train(phase: Phase) -> None:
        Loop(courses.pop(phase), plan[phase].parts, host, checkpoints, forecast).run()

    scores: dict[str, Score] = {}
    if job.teacher:
        forecast.announce("teacher")
        if "teacher" in courses:
            train("teacher")
            job.teacher.keep()
        checkpoints.phases.pop("teacher", None)
        scores["teacher"] = job.teacher.score(job.split)
        host.log(f"The teacher's top-1 on {job.split} is {scores['teacher'].top1:.1%}.")
    train("distilling")
    if baseline := courses.get("baseline"):
        train("baseline")
        scores["baseline"] = job.task.score(baseline.lesson.learner, job.scored, job.device)
    forecast.announce("exporting")
    return job.finish(scores, out)


class _Job:
    def __init__(
        self, spec: JobSpec, dataset: Dataset, weights: Mapping[str, Source], host: Host
    ) -> None:
        training, summary = spec.training, dataset.summary
        assert training.image_size and training.fit and training.metric, "the spec is resolved"
        self.spec, self.summary, self.device = spec, summary, Device.best()
        size = height_width(training.image_size)
        self.preprocess = Preprocess.of(
            summary.classes, size, training.fit, dataset.split("train").sizes
        )
        self.feed = Feed(dataset, self.preprocess, training, host.scratch)
        self.task = Classification(summary.classes, training.metric, training.label_smoothing)
        self.split: Literal["val", "test"] = "test" if summary.splits["test"] else "val"
        self.scored = self.feed.scoring(self.split, size)
        precision = "bf16" if self.device.bf16 else "float32"
        host.log(f"Training on {self.device.name}, in {precision}.")

        self.teacher = None
        if spec.teacher and spec.method.name != "none":
            source = weights.get(spec.teacher.name, spec.teacher.name)
            self.teacher = Teacher(spec.teacher, source, self.feed, self.task, self.device, host)
        torch.manual_seed(training.seed)
        source = weights.get(spec.student.name, spec.student.name)
        self.student = build_student(source, summary.classes, size, bool(spec.student.pretrained))
        if not isinstance(source, str) and known_rows(source, summary.classes) is None:
            host.log(f"{spec.student.name} lacks classes of the dataset, so it gets a new head.")
        started = {"teacher": self.teacher and spec.teacher, "student": spec.student}
        self.users_models = [role for role, m in started.items() if m and m.name in weights]

    def courses(self) -> dict[Phase, Course]:
        """The training that is to be done, in order."""
        training, student, teacher = self.spec.training, self.student.network, self.teacher
        assert training.batch_size and training.epochs and training.lr, "the spec is resolved"
        sizes, method = [student.image_size], None
        if teacher:
            sizes.append(teacher.network.image_size)
            pair = Pair(teacher.network, student, len(self.task.classes))
            method = create_method(self.spec.method, pair)
        ratio = training.unlabelled_ratio or 0
        batches = self.feed.training(sizes, training.batch_size, training.seed, ratio)
        distilling = Course(
            phase="distilling",
            lesson=Lesson(student, self.task, method, self.device, _frozen(student)),
            batches=batches,
            validation=self.feed.scoring("val", student.image_size),
            epochs=training.epochs,
            steps_per_epoch=batches.steps_per_epoch,
            lr=training.lr,
            weight_decay=training.weight_decay,
            seed=training.seed,
        )
        courses = [teacher.course() if teacher else None, distilling]
        if self.spec.baseline:
            alone = copy.deepcopy(student)
            lesson = Lesson(alone, self.task, None, self.device, _frozen(alone))
            batches = self.feed.training(sizes[:1], training.batch_size, training.seed)
            courses.append(replace(distilling, phase="baseline", lesson=lesson, batches=batches))
        return {course.phase: course for course in courses if course}

    def samples(self) -> Tensor:
        """Real images from across `val`, as the exported files take them."""
        batches = self.feed.scoring("val", self.preprocess.image_size)
        spread = np.linspace(0, len(batches.indices) - 1, max(CHECKED_BATCHES)).round()
        return _plain_input(batches.take(spread.astype(int).tolist()))

    def finish(self, scores: dict[str, Score], out: Path) -> Result:
        out.mkdir(parents=True, exist_ok=True)
        samples = self.samples()
        files = export(self.student, self.preprocess, self.spec.export.formats, samples, out)
        shipped = next(iter(files.values()))
        student = self.task.score_with(
            lambda images: shipped.predict(_plain_input(images)),
            self.scored,
            self.device,
            self.student.network.count_parameters(),
        )
        result = Result(
            split=self.split,
            metric=self.task.metric,
            majority_top1=np.mean(self.scored.labels == np.argmax(self.summary.class_counts)),
            teacher=scores.get("teacher"),
            student=student,
            baseline=scores.get("baseline"),
        )
        seen = self.users_models if self.split in self.summary.made_splits else []
        result.warnings = findings(result, self.task, self.scored.labels, seen)
        (out / "preprocess.json").write_text(self.preprocess.model_dump_json(indent=2), "utf-8")
        write_report(
            out / "report.json",
            {
                "result": result.model_dump(mode="json"),
                "scored_file": shipped.file.name,
                "files": {e.file.name: _describe(e, samples[:1]) for e in files.values()},
                "teacher": self.teacher.describe() if self.teacher else None,
                "dataset": self._describe_dataset(),
                "spec": self.spec.model_dump(mode="json"),
                "device": {"name": self.device.name, "bf16": self.device.bf16},
            },
        )
        return result

    def _describe_dataset(self) -> dict[str, Any]:
        """`held_out` lets a user check a score on a split that only hkd knows."""
        made = self.split in self.summary.made_splits
        held_out = self.feed.dataset.names(self.split) if made else None
        return self.summary.model_dump(include={"digest", "splits"}) | {"held_out": held_out}


def _frozen(network: Network) -> list[torch.nn.Parameter]:
    return [parameter for parameter in network.parameters() if not parameter.requires_grad]


def _plain_input(images: Tensor) -> Tensor:
    return to_input(images, "cpu").contiguous()


def _describe(exported: Exported, image: Tensor) -> dict[str, Any]:
    return {
        "bytes": exported.file.stat().st_size,
        "cpu_latency_ms": exported.latency_ms(image),
        "largest_logit_difference": {f"batch_{n}": d for n, d in exported.differences.items()},
    }

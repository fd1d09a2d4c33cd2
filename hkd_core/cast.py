"""A job's spec made real: its data, its models, and the courses that they are to take."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from hkd.preprocess import Preprocess
from hkd.resources import Phase
from hkd.spec import JobSpec, height_width
from hkd_core.adaptation import new_head_scale
from hkd_core.attempt import Attempt
from hkd_core.classification import Classification
from hkd_core.data.dataset import Dataset
from hkd_core.data.feed import Feed
from hkd_core.data.shelf import Shelf
from hkd_core.device import Device
from hkd_core.export.verified import CHECKED_IMAGES, WORK, samples
from hkd_core.methods import create_method
from hkd_core.methods.base import Pair
from hkd_core.models.network import Network
from hkd_core.models.sources import Source, build_student, known_rows
from hkd_core.teacher import Teacher
from hkd_core.training.course import Course
from hkd_core.training.descent import Descent
from hkd_core.training.lesson import Lesson
from hkd_core.training.stored import EXPENDABLE, StoredOutputs


class Cast:
    def __init__(
        self, spec: JobSpec, dataset: Dataset, weights: Mapping[str, Source], attempt: Attempt
    ) -> None:
        training, summary, host = spec.training, dataset.summary, attempt.host
        assert training.image_size and training.fit and training.metric, "the spec is resolved"
        self.spec, self.summary, self.host, self.memory = spec, summary, host, attempt.memory
        self.device = Device.best(training.devices)
        size = height_width(training.image_size)
        self.preprocess = Preprocess.of(
            summary.classes, size, training.fit, dataset.split("train").sizes
        )
        self.feed = Feed(
            dataset, self.preprocess, training, attempt.common_scratch, attempt.team.rank
        )
        self.task = Classification(
            summary.classes, training.metric, training.label_smoothing, attempt.scorer
        )
        self.split: Literal["val", "test"] = "test" if summary.splits["test"] else "val"
        self.scored = self.feed.scoring(self.split, size)
        precision = "bf16" if self.device.bf16 else "float32"
        several = f"{training.devices} × " if training.devices > 1 else ""
        host.log(f"Training on {several}{self.device.name}, in {precision}.")

        self.teacher = None
        if spec.teacher and spec.method.name != "none":
            source = weights.get(spec.teacher.name, spec.teacher.name)
            self.teacher = Teacher(spec.teacher, source, self.feed, self.task, self.device, host)
        torch.manual_seed(training.seed)
        source = weights.get(spec.student.name, spec.student.name)
        self.student = build_student(
            source, summary.classes, size, bool(spec.student.pretrained), host.load_pretrained
        )
        self.new_head = isinstance(source, str) or known_rows(source, summary.classes) is None
        if self.new_head and not isinstance(source, str):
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
        paper = training.recipe == "paper"
        watches = self.split if paper else "val"
        batches_of = partial(
            self.feed.training,
            batch_size=training.batch_size,
            seed=training.seed,
            views=training.views,
            # The images that ingestion took from the user's training split go back into it.
            with_val=watches == "test" and "val" in self.summary.made_splits,
        )
        batches = batches_of(sizes, unlabelled_ratio=training.unlabelled_ratio or 0)
        fitted = self.spec.student.pretrained and self.new_head
        distilling = Course(
            phase="distilling",
            lesson=Lesson(student, self.task, method, self.device, _frozen(student)),
            batches=batches,
            validation=self.feed.scoring(watches, student.image_size),
            steps=training.epochs * batches.steps_per_epoch,
            steps_per_epoch=batches.steps_per_epoch,
            descent=Descent.of(training, new_head_scale(training.lr) if fitted else 1),
            seed=training.seed,
            watches=watches,
            keeps_last=paper,
            grow_from=training.grow_from,
            patience=training.patience,
        )
        courses = [teacher.course() if teacher else None, distilling]
        if self.spec.baseline:
            alone = copy.deepcopy(student)
            lesson = Lesson(alone, self.task, None, self.device, _frozen(alone))
            batches = batches_of(sizes[:1])
            courses.append(replace(distilling, phase="baseline", lesson=lesson, batches=batches))
        return {course.phase: course for course in courses if course}

    def stored_outputs(self, course: Course) -> StoredOutputs | None:
        """None where there is no teacher, or the method reads too much of it to keep."""
        method, folder = course.lesson.method, self.host.cache
        if self.teacher is None or method is None or method.teacher_need == "maps":
            return None
        if isinstance(self.teacher.source, nn.Module):
            # Its code is part of it and cannot be compared, so its outputs serve this job alone.
            if not self.spec.training.views:
                return None
            folder = self.host.scratch
        shelf = Shelf(folder / "outputs", self.host.cache_bytes, EXPENDABLE)
        digest = self.summary.digest
        return StoredOutputs(method, course.batches, course.steps, self.device, shelf, digest)

    @contextmanager
    def samples(self) -> Iterator[Tensor]:
        """To check the exported files with."""
        with self.memory.limited(WORK, CHECKED_IMAGES) as count:
            yield samples(self.feed, count)


def _frozen(network: Network) -> list[nn.Parameter]:
    return [parameter for parameter in network.parameters() if not parameter.requires_grad]

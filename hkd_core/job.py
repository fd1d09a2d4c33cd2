"""A job from start to end: prepare, adapt the teacher, distil, train the baseline, export."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from hkd.resources import Phase, Result
from hkd.spec import JobSpec
from hkd_core.cast import Cast
from hkd_core.classification import Scored
from hkd_core.data.dataset import Dataset
from hkd_core.export.verified import ExportCost, try_export
from hkd_core.host import Host
from hkd_core.models.sources import Source
from hkd_core.outcome import publish
from hkd_core.process import release_heap
from hkd_core.teacher import Teacher
from hkd_core.timetable import Timetable
from hkd_core.training.checkpoints import Checkpoints
from hkd_core.training.forecast import Forecast
from hkd_core.training.loop import Finish, Loop
from hkd_core.training.plan import Plan
from hkd_core.training.schedule import Limit
from hkd_core.training.trial import Trial, compiling_pays, try_course

# A shorter job finds out soon enough whether its student can be exported.
TRIAL_EXPORT_SECONDS = 60
# Compiling takes a minute or two and saves a tenth or more, so a shorter phase would lose by it.
COMPILE_SECONDS = 30 * 60
NO_LIMIT = Limit()


def run_job(
    spec: JobSpec, dataset: Path, weights: Mapping[str, Source], out: Path, host: Host
) -> Result:
    """Runs or resumes the resolved `spec`, and writes its artifacts to `out`.

    `weights` has a weights file or a module for each name in the spec that is not timm's.
    """
    job = _Job(spec, Dataset(dataset), weights, host)
    cast = job.cast
    teacher = job.ready(cast.teacher) if cast.teacher else None
    finish = job.train("distilling", job.limit)
    alone = None
    if baseline := job.courses.get("baseline"):
        job.courses["baseline"] = replace(baseline, steps=finish.steps, patience=None)
        job.foresee()
        job.train("baseline")
        # In float32 like the exported student, so that rounding adds no disagreements.
        exact = replace(cast.device, bf16=False)
        alone = cast.task.examine(baseline.lesson.learner, cast.scored, exact)
    job.forecast.announce("exporting")
    release_heap()
    return publish(cast, teacher, alone, finish, out)


class _Job:
    def __init__(
        self, spec: JobSpec, dataset: Dataset, weights: Mapping[str, Source], host: Host
    ) -> None:
        self.host, self.checkpoints, self.plan = host, Checkpoints(host), Plan(host)
        deadline = self.checkpoints.began + 60 * (spec.training.max_minutes or math.inf)
        self.forecast = Forecast(host, deadline)
        self.forecast.announce("preparing")
        self.cast = Cast(spec, dataset, weights, host)
        self.courses = self.cast.courses()
        if "teacher" not in self.courses:
            self._store_outputs()
        self.trials = {phase: self._try(phase) for phase in self.courses}
        self.foresee()
        self.forecast.announce("preparing")
        self._export_cost: ExportCost | None = None
        self.limit = self._fit(deadline) if spec.training.max_minutes else NO_LIMIT

    def ready(self, teacher: Teacher) -> Scored:
        self.forecast.announce("teacher")
        # A resumed job finds the teacher that it adapted itself, which is no reuse.
        teacher.reused = self.plan.choose("teacher reused", lambda: teacher.reused)
        if "teacher" in self.courses:
            self.train("teacher")
            teacher.keep()
            self._store_outputs()
        self.checkpoints.phases.pop("teacher", None)
        scored = teacher.examine(self.cast.split)
        self.host.log(f"The teacher's top-1 on {self.cast.split} is {scored.score.top1:.1%}.")
        if teacher.built.is_timm:  # a user's module may turn autocast off
            self.cast.device.settle(teacher.network)
        return scored

    def train(self, phase: Phase, limit: Limit = NO_LIMIT) -> Finish:
        course, parts = self.courses.pop(phase), self.trials[phase]["parts"]

        def interlude() -> None:
            if sum(self.forecast.seconds.values()) >= TRIAL_EXPORT_SECONDS:
                self._try_export()
            seconds = min(self.forecast.seconds[phase], limit.deadline - time.monotonic())
            # Under a time limit, nothing is set aside for compiling a baseline.
            unplanned = phase == "baseline" and self.limit is not NO_LIMIT
            worth_a_try = seconds >= COMPILE_SECONDS and course.grow_from == 1 and not unplanned
            if self.plan.choose(
                f"compile {phase}", lambda: worth_a_try and compiling_pays(course, parts)
            ):
                self.host.log(f"The {phase} phase runs compiled.")
                course.lesson.compile_learner()

        loop = Loop(course, parts, self.host, self.checkpoints, self.forecast, limit)
        return loop.run(interlude)

    def foresee(self) -> None:
        courses = self.courses.items()
        self.forecast.seconds = {phase: self._pace(phase) * c.steps for phase, c in courses}

    def _store_outputs(self) -> None:
        """Only once the teacher's weights are final."""
        course = self.courses["distilling"]
        self.courses["distilling"] = replace(course, stored=self.cast.stored_outputs(course))

    def _try(self, phase: Phase) -> Trial:
        trial = self.plan.choose(f"trial {phase}", partial(try_course, self.courses[phase]))
        if (parts := trial["parts"]) > 1:
            self.host.log(
                f"To fit in memory, each batch of the {phase} phase runs in {parts} parts."
            )
        return trial

    def _pace(self, phase: Phase) -> float:
        return self.trials[phase]["seconds_per_step"] if phase in self.courses else 0

    def _try_export(self) -> ExportCost:
        cast = self.cast
        self._export_cost = self._export_cost or try_export(
            cast.student, cast.preprocess, cast.spec.export.formats, cast.samples(), self.host.cache
        )
        return self._export_cost

    def _fit(self, deadline: float) -> Limit:
        """Sets time aside for what follows distilling, and shortens the teacher's course to fit."""
        teacher, course = self.cast.teacher, self.courses.get("teacher")
        export, student = self._try_export(), self.courses["distilling"]
        timetable = Timetable(self.cast, deadline, export, student, self._pace("baseline"))
        paces = self._pace("teacher"), self._pace("distilling")
        times = self.plan.choose(
            "teacher halvings", partial(timetable.teacher_halvings, course, *paces)
        )
        if times and teacher and course:
            teacher.shorten(times)
            self.courses["teacher"] = replace(course, steps=course.steps >> times)
            if teacher.reused:
                del self.courses["teacher"]
                self._store_outputs()
            self.foresee()
        return timetable.limit

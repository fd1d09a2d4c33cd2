"""A job from start to end: prepare, adapt the teacher, distil, train the baseline, export."""

import copy
import errno
import gc
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from hkd.errors import HkdError, InvalidInput
from hkd.resources import Phase, Result
from hkd.spec import JobSpec
from hkd_core.attempt import Attempt
from hkd_core.cast import Cast
from hkd_core.classification import Diverged, Scored
from hkd_core.data.dataset import Dataset
from hkd_core.export.verified import ExportCost, try_export
from hkd_core.faults import is_disk_full, is_out_of_memory
from hkd_core.host import Host
from hkd_core.launch.launcher import launch
from hkd_core.memory import make_room, too_large
from hkd_core.models.sources import Source
from hkd_core.outcome import publish
from hkd_core.process import release_heap
from hkd_core.teacher import Teacher
from hkd_core.team import ALONE, Team
from hkd_core.timetable import Timetable
from hkd_core.training.loop import Finish, Loop
from hkd_core.training.schedule import Limit
from hkd_core.training.trial import Trial, compiling_pays, parts_within, try_course, work_of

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
    work, devices = partial(run_on, spec, dataset, weights, out), spec.training.devices
    while True:
        try:
            return launch(work, devices, host) if devices > 1 else work(host, ALONE)
        except Exception as error:
            if not is_out_of_memory(error):
                if is_disk_full(error) and not isinstance(error, HkdError):
                    raise OSError(errno.ENOSPC, "The disk is full", str(host.scratch)) from error
                raise
        # A step that failed halfway leaves the weights in no state to go on from.
        if (room := make_room(host.scratch, host.load_plan())) is None:
            raise too_large("with the models alone")
        host.save_plan(room.plan)
        host.log(room.message)
        gc.collect()
        torch.cuda.empty_cache()
        release_heap()


def run_on(
    spec: JobSpec, dataset: Path, weights: Mapping[str, Source], out: Path, host: Host, team: Team
) -> Result:
    """One device's part in the job, from its checkpoint on."""
    attempt = Attempt(host, team, spec.training.max_minutes)
    job = _Job(spec, Dataset(dataset), weights, attempt)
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
        with attempt.scorer.of("baseline", lasting=True):
            alone = cast.task.examine(baseline.lesson.learner, cast.scored, exact)
    job.forecast.announce("exporting")
    release_heap()
    with attempt.scorer.of("exported student"):
        return team.decide(partial(publish, cast, teacher, alone, finish, out))


class _Job:
    def __init__(
        self, spec: JobSpec, dataset: Dataset, weights: Mapping[str, Source], attempt: Attempt
    ) -> None:
        self.attempt, self.host, self.team = attempt, attempt.host, attempt.team
        self.plan, self.memory, self.forecast = attempt.plan, attempt.memory, attempt.forecast
        self.forecast.announce("preparing")
        self.cast = Cast(spec, dataset, weights, attempt)
        self.courses = self.cast.courses()
        if "teacher" not in self.courses:
            self._store_outputs()
        self.trials = {phase: self._try(phase) for phase in self.courses}
        self.foresee()
        self.forecast.announce("preparing")
        self._export_cost: ExportCost | None = None
        self.limit = self._fit(attempt.deadline) if spec.training.max_minutes else NO_LIMIT

    def ready(self, teacher: Teacher) -> Scored:
        self.forecast.announce("teacher")
        # A resumed job finds the teacher that it adapted itself, which is no reuse.
        teacher.reused = self.plan.choose("teacher reused", lambda: teacher.reused)
        if "teacher" in self.courses:
            self.train("teacher")
            teacher.keep()
            self._store_outputs()
        self.attempt.checkpoints.phases.pop("teacher", None)
        with self.attempt.scorer.of("teacher"):
            scored = teacher.examine(self.cast.split)
        self.host.log(f"The teacher's top-1 on {self.cast.split} is {scored.score.top1:.1%}.")
        if teacher.built.is_timm:  # a user's module may turn autocast off
            self.cast.device.settle(teacher.network)
        return scored

    def train(self, phase: Phase, limit: Limit = NO_LIMIT) -> Finish:
        course, parts = self.courses.pop(phase), self.trials[phase]["parts"]

        def interlude() -> None:
            if sum(self.forecast.seconds.values()) >= TRIAL_EXPORT_SECONDS:
                self.team.decide(partial(self._try_export_during, phase))
            seconds = min(self.forecast.seconds[phase], limit.deadline - time.monotonic())
            # Under a time limit, nothing is set aside for compiling a baseline.
            unplanned = phase == "baseline" and self.limit is not NO_LIMIT
            worth_a_try = seconds >= COMPILE_SECONDS and course.grow_from == 1 and not unplanned
            if self.plan.choose(
                f"compile {phase}", lambda: worth_a_try and compiling_pays(course, parts)
            ):
                self.host.log(f"The {phase} phase runs compiled.")
                course.lesson.compile_learner()

        with self.memory.holding(work_of(course, parts)):
            return Loop(course, parts, limit, self.attempt).run(interlude)

    def foresee(self) -> None:
        courses = self.courses.items()
        self.forecast.seconds = {phase: self._pace(phase) * c.steps for phase, c in courses}

    def _store_outputs(self) -> None:
        """Only once the teacher's weights are final."""
        course = self.courses["distilling"]
        self.courses["distilling"] = replace(course, stored=self.cast.stored_outputs(course))

    def _try(self, phase: Phase) -> Trial:
        course = self.courses[phase]
        trial = self.plan.choose(f"trial {phase}", partial(try_course, course, self.memory))
        if (parts := parts_within(self.memory, course, trial["parts"])) > 1:
            self.host.log(
                f"To fit in memory, each batch of the {phase} phase runs in {parts} parts."
            )
        return Trial(parts=parts, seconds_per_step=trial["seconds_per_step"])

    def _pace(self, phase: Phase) -> float:
        return self.trials[phase]["seconds_per_step"] if phase in self.courses else 0

    def _try_export(self) -> ExportCost:
        cast, folders = self.cast, (self.host.cache, self.host.scratch)
        if self._export_cost is None:
            with cast.samples() as images:
                self._export_cost = try_export(
                    cast.student, cast.preprocess, cast.spec.export, images, *folders
                )
        return self._export_cost

    def _try_export_during(self, phase: Phase) -> None:
        """A student that has diverged already fails every export, through no fault of theirs."""
        try:
            self._try_export()
        except InvalidInput as error:
            if phase == "distilling":
                network = copy.deepcopy(self.cast.student.network).cpu().eval()
                with self.cast.samples() as images, torch.no_grad():
                    if not network(images).isfinite().all():
                        raise Diverged("the model's outputs are not finite") from error
            raise

    def _fit(self, deadline: float) -> Limit:
        """Sets time aside for what follows distilling, and shortens the teacher's course to fit."""
        teacher, course = self.cast.teacher, self.courses.get("teacher")

        def share_out() -> tuple[Limit, int]:
            export, student = self._try_export(), self.courses["distilling"]
            timetable = Timetable(self.cast, deadline, export, student, self._pace("baseline"))
            paces = self._pace("teacher"), self._pace("distilling")
            halve = partial(timetable.teacher_halvings, course, *paces)
            return timetable.limit, self.plan.choose("teacher halvings", halve)

        limit, times = self.team.decide(share_out)
        if times and teacher and course:
            teacher.shorten(times)
            self.courses["teacher"] = replace(course, steps=course.steps >> times)
            if teacher.reused:
                del self.courses["teacher"]
                self._store_outputs()
            self.foresee()
        return limit

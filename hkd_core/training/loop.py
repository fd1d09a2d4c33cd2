"""The training loop."""

import math
from typing import Any, Literal

import torch
from timm.scheduler import CosineLRScheduler

from hkd.resources import Measurement
from hkd_core.data.batches import load
from hkd_core.host import Host, Stopped
from hkd_core.training.checkpoints import Checkpoints
from hkd_core.training.course import Course
from hkd_core.training.forecast import Forecast
from hkd_core.training.meter import Meter

WARMUP_SHARE = 0.1


class Loop:
    def __init__(
        self, course: Course, parts: int, host: Host, checkpoints: Checkpoints, forecast: Forecast
    ) -> None:
        """Each batch is run in `parts`, to fit the device's memory."""
        self.course, self.parts, self.lesson = course, parts, course.lesson
        self.host, self.checkpoints, self.forecast = host, checkpoints, forecast
        self.lesson.prepare()
        self.optimizer = self.lesson.optimizer(course.lr, course.weight_decay, course.head_scale)
        warmup = int(WARMUP_SHARE * course.steps)
        self.schedule = CosineLRScheduler(
            self.optimizer,
            t_initial=course.steps,
            warmup_t=warmup,
            warmup_lr_init=course.lr / (warmup + 1),
            t_in_epochs=False,
        )
        self.meter = Meter(course.batches.size)
        self.step = 0
        self.best_score = -math.inf
        self.best_weights: dict[str, Any] = {}

    def run(self) -> None:
        """Train to the end, and leave the learner with the weights that validated best."""
        course, lesson = self.course, self.lesson
        torch.manual_seed(course.seed)
        if state := self.checkpoints.phases.get(course.phase):
            self._restore(state)
        # Reading the loss waits for the device, so it is read some 200 times in all.
        interval = min(max(course.steps // 200, 5), 100)
        self.forecast.begin(course, self.step)
        for batch in load(course.batches, range(self.step, course.steps), lesson.device):
            self.schedule.step_update(self.step)
            self.meter.add(lesson.step(batch, self.optimizer, self.parts))
            self.step += 1
            epoch_ended = self.step % course.steps_per_epoch == 0
            stopping = self.host.should_stop()
            saving = stopping or self.step == course.steps or self.checkpoints.due(epoch_ended)
            if epoch_ended or saving or self.step % interval == 0:
                values = self.meter.read_steps()
                lesson.task.check(values)
                self._report("step", values)
                if epoch_ended:
                    self._validate()
                if saving:
                    self.checkpoints.save(course.phase, self._state())
            if stopping:
                raise Stopped
            self.forecast.advance(course, self.step)
        lesson.learner.load_state_dict(self.best_weights)
        lesson.eval()
        self.forecast.end(course.phase)

    def _validate(self) -> None:
        lesson, task = self.lesson, self.lesson.task
        score = task.score(lesson.learner, self.course.validation, lesson.device)
        lesson.train()
        # On a tie the later epoch wins: it has learnt more than a small split can show.
        if task.headline(score) >= self.best_score:
            self.best_score = task.headline(score)
            weights = lesson.learner.state_dict()
            self.best_weights = {key: value.to("cpu", copy=True) for key, value in weights.items()}
        scores = {"val_top1": score.top1, f"val_{task.metric}": task.headline(score)}
        self._report("epoch", self.meter.read_epoch() | scores)

    def _report(self, kind: Literal["step", "epoch"], values: dict[str, float]) -> None:
        self.host.measure(
            Measurement(
                kind=kind,
                phase=self.course.phase,
                epoch=math.ceil(self.step / self.course.steps_per_epoch),
                step=self.step,
                values=values | {"lr": self.optimizer.param_groups[0]["lr"]},
            )
        )

    def _state(self) -> dict[str, Any]:
        """Batches and the schedule are functions of the step, so they have no state."""
        state = {"step": self.step, "best_score": self.best_score, "best": self.best_weights}
        if self.step == self.course.steps:
            return state
        return state | {
            "lesson": self.lesson.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "meter": self.meter.state_dict(),
            "random": self.lesson.device.random_state(),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.step, self.best_score = state["step"], state["best_score"]
        self.best_weights = state["best"]
        if self.step < self.course.steps:
            self.lesson.load_state_dict(state["lesson"])
            self.optimizer.load_state_dict(state["optimizer"])
            self.meter.load_state_dict(state["meter"])
            self.lesson.device.set_random_state(state["random"])
            self.host.log(f"Resuming the {self.course.phase} phase after step {self.step}.")

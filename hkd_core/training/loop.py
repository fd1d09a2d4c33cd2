"""The training loop."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple

import torch
from timm.utils import ModelEmaV3

from hkd.resources import Measurement
from hkd_core.attempt import Attempt
from hkd_core.data.batches import load
from hkd_core.host import Stopped
from hkd_core.training.course import Course
from hkd_core.training.meter import Meter
from hkd_core.training.schedule import Limit, Schedule


class Finish(NamedTuple):
    steps: int
    epochs: int
    best_score: float
    best_epoch: int
    parts: int
    kept_score: float | None
    """Of the weights that the learner is left with. An older checkpoint does not say."""
    attention: dict[str, Any] | None


class Loop:
    def __init__(self, course: Course, parts: int, limit: Limit, attempt: Attempt) -> None:
        """Each batch is run in `parts`, to fit the device's memory."""
        self.course, self.parts, self.lesson = course, parts, course.lesson
        self.scorer, self.host, self.team = attempt.scorer, attempt.host, attempt.team
        self.checkpoints, self.forecast = attempt.checkpoints, attempt.forecast
        self.lesson.prepare()
        self.optimizer = self.lesson.optimizer(course.descent)
        self.average = None
        if decay := course.descent.ema:
            self.average = ModelEmaV3(self.lesson.learner, decay, use_warmup=True)
        self.schedule = Schedule(course, self.optimizer, limit, self.team)
        self.parameters = sum(parameter.numel() for parameter in self.lesson.parameters())
        self.meter = Meter(course.batches.size, self.team)
        self.best_score, self.best_step = -math.inf, 0
        self.best_weights: dict[str, Any] = {}
        self.kept_score: float | None = None
        self.validating = False
        self.attention: dict[str, Any] | None = None

    def run(self, interlude: Callable[[], None]) -> Finish:
        """Train to the end, and leave the learner with the last weights that validated well.

        `interlude` is slow work that should not hold up the first step.
        """
        course, schedule = self.course, self.schedule
        torch.manual_seed(course.seed + (self.team.rank << 16))
        if state := self.checkpoints.phases.get(course.phase):
            self._restore(state)
        self.forecast.begin(course, schedule)
        with self.checkpoints.following(course.phase, self._state):
            if self.validating:
                self._validate()
                self.checkpoints.save()
            if not schedule.ended:
                self._train(interlude)
        self.lesson.learner.load_state_dict(self.best_weights)
        self.lesson.eval()
        self.forecast.end(course.phase)
        return Finish(
            steps=schedule.step,
            epochs=self._epoch(schedule.step),
            best_score=self.best_score,
            best_epoch=self._epoch(self.best_step),
            parts=self.parts,
            kept_score=self.kept_score,
            attention=self.attention,
        )

    def _train(self, interlude: Callable[[], None]) -> None:
        course, lesson, schedule = self.course, self.lesson, self.schedule
        steps, parallel = range(schedule.step, course.steps), self.team.parallel(lesson)
        with course.stored.keeping() if course.stored else nullcontext() as keep:
            for batch in load(course.source, steps, lesson.device):
                if batch.step == max(steps.start, 1):
                    self._pause_for(interlude)
                    # The old one has seen any trial steps, and would count their weights as used.
                    parallel = self.team.parallel(lesson)
                if keep and (fresh := lesson.consult(batch, self.parts)) is not batch:
                    keep(batch := fresh)
                schedule.set_rate()
                terms = lesson.step(batch, self.optimizer, self.parts, schedule.scale, parallel)
                self.meter.add(terms)
                schedule.advance()
                if self.average:
                    self.average.update(lesson.learner, schedule.step)
                self._look_up()
                if schedule.ended:
                    break

    def _epoch(self, step: int) -> int:
        return math.ceil(step / self.course.steps_per_epoch)

    def _pause_for(self, interlude: Callable[[], None]) -> None:
        with self.lesson.device.same_random_state():
            interlude()
        self.schedule.restart_clock()
        self.forecast.begin(self.course, self.schedule)

    def _look_up(self) -> None:
        """Between two steps: report, validate, save or stop, as each is due."""
        schedule, epoch_ended = self.schedule, self.schedule.epoch_ended
        stopping, due = self.team.decide(
            lambda: (self.host.should_stop(), self.checkpoints.due(epoch_ended, self.parameters))
        )
        saving = stopping or due or schedule.ended
        # Reading the loss waits for the device, so it is read some 200 times in all.
        interval = min(max(schedule.expected_steps // 200, 5), 100)
        if epoch_ended or saving or schedule.step == 1 or schedule.step % interval == 0:
            values = self.meter.read_steps()
            self.lesson.task.check(values)
            self._report("step", values)
            if epoch_ended:
                self._validate()
            if saving:
                self.checkpoints.save()
        if stopping:
            raise Stopped
        self.forecast.advance(self.course, schedule)

    def _validate(self) -> None:
        course, lesson, task = self.course, self.lesson, self.lesson.task
        # Going through training mode clears what some models cache in evaluation mode.
        network = self.average.module.train() if self.average else lesson.learner
        self.team.share_buffers(network)
        self.validating, step = True, self.schedule.step
        with self.scorer.of(f"{course.phase} at step {step}"):
            score = task.score(network, course.validation, lesson.device)
        self.validating, headline = False, task.headline(score)
        if self.schedule.ended:  # now, since the last checkpoint leaves out the method's weights
            self.attention = lesson.attention_map(course.validation)
        lesson.train()
        if headline > self.best_score:
            self.best_step = step
        elif course.patience and step - self.best_step == course.patience * course.steps_per_epoch:
            self.host.log(f"No gain in {course.patience} epochs: one more ends the phase.")
            self.schedule.wind_down()
        best = self.best_score = max(self.best_score, headline)
        # Within a standard error the later epoch wins: it has learnt more than the split can show.
        error = math.sqrt(best * (1 - best) / len(course.validation.indices))
        if course.keeps_last or headline >= best - error:
            weights = network.state_dict()
            self.best_weights = {key: value.to("cpu", copy=True) for key, value in weights.items()}
            self.kept_score = headline
        scores = {f"{course.watches}_top1": score.top1, f"{course.watches}_{task.metric}": headline}
        self._report("epoch", self.meter.read_epoch() | scores)

    def _report(self, kind: Literal["step", "epoch"], values: dict[str, float]) -> None:
        self.host.measure(
            Measurement(
                kind=kind,
                phase=self.course.phase,
                epoch=self._epoch(self.schedule.step),
                step=self.schedule.step,
                values=values | {"lr": self.optimizer.param_groups[0]["lr"]},
            )
        )

    def _state(self) -> dict[str, Any]:
        """Batches are a function of the step, so they have no state."""
        state = {
            "schedule": self.schedule.state_dict(),
            "best": (self.best_score, self.best_step, self.best_weights),
            "kept score": self.kept_score,
            "validating": self.validating,
            "attention": self.attention,
        }
        if self.schedule.ended and not self.validating:
            return state
        own = self.lesson.own_state(), self.lesson.device.random_state()
        return state | {
            "lesson": self.lesson.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "average": self.average and self.average.state_dict(),
            "meter": self.meter.state_dict(),
            "devices": self.team.gather(own),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self.schedule.load_state_dict(state["schedule"])
        self.best_score, self.best_step, self.best_weights = state["best"]
        self.kept_score, self.validating = state.get("kept score"), state["validating"]
        self.attention = state.get("attention")
        if self.validating or not self.schedule.ended:
            own, random = state["devices"][self.team.rank]
            state["lesson"].update(own)
            self.lesson.load_state_dict(state["lesson"])
            self.optimizer.load_state_dict(state["optimizer"])
            if self.average:
                self.average.load_state_dict(state["average"])
            self.meter.load_state_dict(state["meter"])
            self.lesson.device.set_random_state(random)
            self.host.log(
                f"Resuming the {self.course.phase} phase after step {self.schedule.step}."
            )

"""A model, what it learns from, and one optimiser step of it."""

import math
from collections.abc import Callable, Collection
from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from hkd_core.classification import Classification
from hkd_core.data.batches import Batch, ScoringBatches, to_input
from hkd_core.device import Device
from hkd_core.methods.base import Inputs, Method
from hkd_core.models.network import Network
from hkd_core.models.outputs import Outputs, join
from hkd_core.models.sources import head_parameters
from hkd_core.training.descent import Descent

# Growing views move in steps of this many pixels, since each new size needs its own kernels.
GROWTH_STEP = 32
ATTENTION_IMAGES = 16


class Lesson(nn.Module):
    """Its state is everything that training changes. The teacher is not part of it."""

    def __init__(
        self,
        learner: Network,
        task: Classification,
        method: Method | None,
        device: Device,
        frozen: Collection[nn.Parameter] = (),
    ) -> None:
        super().__init__()
        self.learner, self.task, self.method, self.device = learner, task, method, device
        self.frozen = set(frozen)
        self._compiled: Callable[[Tensor], Outputs] | None = None

    def prepare(self) -> None:
        """Called before any step, since a teacher learns in one lesson and teaches in the next."""
        self.device.place(self)
        for parameter in self.learner.parameters():
            parameter.requires_grad_(parameter not in self.frozen)
        if self.method is not None:
            teacher = self.method.pair.teacher.requires_grad_(False).train().eval()
            self.device.place(teacher)
        self.train()

    def compile_learner(self, compiled: bool = True) -> None:
        self._compiled = torch.compile(self._run_learner, dynamic=False) if compiled else None

    def consult(self, batch: Batch, parts: int = 1) -> Batch:
        """`batch` with the untouched teacher's outputs, if the step needs them and lacks them."""
        method, target = self.method, self.device.target
        if batch.taught or method is None:
            return batch
        with torch.no_grad(), self.device.autocast():
            outputs = [
                method.run_teacher(to_input(images, target))
                for images in batch.images[-1].tensor_split(parts)
            ]
        return batch._replace(taught=join(outputs))

    def forward(self, batch: Batch, scale: float = 1) -> dict[str, Tensor]:
        """The learner sees its images at `scale` of their side."""
        target, taught = self.device.target, self.consult(batch).taught
        images = [to_input(x, target) for x in batch.images]
        targets = batch.targets.to(target, non_blocking=True)
        with self.device.autocast():
            student = (self._compiled or self._run_learner)(_scaled(images[0], scale))
            terms = self.task.loss(student.logits, targets)
            if self.method is not None and taught:
                teacher = taught.apply(lambda x: x.to(target, non_blocking=True))
                terms |= self.method(student, teacher, Inputs(images[-1], targets, batch.step))
        return terms

    def _run_learner(self, images: Tensor) -> Outputs:
        if self.method is None:
            return Outputs(self.learner(images))
        return self.method.run_student(images)

    def train(self, mode: bool = True) -> "Lesson":
        super().train(mode)
        # A frozen layer keeps its batch-norm statistics too.
        for module in self.modules():
            own = list(module.parameters(recurse=False))
            if own and self.frozen.issuperset(own):
                module.training = False
        return self

    def attention_map(self, split: ScoringBatches) -> dict[str, Any] | None:
        """On images from across `split`, one at a time. It leaves the lesson in evaluation mode."""
        self.eval()
        spread = split.indices[:: math.ceil(len(split.indices) / ATTENTION_IMAGES)]
        images = (to_input(split.take([index]), self.device.target) for index in spread)
        with self.device.same_random_state():
            return self.method.attention_map(images) if self.method is not None else None

    def own_state(self) -> dict[str, Any]:
        """What of its state differs from device to device, such as PAT's feedback, on the CPU."""
        return {
            key: value.cpu() if isinstance(value, Tensor) else value
            for key, value in self.state_dict().items()
            if key.endswith("_extra_state")
        }

    def optimizer(self, descent: Descent) -> torch.optim.Optimizer:
        """What the model exempts from weight decay, such as position codes, does not decay."""
        model = self.learner.model
        exempt = [f"learner.model.{name}" for name in getattr(model, "no_weight_decay", set)()]
        head = head_parameters(model, len(self.task.classes))
        body = set(model.parameters()) - head
        return descent.create_optimizer(self, body, head, exempt, self.device.bf16)

    def step(
        self,
        batch: Batch,
        optimizer: torch.optim.Optimizer,
        parts: int,
        scale: float = 1,
        parallel: DistributedDataParallel | None = None,
    ) -> dict[str, Tensor]:
        """One update, accumulated over `parts` of the batch. The terms stay on the device.

        `parallel` wraps this lesson, where other devices have the rest of the batch.
        """
        totals: dict[str, Tensor] = {}
        images, labelled = batch.even_counts or batch.counts
        for number in range(parts):
            part = batch.part(number, parts)
            own_images, own_labelled = part.counts
            # Each term is a mean: the cross-entropy over the labelled images, the others over all.
            shares = {"ce": own_labelled / (labelled or 1)}
            with parallel.no_sync() if parallel and number < parts - 1 else nullcontext():
                means = (parallel or self)(part, scale)
                terms = {
                    name: x * shares.get(name, own_images / images) for name, x in means.items()
                }
                torch.stack(list(terms.values())).sum().backward()
            totals = {name: totals.get(name, 0) + term.detach() for name, term in terms.items()}
        optimizer.step()
        optimizer.zero_grad()
        return totals


def _scaled(images: Tensor, scale: float) -> Tensor:
    if scale >= 1:
        return images
    longest = max(images.shape[2:])
    factor = min(math.ceil(longest * scale / GROWTH_STEP) * GROWTH_STEP / longest, 1)
    size = [max(round(side * factor), 1) for side in images.shape[2:]]
    return F.interpolate(images, size, mode="bilinear", antialias=True)

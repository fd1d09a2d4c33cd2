"""A model, what it learns from, and one optimiser step of it."""

from collections.abc import Collection

import torch
from timm.optim import param_groups_weight_decay
from torch import Tensor, nn

from hkd_core.classification import Classification
from hkd_core.data.batches import Batch, to_input
from hkd_core.device import Device
from hkd_core.methods.base import Method
from hkd_core.models.network import Network
from hkd_core.models.sources import head_parameters

MOST_GRADIENT_NORM = 5.0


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

    def prepare(self) -> None:
        """Called before any step, since a teacher learns in one lesson and teaches in the next."""
        self.device.place(self)
        for parameter in self.learner.parameters():
            parameter.requires_grad_(parameter not in self.frozen)
        if self.method is not None:
            self.device.place(self.method.pair.teacher).requires_grad_(False).train().eval()
        self.train()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        images = [to_input(x, self.device.target) for x in batch.images]
        targets = batch.targets.to(self.device.target, non_blocking=True)
        with self.device.autocast():
            if self.method is None:
                return self.task.loss(self.learner(images[0]), targets)
            teacher = self.method.run_teacher(images[-1])
            student = self.method.run_student(images[0])
            terms: dict[str, Tensor] = self.method(student, teacher, images[-1])
            return self.task.loss(student.logits, targets) | terms

    def train(self, mode: bool = True) -> "Lesson":
        super().train(mode)
        # A frozen layer keeps its batch-norm statistics too.
        for module in self.modules():
            own = list(module.parameters(recurse=False))
            if own and self.frozen.issuperset(own):
                module.training = False
        return self

    def optimizer(self, lr: float, weight_decay: float, head_scale: float = 1) -> torch.optim.AdamW:
        """Biases, norms and what the model itself exempts, such as position codes, do not decay."""
        model = self.learner.model
        exempt: set[str] = getattr(model, "no_weight_decay", set)()
        names = [f"learner.model.{name}" for name in exempt]
        head = head_parameters(model, len(self.task.classes))
        groups = [
            # timm's schedules multiply a group's rate by its `lr_scale`.
            group | {"params": members, "lr_scale": scale}
            for group in param_groups_weight_decay(self, weight_decay, no_weight_decay_list=names)
            for in_head, scale in ((False, 1), (True, head_scale))
            if (members := [p for p in group["params"] if (p in head) == in_head])
        ]
        return torch.optim.AdamW(groups, lr, fused=True)

    def step(self, batch: Batch, optimizer: torch.optim.Optimizer, parts: int) -> dict[str, Tensor]:
        """One update, accumulated over `parts` of the batch. The terms stay on the device."""
        totals: dict[str, Tensor] = {}
        for number in range(parts):
            terms = {name: term / parts for name, term in self(batch.part(number, parts)).items()}
            torch.stack(list(terms.values())).sum().backward()
            totals = {name: totals.get(name, 0) + term.detach() for name, term in terms.items()}
        trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        nn.utils.clip_grad_norm_(trained, MOST_GRADIENT_NORM, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return totals

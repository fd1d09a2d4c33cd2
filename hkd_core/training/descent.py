"""How the weights move: the optimiser and its learning rates."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from timm.optim import param_groups_weight_decay
from timm.scheduler import CosineLRScheduler, StepLRScheduler
from timm.scheduler.scheduler import Scheduler
from torch import nn

from hkd.spec import Training
from hkd_core.training.muon import Muon, is_matrix

SGD_MOMENTUM = 0.9
# The `step` schedule cuts the rate tenfold after each such share of the phase.
STEP_SHARE = 0.3


@dataclass(frozen=True)
class Descent:
    """The fields are those of `training`."""

    lr: float
    weight_decay: float
    head_scale: float = 1
    """The classifier's learning rate, as a multiple of `lr`."""
    optimizer: Literal["adamw", "muon", "sgd"] = "adamw"
    schedule: Literal["cosine", "step"] = "cosine"
    final_lr: float = 0
    warmup: float = 0.1
    clip: float = 5
    ema: float = 0

    @classmethod
    def of(cls, training: Training, head_scale: float) -> Self:
        fields = training.model_dump(include=set(cls.__dataclass_fields__), exclude_none=True)
        return cls(head_scale=head_scale, **fields)

    def create_optimizer(
        self,
        module: nn.Module,
        body: Collection[nn.Parameter] = (),
        head: Collection[nn.Parameter] = (),
        exempt: Collection[str] = (),
        bf16: bool = False,
    ) -> torch.optim.Optimizer:
        """Biases, norms and the parameters named in `exempt` do not decay.

        Muon is for the matrices of the learner's `body`: neither its head's, nor a method's.
        """
        matrices = set(filter(is_matrix, body if self.optimizer == "muon" else ()))
        groups: list[dict[str, Any]] = [
            # timm's schedules multiply a group's rate by its `lr_scale`.
            group | {"params": members, "lr_scale": scale, "orthogonal": orthogonal}
            for group in param_groups_weight_decay(
                module, self.weight_decay, no_weight_decay_list=exempt
            )
            for in_head, scale in ((False, 1), (True, self.head_scale))
            for orthogonal in (False, True)
            if (
                members := [
                    p
                    for p in group["params"]
                    if (p in head) == in_head and (p in matrices) == orthogonal
                ]
            )
        ]
        optimizer: torch.optim.Optimizer
        if self.optimizer == "sgd":
            optimizer = torch.optim.SGD(groups, self.lr, SGD_MOMENTUM, nesterov=True, foreach=True)
        elif self.optimizer == "muon":
            optimizer = Muon(groups, self.lr, bf16)
        else:
            optimizer = torch.optim.AdamW(groups, self.lr, fused=True)
        if self.clip:
            optimizer.register_step_pre_hook(self._clip)
        return optimizer

    def create_scheduler(self, optimizer: torch.optim.Optimizer, steps: int) -> Scheduler:
        warmup = int(self.warmup * steps)
        shared: dict[str, Any] = {
            "warmup_t": warmup,
            "warmup_lr_init": self.lr / (warmup + 1),
            "t_in_epochs": False,
        }
        if self.schedule == "step":
            return StepLRScheduler(
                optimizer, STEP_SHARE * steps, 0.1, warmup_prefix=False, **shared
            )
        return CosineLRScheduler(optimizer, steps, min(self.final_lr, self.lr), **shared)

    def _clip(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        nn.utils.clip_grad_norm_(trained, self.clip, foreach=True)

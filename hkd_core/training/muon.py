"""Muon (Jordan et al., 2024): a weight matrix moves by its momentum, made orthogonal.

timm's optimiser of that name always computes in bf16, which is very slow where it is emulated.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import Tensor
from torch.optim.adamw import adamw

MOMENTUM = 0.95
# Newton-Schulz iterations of this odd polynomial bring the singular values to between 0.7 and 1.2.
POLYNOMIAL, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
# Updates are scaled to this root mean square, which is AdamW's, so one rate serves both.
UPDATE_RMS = 0.2
ADAMW: dict[str, Any] = {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8}
ADAMW |= {"fused": True, "amsgrad": False, "maximize": False}


def is_matrix(weight: Tensor) -> bool:
    """Depthwise kernels and position codes have more dimensions, but map no inputs to outputs."""
    return weight.ndim >= 2 and min(weight.shape[:2]) > 1


class Muon(torch.optim.Optimizer):
    """Only groups with `orthogonal` set. The others learn by AdamW."""

    def __init__(self, groups: list[dict[str, Any]], lr: float, bf16: bool) -> None:
        # With `fused`, loading a checkpoint puts the step counts on the weights' device.
        super().__init__(groups, {"lr": lr, "fused": True})
        self.dtype = torch.bfloat16 if bf16 else torch.float32

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            move = self._muon if group["orthogonal"] else self._adamw
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                move(weights, group["lr"], group["weight_decay"])

    def _muon(self, weights: list[Any], lr: float, decay: float) -> None:
        alike = defaultdict(list)
        for weight in weights:
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            # Nesterov's look ahead, left in the gradient.
            weight.grad.lerp_(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
            alike[weight.shape].append(weight)
        for members in alike.values():
            ahead = torch.stack([weight.grad.to(self.dtype).flatten(1) for weight in members])
            updates = zeropower_via_newtonschulz(ahead, ITERATIONS, [POLYNOMIAL], dtype=self.dtype)
            rate = lr * UPDATE_RMS * math.sqrt(max(ahead.shape[1:]))
            for weight, update in zip(members, updates, strict=True):
                weight.mul_(1 - lr * decay).sub_(update.reshape(weight.shape), alpha=rate)

    def _adamw(self, weights: list[Any], lr: float, decay: float) -> None:
        for weight in weights:
            if not (state := self.state[weight]):
                state["exp_avg"], state["exp_avg_sq"] = map(torch.zeros_like, [weight] * 2)
                state["step"] = weight.new_zeros(())
        first, second, steps = (
            [self.state[weight][key] for weight in weights]
            for key in ("exp_avg", "exp_avg_sq", "step")
        )
        gradients = [weight.grad for weight in weights]
        adamw(weights, gradients, first, second, [], steps, lr=lr, weight_decay=decay, **ADAMW)

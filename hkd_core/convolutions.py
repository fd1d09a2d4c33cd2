"""Keeps a CPU's training off the strided convolutions that oneDNN gets wrong."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# The floats in an AVX-512 register. With AVX2 it is 8.
CHANNEL_BLOCK = 16


class SoundConvolutions(TorchFunctionMode):
    def __init__(self, bf16: bool) -> None:
        super().__init__()
        self.bf16 = bf16

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is not torch.conv2d or len(args) < 5:  # as nn.Conv2d and timm call it
            return func(*args, **kwargs)
        x, weight, bias, strides, padding, *rest = args
        steps = (strides,) if isinstance(strides, int) else strides
        stride, inputs = max(steps), weight.shape[1]
        pointwise = weight.shape[2:] == (1, 1) and padding in (0, (0, 0), "valid")
        if stride > 1 and pointwise and inputs < CHANNEL_BLOCK:
            # Its weight gradient writes past a buffer: github.com/uxlfoundation/oneDNN/issues/6035
            return func(x[..., :: steps[0], :: steps[-1]], weight, bias, 1, 0, *rest, **kwargs)
        # In bf16, the weight gradient on a map narrower than the stride is uninitialised memory.
        # A depthwise one's input gradient takes twenty times as long: a third of MobileNet's step.
        slow = stride > 1 and inputs == 1 and x.requires_grad
        if self.bf16 and (slow or min(x.shape[2:]) < stride):
            with torch.autocast("cpu", enabled=False):
                return func(x.float(), weight.float(), *args[2:], **kwargs).bfloat16()
        return func(*args, **kwargs)

"""The fastest safe way to run on this machine."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil
import torch
from torch import nn

from hkd_core.convolutions import SoundConvolutions

CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def fuse_attention(module: nn.Module, fused: bool) -> None:
    for layer in module.modules():
        if hasattr(layer, "fused_attn"):
            layer.fused_attn = fused  # type: ignore[assignment]


@dataclass(frozen=True)
class Device:
    target: torch.device
    bf16: bool
    count: int = 1
    """The job's devices, which share this machine's cores and its memory."""

    @classmethod
    def best(cls, count: int = 1) -> Self:
        if torch.cuda.is_available():
            torch.backends.cudnn.benchmark = True
            gpu = torch.device("cuda", torch.cuda.current_device())
            return cls(gpu, torch.cuda.is_bf16_supported(False), count)
        # Without these instructions bf16 is emulated, and slower than float32.
        return cls(torch.device("cpu"), torch.cpu._is_avx512_bf16_supported(), count)

    @property
    def is_gpu(self) -> bool:
        return self.target.type == "cuda"

    @property
    def name(self) -> str:
        if self.is_gpu:
            return torch.cuda.get_device_name()
        return f"CPU (threads: {torch.get_num_threads()})"

    @contextmanager
    def autocast(self) -> Iterator[None]:
        trains_on_cpu = not self.is_gpu and torch.is_grad_enabled()
        with (
            torch.autocast(self.target.type, torch.bfloat16, enabled=self.bf16),
            SoundConvolutions(self.bf16) if trains_on_cpu else nullcontext(),
        ):
            yield

    def place[Module: nn.Module](self, module: Module) -> Module:
        module.to(self.target)
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
        # In bf16 on a CPU, the fused kernel is slower than the plain form, in both directions.
        fuse_attention(module, self.is_gpu or not self.bf16)
        return module

    def settle(self, module: nn.Module) -> None:
        """Rounds a frozen model's linear weights as autocast would at every step.

        It then holds a third of the bytes: neither the float32 weights, nor a copy for backward.
        """
        for layer in module.modules():
            if self.bf16 and type(layer) is nn.Linear:
                layer.weight.data = layer.weight.data.bfloat16()

    def free_bytes(self) -> int:
        if self.is_gpu:
            torch.cuda.empty_cache()
            return torch.cuda.mem_get_info()[0]
        free = psutil.virtual_memory().available
        # A container sees the whole machine's memory, but is killed at its own limit.
        if CGROUP_LIMIT.exists() and (limit := CGROUP_LIMIT.read_text().strip()).isdigit():
            free = min(free, int(limit) - self.count * psutil.Process().memory_info().rss)
        return int(free) // self.count

    def same_random_state(self) -> AbstractContextManager[None]:
        """Whatever the block draws, what follows it draws the same."""
        return torch.random.fork_rng([torch.cuda.current_device()] if self.is_gpu else [])

    def random_state(self) -> list[torch.Tensor]:
        return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if self.is_gpu else [])]

    def set_random_state(self, state: list[torch.Tensor]) -> None:
        """The state may be another kind of device's, if the job has moved."""
        cpu, *gpu = state
        torch.set_rng_state(cpu)
        if gpu and self.is_gpu:
            torch.cuda.set_rng_state(gpu[0])

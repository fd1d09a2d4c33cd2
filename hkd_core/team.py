"""The devices of a job. Each has a process, and all of them run the same code in step."""

import os
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from hkd_core.host import Host, Relay

# The others wait for as long as the first exports. Ending a job that hangs is its host's business.
PATIENCE = timedelta(days=20)


class Team:
    """One device."""

    rank, size = 0, 1

    def decide[Value](self, work: Callable[[], Value]) -> Value:
        """The first device does `work`, as a team of one, and all get its answer."""
        return work()

    def gather[Value](self, value: Value) -> list[Value]:
        """Every device's `value`, by rank."""
        return [value]

    def parallel(self, module: nn.Module) -> DistributedDataParallel | None:
        """`module` with its gradients averaged over the devices, if there are several."""
        return None

    def share_buffers(self, module: nn.Module) -> None:
        """Gives every device the first one's batch-norm statistics."""

    def view_of(self, host: Host) -> Host:
        """Only the first device reports and saves, and all are given what it loads."""
        return host


ALONE = Team()


class Ranks(Team):
    """The processes that torchrun started."""

    def __init__(self, meeting: Path) -> None:
        """They meet in the file `meeting`, since a TCP store would listen on every interface."""
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        store = dist.FileStore(str(meeting), self.size)  # type: ignore[attr-defined]
        # Decisions go by gloo on GPUs too: by NCCL, each would wait for the queued kernels.
        dist.init_process_group(
            "gloo", store=store, rank=self.rank, world_size=self.size, timeout=PATIENCE
        )
        self._gradients = None
        if torch.cuda.is_available():
            torch.cuda.set_device(self.rank)
            self._gradients = dist.new_group(backend="nccl", timeout=PATIENCE)

    def decide[Value](self, work: Callable[[], Value]) -> Value:
        if self.size == 1:
            return work()
        answer: list[Any] = [None]
        if self.rank == 0:
            size, self.size = self.size, 1
            try:
                answer[0] = work()
            finally:
                self.size = size
        dist.broadcast_object_list(answer, src=0)
        decided: Value = answer[0]
        return decided

    def gather[Value](self, value: Value) -> list[Value]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def parallel(self, module: nn.Module) -> DistributedDataParallel:
        # FCFD's paths change from step to step, and PAT's fusion sits out the first. Searching
        # also keeps the buckets as they began, so a resumed job adds its gradients up alike.
        return DistributedDataParallel(
            module, process_group=self._gradients, find_unused_parameters=True
        )

    def share_buffers(self, module: nn.Module) -> None:
        values = self.decide(lambda: [buffer.cpu() for buffer in module.buffers()])
        for buffer, value in zip(module.buffers(), values, strict=True):
            buffer.copy_(value)

    def view_of(self, host: Host) -> Host:
        def call(method: str, *arguments: Any) -> Any:
            ask = partial(getattr(host, method), *arguments)
            if method.startswith("load_"):
                return self.decide(ask)
            return None if self.rank else ask()

        scratch = host.scratch / f"device-{self.rank}" if self.rank else host.scratch
        scratch.mkdir(exist_ok=True)
        return Relay(call, scratch, host.cache, host.cache_bytes)

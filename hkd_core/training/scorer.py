"""Runs a model over a split: shared among the devices, and saved as it goes if that takes long."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hkd_core.data.batches import ScoringBatches, load
from hkd_core.device import Device
from hkd_core.evaluation.answers import Answers, collect
from hkd_core.host import Host, Stopped
from hkd_core.memory import Memory
from hkd_core.team import Team
from hkd_core.training.checkpoints import Checkpoints

# Between two looks at whether to save or stop.
LOOK_SECONDS = 5
# Reading answers waits for the device, so a GPU is given this many batches first.
GPU_BATCHES = 8

Predict = Callable[[Tensor], Tensor]
"""Turns N×H×W×3 bytes into logits."""


class Scorer:
    def __init__(
        self,
        host: Host,
        team: Team,
        checkpoints: Checkpoints,
        memory: Memory,
        report_progress: Callable[[], None],
    ) -> None:
        self.host, self.team, self.checkpoints = host, team, checkpoints
        self.memory, self.report_progress = memory, report_progress
        self._kept: dict[str, Tensor] | None = None

    @contextmanager
    def of(self, model: str, lasting: bool = False) -> Iterator[None]:
        """Checkpoints hold the block's answers under `model`, which names one set of weights.

        Unless they are `lasting`, they are dropped when it ends.
        """
        self._kept = self.checkpoints.answers.setdefault(model, {})
        yield
        self._kept = None
        if not lasting:
            del self.checkpoints.answers[model]

    def answers(
        self, predict: Predict, batches: ScoringBatches, device: Device, work: str = "scoring"
    ) -> Answers:
        """`work` names it to `Memory`."""
        kept = {} if self._kept is None else self._kept
        name = f"{len(batches.indices)} of {batches.pictures.file.stem}"
        tables = [kept.get(name, torch.empty(len(Answers._fields), 0, dtype=torch.float64))]
        rest, looked = batches.indices[tables[0].shape[1] :], time.monotonic()

        def look() -> tuple[bool, bool]:
            nonlocal looked
            if time.monotonic() - looked < LOOK_SECONDS:
                return False, False
            looked = time.monotonic()
            self.report_progress()
            return self.host.should_stop(), self.checkpoints.due()

        with self.memory.limited(work, batches.size) as size:
            for found in self._rounds(predict, replace(batches, indices=rest, size=size), device):
                tables += found
                stopping, due = self.team.decide(look)
                if stopping or due:
                    kept[name] = torch.cat(tables, dim=1)
                    self.checkpoints.save()
                if stopping:
                    raise Stopped
        kept[name] = torch.cat(tables, dim=1)
        predictions, rank, *others = kept[name].numpy()
        return Answers(predictions.astype(np.int64), rank.astype(np.int64), *others)

    def _rounds(
        self, predict: Predict, batches: ScoringBatches, device: Device
    ) -> Iterator[list[Tensor]]:
        """The answers to some batches at a time, in order, with a column for each image."""
        labels, size, count = batches.labels, batches.size, len(batches)
        own = range(self.team.rank, count, self.team.size)
        images, each = load(batches, own, device), GPU_BATCHES if device.is_gpu else 1
        for turn, _ in enumerate(range(0, count, each * self.team.size)):
            with torch.no_grad():
                logits = {n: predict(next(images)) for n in own[turn * each : (turn + 1) * each]}
            mine = {
                n: np.stack(collect([x], labels[n * size : (n + 1) * size], x.device))
                for n, x in logits.items()
            }
            found = {n: table for part in self.team.gather(mine) for n, table in part.items()}
            yield [torch.from_numpy(found[n]) for n in sorted(found)]

"""Batches for training and for scoring, each a pure function of its number."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

from hkd_core.data.dataset import UNLABELLED
from hkd_core.data.order import Order
from hkd_core.data.pictures import Pictures
from hkd_core.data.views import Views
from hkd_core.device import Device
from hkd_core.models.outputs import Outputs

SCORING_BATCH = 32
MOST_LOADERS = 12


class Batch(NamedTuple):
    images: list[Tensor]
    """N×H×W×3 bytes, for the student and then, if its size differs, for the teacher."""
    targets: Tensor
    """N×classes. The row of an unlabelled image is zero."""
    step: int = 0
    taught: Outputs | None = None
    """What the untouched teacher made of the images, once that is known."""
    even_counts: tuple[float, float] | None = None
    """Where devices share a batch: the mean of their `counts`."""

    @property
    def counts(self) -> tuple[int, int]:
        """Of its images, and of the labelled ones."""
        return len(self.targets), int(self.targets.any(dim=1).sum())

    def rows(self, chosen: slice | list[int]) -> "Batch":
        taught = self.taught.apply(lambda x: x[chosen]) if self.taught else None
        return Batch([x[chosen] for x in self.images], self.targets[chosen], self.step, taught)

    def part(self, number: int, parts: int) -> "Batch":
        """Every so many rows, so that each part has its share of unlabelled images."""
        return self.rows(slice(number, None, parts))


def to_input(images: Tensor, device: torch.device | str) -> Tensor:
    """N×H×W×3 bytes to N×3×H×W floats from 0 to 1, channels last."""
    return images.to(device, non_blocking=True).permute(0, 3, 1, 2) / 255


def _stack(images: Iterable[Image.Image]) -> Tensor:
    return torch.from_numpy(np.stack([np.asarray(image) for image in images]))


@dataclass(frozen=True)
class Stream:
    """A split's part in every batch."""

    views: Views
    order: Order
    count: int
    rows: range
    """Those of the `count` that this device takes."""
    period: int | None
    """The steps after which its views come round again."""
    facts: list[Any]
    """All that decides the teacher's pixels at each position, for a given dataset."""

    def start(self, step: int) -> int:
        """The position in `order` of this device's first view in the step."""
        return (step % self.period if self.period else step) * self.count + self.rows.start

    def positions(self, steps: int) -> int:
        return min(steps, self.period or steps) * self.count


@dataclass(frozen=True)
class TrainingBatches:
    streams: Sequence[Stream]
    classes: int
    devices: int

    @property
    def size(self) -> int:
        """On all devices together."""
        return sum(stream.count for stream in self.streams)

    @property
    def most_parts(self) -> int:
        """That each device's share can be split into: batch norm needs two images."""
        return self.size // self.devices // 2

    def at_a_time(self, parts: int) -> int:
        """The images in the largest part."""
        return math.ceil(self.size / self.devices / parts)

    @property
    def steps_per_epoch(self) -> int:
        """An epoch is one pass over the labelled images."""
        labelled = self.streams[0]
        return math.ceil(len(labelled.views.pictures) / labelled.count)

    def __getitem__(self, step: int) -> Batch:
        views = [
            stream.views(*stream.order[stream.start(step) + row])
            for stream in self.streams
            for row in range(len(stream.rows))
        ]
        targets = np.zeros((len(views), self.classes), np.float32)
        for row, view in enumerate(views):
            for label, share in view.labels:
                if label != UNLABELLED:
                    targets[row, label] += share
        by_size = zip(*(view.images for view in views), strict=True)
        batch = Batch([_stack(images) for images in by_size], torch.from_numpy(targets), step)
        if self.devices == 1:
            return batch
        even = self.size / self.devices, self.streams[0].count / self.devices
        return batch._replace(even_counts=even)


@dataclass(frozen=True)
class ScoringBatches:
    pictures: Pictures
    indices: Sequence[int]
    size: int = SCORING_BATCH

    def __len__(self) -> int:
        return math.ceil(len(self.indices) / self.size)

    def __getitem__(self, number: int) -> Tensor:
        return self.take(self.indices[number * self.size : (number + 1) * self.size])

    def take(self, indices: Iterable[int]) -> Tensor:
        return _stack(self.pictures[index] for index in indices)

    @property
    def labels(self) -> Any:
        return self.pictures.split.labels[np.asarray(self.indices, np.int64)]


def load(batches: Any, numbers: range, device: Device) -> Iterator[Any]:
    """The numbered batches in order. Loader processes would only take a CPU's cores from it."""
    cores = len(psutil.Process().cpu_affinity() or ()) if device.is_gpu else 0
    spare_cores = cores // device.count - 1
    loaders = max(min(spare_cores, MOST_LOADERS, len(numbers) // 8), 0)
    return iter(
        DataLoader(
            batches,
            batch_size=None,
            sampler=numbers,
            num_workers=loaders,
            # Python's default, a fork server, would import the caller's script again.
            multiprocessing_context="fork" if loaders else None,
            pin_memory=device.is_gpu,
            # Its own, or starting a loader would move the generator that dropout draws on.
            generator=torch.Generator(),
        )
    )

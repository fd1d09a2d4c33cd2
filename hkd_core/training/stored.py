"""Keeps what a frozen teacher made of each view, for later epochs and later jobs."""

import hashlib
import math
import zlib
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from torch import Tensor

from hkd_core.data.batches import Batch, TrainingBatches
from hkd_core.data.shelf import Records, Shelf
from hkd_core.device import Device
from hkd_core.digest import digest
from hkd_core.methods.base import STORED_FEATURES, Method
from hkd_core.models.network import Network
from hkd_core.models.outputs import Outputs

# Raise this with any change to the records, or to which of a teacher's maps is the last.
VERSION = 1
# Maps take many times the room of logits, and fewer methods read them.
EXPENDABLE = ".map"
READ = {
    "logits": ["logits"],
    "pooled": ["logits", "pooled"],
    "last_map": ["logits", "pooled", "map"],
}


class Column(NamedTuple):
    """One of the teacher's outputs, with a file for each stream of the batches."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    files: list[Records]


@dataclass(frozen=True)
class StoredBatches:
    """The batches, each with the teacher's outputs if all that the method reads are stored."""

    batches: TrainingBatches
    columns: dict[str, Column]

    def __getitem__(self, step: int) -> Batch:
        batch, found = self.batches[step], {}
        spans = _spans(self.batches, batch)
        for kind, column in self.columns.items():
            rows = [file.read(*span) for file, span in zip(column.files, spans, strict=True)]
            if any(part is None for part in rows):
                return batch
            values = torch.from_numpy(np.concatenate(rows)).view(column.dtype)  # type: ignore[arg-type]
            found[kind] = values.unflatten(1, column.shape).movedim(-1, 1)
        maps = [found["map"]] if "map" in found else []
        return batch._replace(taught=Outputs(found["logits"], maps, pooled=found.get("pooled")))


class StoredOutputs:
    """Every kind of output is kept for any method, since the next job may have another."""

    def __init__(
        self,
        method: Method,
        batches: TrainingBatches,
        steps: int,
        device: Device,
        shelf: Shelf,
        dataset: str,
    ) -> None:
        self._batches, self._device, self._shelf = batches, device, shelf
        teacher = _fingerprint(method.pair.teacher, device)
        kinds: dict[str, tuple[tuple[int, ...], torch.dtype]]
        kinds = {"logits": ((method.pair.classes,), torch.float32)}
        if last := method.last_teacher_map:
            kinds["pooled"] = (method.stages(method.pair.teacher).width,), STORED_FEATURES
            kinds["map"] = (*last.grid, last.channels), STORED_FEATURES

        def column(kind: str) -> Column:
            shape, dtype = kinds[kind]
            wanted = {
                f"{dataset}/{digest([VERSION, teacher, s.facts])}.{kind}": s.positions(steps)
                for s in batches.streams
            }
            return Column(shape, dtype, shelf.claim(math.prod(shape) * dtype.itemsize, wanted))

        self._columns = {kind: column(kind) for kind in kinds}
        read = {kind: self._columns[kind] for kind in READ[method.teacher_need]}
        self.batches = StoredBatches(batches, read)

    @contextmanager
    def keeping(self) -> Iterator[Any]:
        """Yields a function that stores a batch's outputs, a step behind on a GPU."""
        pending: list[Future[None]] = []

        def keep(batch: Batch) -> None:
            pending.append(writer.submit(self._write, batch))
            while len(pending) > 2 * self._device.is_gpu:
                pending.pop(0).result()

        with ThreadPoolExecutor(1) as writer:
            yield keep

    def _write(self, batch: Batch) -> None:
        assert batch.taught
        spans = _spans(self._batches, batch)
        logits, maps, _, pooled = batch.taught
        outputs = [logits] if pooled is None else [logits, pooled, *maps]
        for column, output in zip(self._columns.values(), outputs, strict=True):
            if not column.files[0].has_room(spans[0][0], len(spans[0][1])):
                continue  # before the copy from the device
            parts = _raw(output.movedim(1, -1)).split([len(inputs) for _, inputs in spans])
            for file, span, rows in zip(column.files, spans, parts, strict=True):
                self._shelf.put(file, *span, rows.numpy())


def _spans(batches: TrainingBatches, batch: Batch) -> list[tuple[int, list[int]]]:
    """For each stream, its first position in `batch` and the checksums of the teacher's pixels."""
    parts = batch.images[-1].split([len(stream.rows) for stream in batches.streams])
    return [
        (stream.start(batch.step), [zlib.crc32(image.data) for image in images.numpy()])
        for stream, images in zip(batches.streams, parts, strict=True)
    ]


def _raw(rows: Tensor) -> Tensor:
    return rows.cpu().reshape(len(rows), -1).contiguous().view(torch.uint8)


def _fingerprint(teacher: Network, device: Device) -> str:
    """Of the weights themselves: adapting a teacher again need not give the same ones."""
    weights = hashlib.sha256()
    for tensor in teacher.state_dict().values():
        weights.update(_raw(tensor.reshape(1, -1)).numpy().data)
    # The printed form has what the weights leave out, such as a norm's epsilon.
    model = [teacher.name, repr(teacher), teacher.image_size, teacher.normalisation]
    arithmetic = [timm.__version__, torch.__version__, device.target.type, device.bf16]
    return digest([weights.hexdigest(), model, arithmetic])

"""Writes each file, loads it as a user would, and compares it with the student."""

import copy
import json
import math
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hkd.errors import InvalidInput
from hkd.latency import median_ms
from hkd.preprocess import Preprocess
from hkd.spec import OPSET, Export, Format
from hkd_core.data.batches import to_input
from hkd_core.data.feed import Feed
from hkd_core.device import fuse_attention
from hkd_core.digest import digest
from hkd_core.export.folding import fold
from hkd_core.export.formats import FORMATS, INT8_FILE, Predict, load_onnx, write_onnx
from hkd_core.export.int8 import IMAGES_RUN, write_int8
from hkd_core.export.report import Quantisation, library_versions
from hkd_core.faults import is_disk_full, is_out_of_memory
from hkd_core.models.network import Network
from hkd_core.models.sources import Built

CHECKED_IMAGES = 5
TIMED_RUNS = 21
# What quantising takes beside running images: it loads a model a hundred times or more.
INT8_SECONDS = 10
# Its name to `Memory`.
WORK = "the export"
# Of the largest logit. Rounding stays far below it; a wrong graph does not.
TOLERANCE = 2e-3


@dataclass(frozen=True)
class Exported:
    file: Path
    predict: Predict
    differences: dict[int, float]
    """The largest difference from the student's logits, by batch size."""
    folded: bool
    opset: int | None
    quantisation: Quantisation | None = None

    def latency_ms(self, image: Tensor) -> float:
        return latency_ms(self.predict, image)

    def of_pixels(self, images: Tensor) -> Tensor:
        """The logits of N×H×W×3 bytes."""
        return self.predict(to_input(images, "cpu").contiguous())


@torch.no_grad()
def latency_ms(predict: Predict, image: Tensor) -> float:
    return median_ms(lambda: predict(image), most=TIMED_RUNS)


def samples(feed: Feed, count: int = CHECKED_IMAGES) -> Tensor:
    """Real images from across `val`, as the exported files take them, to check those with."""
    batches = feed.scoring("val", feed.preprocess.image_size)
    spread = np.linspace(0, len(batches.indices) - 1, count).round()
    return to_input(batches.take(spread.astype(int).tolist()), "cpu").contiguous()


@torch.no_grad()
def export(
    student: Built,
    preprocess: Preprocess,
    formats: Sequence[Format],
    images: Tensor,
    folder: Path,
    opset: int = OPSET,
) -> dict[Format, Exported]:
    """All of `formats` but `int8`, checked on `images`. The student is left as it is."""
    network = copy.deepcopy(student.network).cpu().eval().requires_grad_(False)
    fuse_attention(network, False)  # so that the files do not depend on where it was trained
    for parameter in network.parameters():
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
    names = [name for name in FORMATS if name in formats]
    # Before any run: some models cache what they compute in evaluation mode.
    folded = fold(network) if names != ["safetensors"] else None
    expected = {count: network(images[:count]) for count in (1, len(images))}
    if folded and not _agrees(folded, images, expected[len(images)]):
        folded = None
    exported = {}
    for name in names:
        file, write = folder / FORMATS[name].name, FORMATS[name].write
        if name == "onnx":
            write = partial(write_onnx, opset=opset)
        # Weights keep their branches, or they would not load into the architecture.
        source = folded if folded and name != "safetensors" else network
        # Each gets its own copy: tracing leaves stand-in tensors in what some models cache.
        alone = replace(student, network=copy.deepcopy(source))
        with refusing(name, network.name, opset):
            write(alone, preprocess, file)
            predict = FORMATS[name].load(file, alone)
            differences = {
                count: _difference(predict(images[:count]), logits)
                for count, logits in expected.items()
            }
        own_opset = opset if name == "onnx" else None
        exported[name] = Exported(file, predict, differences, source is folded, own_opset)
    return exported


def quantise(exact: Exported, model: str, feed: Feed, images: Tensor) -> Exported:
    """From the float ONNX file, and beside it. Only its score can tell if it is good enough."""
    file = exact.file.with_name(INT8_FILE)
    with refusing("int8", model):
        quantisation = write_int8(exact.file, feed, len(images), file)
        predict = load_onnx(file)
        differences = {
            count: _difference(predict(images[:count]), exact.predict(images[:count]), math.inf)
            for count in exact.differences
        }
    return Exported(file, predict, differences, exact.folded, exact.opset, quantisation)


class ExportCost(NamedTuple):
    seconds: float
    per_image: float
    """Seconds that the scored files take."""


def try_export(
    student: Built,
    preprocess: Preprocess,
    wanted: Export,
    images: Tensor,
    cache: Path,
    scratch: Path,
) -> ExportCost:
    """Refuse now a student that could not be exported in the end. A pass is remembered."""
    costs = []
    for name in (name for name in FORMATS if name in wanted.formats):
        if student.is_timm:
            with suppress(OSError, ValueError):  # not there, or cut short
                verdict = _verdict(student, name, wanted.opset, cache)
                costs.append(ExportCost(*json.loads(verdict.read_text())))
                continue
        with TemporaryDirectory(dir=scratch) as folder:
            tried = try_format(student, preprocess, name, wanted.opset, images, cache, Path(folder))
        costs.append(tried[1])
    seconds, per_image = sum(cost.seconds for cost in costs), costs[0].per_image
    if "int8" in wanted.formats:
        return ExportCost(seconds + INT8_SECONDS + IMAGES_RUN * per_image, 2 * per_image)
    return ExportCost(seconds, per_image)


def try_format(
    student: Built,
    preprocess: Preprocess,
    name: Format,
    opset: int,
    images: Tensor,
    cache: Path,
    folder: Path,
) -> tuple[Path, ExportCost]:
    """Writes the file in `folder`, and remembers the pass in `cache`."""
    started = time.perf_counter()
    exported = export(student, preprocess, [name], images, folder, opset)[name]
    per_image = exported.latency_ms(images[:1]) / 1000
    cost = ExportCost(time.perf_counter() - started, per_image)
    with suppress(OSError):
        _verdict(student, name, opset, cache).write_text(json.dumps(cost))
    return exported.file, cost


def _verdict(student: Built, name: Format, opset: int, cache: Path) -> Path:
    facts = [student.info.architecture, student.network.image_size, name, library_versions()]
    return cache / f"export-{digest([*facts, opset if name == 'onnx' else None])}.json"


class _Mismatch(Exception):
    pass


def _difference(actual: Tensor, expected: Tensor, tolerance: float = TOLERANCE) -> float:
    if actual.shape != expected.shape:
        raise _Mismatch(f"at batch size {len(expected)} its output has shape {tuple(actual.shape)}")
    difference = (actual - expected).abs().max().item()
    if not difference <= tolerance * max(expected.abs().max().item(), 1e-9) + 1e-6:
        raise _Mismatch(f"at batch size {len(expected)} its logits are off by {difference:.3g}")
    return difference


def _agrees(folded: Network, images: Tensor, expected: Tensor) -> bool:
    """Half of the tolerance is left for the files."""
    try:
        _difference(folded(images), expected, TOLERANCE / 2)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return False
    return True


@contextmanager
def refusing(name: Format, model: str, opset: int = OPSET) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # exporters and runtimes raise types of their own
        if isinstance(error, OSError) or is_disk_full(error):
            raise
        # Other messages are pages long and full of the server's paths; the log has them.
        cause = (
            str(error) if isinstance(error, _Mismatch) else f"it fails with {type(error).__name__}"
        )
        usual = name != "onnx" or opset == OPSET
        other = "another student" if usual else f"another opset than {opset}, such as {OPSET}"
        raise InvalidInput(
            "export_failed",
            f"export.formats: {model} cannot be exported to {name}: {cause}. "
            f"Choose {other}, or leave {name} out of the formats.",
        ) from error

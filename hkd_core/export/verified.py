"""Writes each file, loads it as a user would, and compares it with the student."""

import copy
import json
import statistics
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from torch import Tensor

from hkd.errors import InvalidInput
from hkd.preprocess import Preprocess
from hkd.spec import Format
from hkd_core.device import fuse_attention
from hkd_core.digest import digest
from hkd_core.export.formats import FORMATS, Predict
from hkd_core.export.report import library_versions
from hkd_core.faults import is_disk_full
from hkd_core.models.sources import Built

CHECKED_IMAGES = 5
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

    @torch.no_grad()
    def latency_ms(self, image: Tensor) -> float:
        seconds = []
        for _ in range(11):
            started = time.perf_counter()
            self.predict(image)
            seconds.append(time.perf_counter() - started)
        return round(1000 * statistics.median(seconds), 2)


def export(
    student: Built, preprocess: Preprocess, formats: Sequence[Format], images: Tensor, folder: Path
) -> dict[Format, Exported]:
    """`images` are a few real ones, as the files take them. The student is left as it is."""
    network = copy.deepcopy(student.network).cpu().eval().requires_grad_(False)
    fuse_attention(network, False)  # so that the files do not depend on where it was trained
    for parameter in network.parameters():
        parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
    with torch.no_grad():
        expected = {count: network(images[:count]) for count in (1, len(images))}
    exported = {}
    for name in (name for name in FORMATS if name in formats):
        file = folder / FORMATS[name].name
        # Each gets its own copy: tracing leaves stand-in tensors in what some models cache.
        alone = replace(student, network=copy.deepcopy(network))
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                FORMATS[name].write(alone, preprocess, file)
                predict = FORMATS[name].load(file, alone)
                differences = {
                    count: _difference(predict(images[:count]), logits)
                    for count, logits in expected.items()
                }
        except Exception as error:  # exporters and runtimes raise types of their own
            if isinstance(error, OSError) or is_disk_full(error):
                raise
            raise _refusal(name, network.name, error) from error
        exported[name] = Exported(file, predict, differences)
    return exported


class ExportCost(NamedTuple):
    seconds: float
    per_image: float
    """Seconds that the scored file takes."""


def try_export(
    student: Built,
    preprocess: Preprocess,
    formats: Sequence[Format],
    images: Tensor,
    cache: Path,
    scratch: Path,
) -> ExportCost:
    """Refuse now a student that could not be exported in the end. A pass is remembered."""
    costs = []
    for name in (name for name in FORMATS if name in formats):
        facts = [student.info.architecture, student.network.image_size, name, library_versions()]
        verdict = cache / f"export-{digest(facts)}.json"
        if student.is_timm:
            with suppress(OSError, ValueError):  # not there, or cut short
                costs.append(ExportCost(*json.loads(verdict.read_text())))
                continue
        with TemporaryDirectory(dir=scratch) as folder:
            started = time.perf_counter()
            exported = export(student, preprocess, [name], images, Path(folder))[name]
            per_image = exported.latency_ms(images[:1]) / 1000
            costs.append(ExportCost(time.perf_counter() - started, per_image))
        with suppress(OSError):
            verdict.write_text(json.dumps(costs[-1]))
    return ExportCost(sum(cost.seconds for cost in costs), costs[0].per_image)


class _Mismatch(Exception):
    pass


def _difference(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        raise _Mismatch(f"at batch size {len(expected)} its output has shape {tuple(actual.shape)}")
    difference = (actual - expected).abs().max().item()
    if not difference <= TOLERANCE * expected.abs().max().item() + 1e-6:
        raise _Mismatch(f"at batch size {len(expected)} its logits are off by {difference:.3g}")
    return difference


def _refusal(name: Format, model: str, error: Exception) -> InvalidInput:
    # Other messages are pages long and full of the server's paths; the log has them.
    cause = str(error) if isinstance(error, _Mismatch) else f"it fails with {type(error).__name__}"
    return InvalidInput(
        "export_failed",
        f"export.formats: {model} cannot be exported to {name}: {cause}. "
        f"Choose another student, or leave {name} out of the formats.",
    )

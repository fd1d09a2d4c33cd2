"""Measures a sweep's students before any is trained: none of the figures depends on training."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.utils.flop_counter import FlopCounterMode

from hkd.errors import InvalidInput
from hkd.latency import hardware, onnx_latency_ms
from hkd.preprocess import Preprocess
from hkd.spec import Export, JobSpec, height_width
from hkd.sweeps import Budget, Dropped, Footprint, Screening
from hkd_core.data.batches import to_input
from hkd_core.device import fuse_attention
from hkd_core.export.folding import fold
from hkd_core.export.formats import FORMATS, INT8_FILE
from hkd_core.export.int8 import write_all_int8
from hkd_core.export.verified import refusing, try_format
from hkd_core.models.network import Network
from hkd_core.models.sources import Built, build_student

# A budget turns on this latency, so it is timed for longer than a job's files are.
SECONDS = 0.5
NOISE = 0.02
# A file may leave out some weights, such as those that only training uses, but not this many.
SURELY_OVER = 1.5


def screen(
    specs: Sequence[JobSpec],
    classes: list[str],
    weights: Mapping[str, Path],
    budget: Budget,
    cache: Path,
    scratch: Path,
) -> tuple[Screening, list[Footprint | None]]:
    """For the student of each resolved spec, its footprint, or None if it is dropped."""
    wanted, threads, dropped = specs[0].export, torch.get_num_threads(), []
    footprints: list[Footprint | None] = []
    for spec in specs:
        figures: dict[str, float] = {}
        try:
            student, preprocess = _stand_in(spec, classes, weights)
            figures["gmacs"] = count_gmacs(student.network)
            reason = budget.excess(**figures) or _far_too_large(student.network, wanted, budget)
            if not reason:
                with TemporaryDirectory(dir=scratch) as folder:
                    file = _smallest_file(student, preprocess, wanted, cache, Path(folder))
                    figures["megabytes"] = file.stat().st_size / 1e6
                    figures["latency_ms"] = onnx_latency_ms(file, threads, SECONDS)
                reason = budget.excess(**figures)
        except InvalidInput as error:
            reason = error.message
        footprints.append(None if reason else Footprint(**figures))
        if reason:
            dropped.append(Dropped(student=spec.student.name, reason=reason, **figures))
    name = INT8_FILE if "int8" in wanted.formats else FORMATS["onnx"].name
    return Screening(file=name, hardware=hardware(threads), dropped=dropped), footprints


def _far_too_large(network: Network, wanted: Export, budget: Budget) -> str | None:
    """Spares an export, which takes ten seconds for a small model and gigabytes for a large one."""
    if budget.max_megabytes is None:
        return None
    weights = sum(parameter.numel() for parameter in (fold(network) or network).parameters())
    megabytes = weights * (1 if "int8" in wanted.formats else 4) / 1e6
    if megabytes <= SURELY_OVER * budget.max_megabytes:
        return None
    return f"Its weights take {megabytes:.4g} MB, and max_megabytes is {budget.max_megabytes:g}."


def _smallest_file(
    student: Built, preprocess: Preprocess, wanted: Export, cache: Path, folder: Path
) -> Path:
    """The export also serves as the trial that each job would make before it trains."""
    pixels = torch.randint(256, (2, *preprocess.image_size, 3), dtype=torch.uint8)
    images = to_input(pixels, "cpu").contiguous()
    file, _ = try_format(student, preprocess, "onnx", wanted.opset, images, cache, folder)
    if "int8" not in wanted.formats:
        return file
    with refusing("int8", student.network.name):
        write_all_int8(file, pixels, folder / INT8_FILE)
    return folder / INT8_FILE


@torch.no_grad()
def count_gmacs(network: Network) -> float:
    """Of its convolutions and matrix products, for one image."""
    fuse_attention(network, False)  # the counter does not know a CPU's fused kernel
    with FlopCounterMode(display=False) as counter:
        network(network.example(1))
    return float(counter.get_total_flops()) / 2e9


def _stand_in(
    spec: JobSpec, classes: list[str], weights: Mapping[str, Path]
) -> tuple[Built, Preprocess]:
    """With no published weights, so that nothing is downloaded for a student that is dropped."""
    training, name = spec.training, spec.student.name
    assert training.image_size and training.fit, "the spec is resolved"
    size = height_width(training.image_size)
    torch.manual_seed(0)
    student = build_student(weights.get(name, name), classes, size, pretrained=False)
    # New layers start alike, many as zeros. The exporter would keep one of each, or none.
    for parameter in student.network.parameters():
        parameter.data += NOISE * torch.randn_like(parameter)
    return student, Preprocess.of(classes, size, training.fit)

"""Measures a sweep's students before any is trained: none of the figures depends on training."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.utils.flop_counter import FlopCounterMode

from hkd.errors import InvalidInput
from hkd.latency import hardware, onnx_latency_ms
from hkd.preprocess import Preprocess
from hkd.spec import Format, JobSpec, height_width
from hkd.sweeps import Budget, Dropped, Footprint, Screening
from hkd_core.device import fuse_attention
from hkd_core.export.formats import FORMATS
from hkd_core.export.verified import export
from hkd_core.models.network import Network
from hkd_core.models.sources import Built, build_student

# A budget turns on this latency, so it is timed for longer than a job's files are.
SECONDS = 0.5
NOISE = 0.02


def screen(
    specs: Sequence[JobSpec],
    classes: list[str],
    weights: Mapping[str, Path],
    budget: Budget,
    scratch: Path,
) -> tuple[Screening, list[Footprint | None]]:
    """For the student of each resolved spec, its footprint, or None if it is dropped."""
    format: Format = "onnx"
    threads, dropped = torch.get_num_threads(), []
    footprints: list[Footprint | None] = []
    for spec in specs:
        figures: dict[str, float] = {}
        try:
            student, preprocess = _stand_in(spec, classes, weights)
            figures["gmacs"] = count_gmacs(student.network)
            if not budget.excess(**figures):
                with TemporaryDirectory(dir=scratch) as folder:
                    images = student.network.example(2).contiguous()
                    file = export(student, preprocess, [format], images, Path(folder))[format].file
                    figures["megabytes"] = file.stat().st_size / 1e6
                    figures["latency_ms"] = onnx_latency_ms(file, threads, SECONDS)
            reason = budget.excess(**figures)
        except InvalidInput as error:
            reason = error.message
        footprints.append(None if reason else Footprint(**figures))
        if reason:
            dropped.append(Dropped(student=spec.student.name, reason=reason, **figures))
    screening = Screening(file=FORMATS[format].name, hardware=hardware(threads), dropped=dropped)
    return screening, footprints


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

"""What a result and a report say of the student's files, and the papers that go with them."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from hkd.latency import hardware
from hkd.preprocess import Preprocess
from hkd.resources import Result, Score, ShippedFile, SplitName
from hkd.spec import Format
from hkd.wording import METRIC_NAMES
from hkd_core.export.card import model_card
from hkd_core.export.example import example
from hkd_core.export.formats import FORMATS, INT8_FILE
from hkd_core.export.report import FileFacts, Report
from hkd_core.export.verified import Exported
from hkd_core.models.sources import Built

# A point, and what rounding adds to the difference of two scores.
MOST_LOSS = 0.01 + 1e-9


def this_hardware() -> str:
    return hardware(torch.get_num_threads())


def enter_files(
    report: Report,
    files: Mapping[Format, Exported],
    score: Callable[[Exported, SplitName], Score],
    image: Tensor,
) -> None:
    """Adds `files` to the report and its result, in place of any of the same name.

    `score` is called for the quantised one alone.
    """
    result = report.result
    entries = {entry.name: entry for entry in result.files}
    for exported in files.values():
        name = exported.file.name
        entries[name] = entry = ShippedFile(
            name=name,
            bytes=exported.file.stat().st_size,
            latency_ms=exported.latency_ms(image),
            top1=result.student.top1 if name == report.scored_file else None,
            hardware=None if this_hardware() == result.hardware else this_hardware(),
        )
        report.files[name] = FileFacts(
            bytes=entry.bytes,
            cpu_latency_ms=entry.latency_ms,
            largest_logit_difference={f"batch_{n}": d for n, d in exported.differences.items()},
            folded=exported.folded,
            opset=exported.opset,
            quantisation=exported.quantisation,
        )
    if int8 := files.get("int8"):
        scores = {split: score(int8, split) for split in dict.fromkeys((result.split, "val"))}
        entry, warning = entries[INT8_FILE], _loss_warning(result, scores[result.split])
        entry.top1, entry.degraded = scores[result.split].top1, bool(warning)
        entry.validation = getattr(scores["val"], result.metric)
        others = [it for it in result.warnings if not it.startswith(INT8_FILE)]
        result.warnings = [*others, warning] if warning else others
    result.files = list(entries.values())


def _loss_warning(result: Result, int8: Score) -> str | None:
    for metric in (result.metric, "top1"):
        exact, quantised = getattr(result.student, metric), getattr(int8, metric)
        if exact - quantised > MOST_LOSS:
            return (
                f"{INT8_FILE} loses {100 * (exact - quantised):.1f} points: its "
                f"{METRIC_NAMES[metric]} is {quantised:.1%} against {exact:.1%} in float. "
                f"Ship {FORMATS['onnx'].name} unless size matters more."
            )
    return None


def write_papers(report: Report, student: Built, preprocess: Preprocess, out: Path) -> None:
    report.write(out / "report.json")
    first = next(it.name for it in FORMATS.values() if it.name in report.files)
    card = model_card(report, student.network.name, preprocess, example(first, student, preprocess))
    (out / "MODEL_CARD.md").write_text(card, "utf-8")

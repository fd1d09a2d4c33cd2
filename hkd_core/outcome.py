"""The end of a job: its files, the exported student's score, and its report."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from hkd.resources import Result, Score
from hkd_core.cast import Cast
from hkd_core.data.batches import to_input
from hkd_core.export.report import write_report
from hkd_core.export.verified import Exported, export
from hkd_core.findings import findings


def publish(cast: Cast, scores: dict[str, Score], out: Path) -> Result:
    out.mkdir(parents=True, exist_ok=True)
    samples = cast.samples()
    files = export(cast.student, cast.preprocess, cast.spec.export.formats, samples, out)
    shipped = next(iter(files.values()))
    student = cast.task.score_with(
        lambda images: shipped.predict(to_input(images, "cpu").contiguous()),
        cast.scored,
        cast.device,
        cast.student.network.count_parameters(),
    )
    result = Result(
        split=cast.split,
        metric=cast.task.metric,
        majority_top1=np.mean(cast.scored.labels == np.argmax(cast.summary.class_counts)),
        teacher=scores.get("teacher"),
        student=student,
        baseline=scores.get("baseline"),
    )
    made = cast.split in cast.summary.made_splits
    seen = cast.users_models if made else []
    result.warnings = findings(result, cast.task, cast.scored.labels, seen)
    (out / "preprocess.json").write_text(cast.preprocess.model_dump_json(indent=2), "utf-8")
    # These names let a user check a score on a split that only hkd knows.
    held_out = {"held_out": cast.feed.dataset.names(cast.split) if made else None}
    write_report(
        out / "report.json",
        {
            "result": result.model_dump(mode="json"),
            "scored_file": shipped.file.name,
            "files": {e.file.name: _describe(e, samples[:1]) for e in files.values()},
            "teacher": cast.teacher.describe() if cast.teacher else None,
            "dataset": cast.summary.model_dump(include={"digest", "splits"}) | held_out,
            "spec": cast.spec.model_dump(mode="json"),
            "device": {"name": cast.device.name, "bf16": cast.device.bf16},
        },
    )
    return result


def _describe(exported: Exported, image: Tensor) -> dict[str, Any]:
    return {
        "bytes": exported.file.stat().st_size,
        "cpu_latency_ms": exported.latency_ms(image),
        "largest_logit_difference": {f"batch_{n}": d for n, d in exported.differences.items()},
    }

"""The end of a job: its files, the exported student's score, its report and its model card."""

from pathlib import Path

import numpy as np
from torch import Tensor

from hkd.resources import Result
from hkd_core.cast import Cast
from hkd_core.classification import Scored
from hkd_core.data.batches import to_input
from hkd_core.evaluation.details import details
from hkd_core.evaluation.gain import paired_gain
from hkd_core.export.card import model_card
from hkd_core.export.example import example
from hkd_core.export.origins import Origin, origin
from hkd_core.export.report import DatasetFacts, FileFacts, Report
from hkd_core.export.verified import WORK, Exported, export
from hkd_core.findings import findings
from hkd_core.protocol import protocol
from hkd_core.training.loop import Finish


def publish(
    cast: Cast, teacher: Scored | None, baseline: Scored | None, finish: Finish, out: Path
) -> Result:
    out.mkdir(parents=True, exist_ok=True)
    labels, network = cast.scored.labels, cast.student.network
    with cast.samples() as samples:
        files = export(cast.student, cast.preprocess, cast.spec.export.formats, samples, out)
    shipped = next(iter(files.values()))
    answers = cast.task.answers_of(
        lambda images: shipped.predict(to_input(images, "cpu").contiguous()),
        cast.scored,
        cast.device,
        WORK,
    )
    student = cast.task.scored(answers.predictions, labels, network)
    made = cast.split in cast.summary.made_splits
    result = _result(cast, student, teacher, baseline)
    result.warnings = findings(result, cast.task, labels, cast.users_models if made else [])
    if cast.spec.training.recipe == "paper":
        result.paper = protocol(cast, cast.task.headline(student.score), finish)
    elif cast.split == "val":
        result.validation = cast.task.headline(student.score)
    else:
        result.validation = finish.kept_score
    taught = teacher.predictions if teacher else None
    report = Report(
        result=result,
        scored_file=shipped.file.name,
        files={e.file.name: _describe(e, samples[:1]) for e in files.values()},
        teacher=cast.teacher.describe() if cast.teacher else None,
        starting_weights=_origins(cast),
        student=details(answers, taught, labels, cast.task.classes),
        dataset=DatasetFacts(
            digest=cast.summary.digest,
            splits=cast.summary.splits,
            held_out=cast.feed.dataset.names(cast.split) if made else None,
        ),
        spec=cast.spec,
        device={"name": cast.device.name, "bf16": cast.device.bf16, "count": cast.device.count},
    )
    report.write(out / "report.json")
    (out / "preprocess.json").write_text(cast.preprocess.model_dump_json(indent=2), "utf-8")
    script = example(report.scored_file, cast.student, cast.preprocess)
    card = model_card(report, network.name, cast.preprocess, script)
    (out / "MODEL_CARD.md").write_text(card, "utf-8")
    return result


def _result(cast: Cast, student: Scored, teacher: Scored | None, baseline: Scored | None) -> Result:
    task, labels, gain = cast.task, cast.scored.labels, None
    if baseline:
        pair = student.predictions, baseline.predictions
        gain = paired_gain(*pair, labels, len(task.classes), task.metric)
    return Result(
        split=cast.split,
        metric=task.metric,
        majority_top1=np.mean(labels == np.argmax(cast.summary.class_counts)),
        teacher=teacher.score if teacher else None,
        student=student.score,
        baseline=baseline.score if baseline else None,
        gain=gain,
    )


def _origins(cast: Cast) -> dict[str, Origin]:
    starts = {"student": (cast.spec.student.name, bool(cast.spec.student.pretrained))}
    if cast.teacher:
        starts["teacher"] = cast.teacher.spec.name, True
    return {
        role: origin(name, users=role in cast.users_models, pretrained=pretrained)
        for role, (name, pretrained) in starts.items()
    }


def _describe(exported: Exported, image: Tensor) -> FileFacts:
    return FileFacts(
        bytes=exported.file.stat().st_size,
        cpu_latency_ms=exported.latency_ms(image),
        largest_logit_difference={f"batch_{n}": d for n, d in exported.differences.items()},
    )

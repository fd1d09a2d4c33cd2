"""The end of a job: its files, the exported student's score, its report and its model card."""

from functools import partial
from pathlib import Path

import numpy as np

from hkd.resources import Result, Score, SplitName
from hkd_core.cast import Cast
from hkd_core.classification import Scored
from hkd_core.device import fuse_attention
from hkd_core.evaluation.details import details
from hkd_core.evaluation.gain import paired_gain
from hkd_core.export.origins import Origin, origin
from hkd_core.export.report import DatasetFacts, Report
from hkd_core.export.shipping import enter_files, this_hardware, write_papers
from hkd_core.export.verified import WORK, Exported, export, latency_ms, quantise
from hkd_core.findings import findings
from hkd_core.models.network import Network
from hkd_core.protocol import protocol
from hkd_core.training.loop import Finish


def publish(
    cast: Cast, teacher: Scored | None, baseline: Scored | None, finish: Finish, out: Path
) -> Result:
    out.mkdir(parents=True, exist_ok=True)
    labels, network = cast.scored.labels, cast.student.network
    wanted = cast.spec.export
    with cast.samples() as samples:
        files = export(cast.student, cast.preprocess, wanted.formats, samples, out, wanted.opset)
    shipped = next(iter(files.values()))
    answers = cast.task.answers_of(shipped.of_pixels, cast.scored, cast.device, WORK)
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
        files={},
        teacher=cast.teacher.describe() if cast.teacher else None,
        starting_weights=_origins(cast),
        student=details(answers, taught, labels, cast.task.classes),
        attention=finish.attention,
        dataset=DatasetFacts(
            digest=cast.summary.digest,
            splits=cast.summary.splits,
            held_out=cast.feed.dataset.names(cast.split) if made else None,
        ),
        spec=cast.spec,
        device={"name": cast.device.name, "bf16": cast.device.bf16, "count": cast.device.count},
    )
    if "int8" in wanted.formats:
        with cast.samples() as samples:
            files["int8"] = quantise(files["onnx"], network.name, cast.feed, samples)
    enter_files(report, files, partial(_score_int8, cast), samples[:1])
    write_papers(report, cast.student, cast.preprocess, out)
    (out / "preprocess.json").write_text(cast.preprocess.model_dump_json(indent=2), "utf-8")
    return report.result


def _score_int8(cast: Cast, file: Exported, split: SplitName) -> Score:
    assert cast.task.scorer
    batches = cast.feed.scoring(split, cast.preprocess.image_size)
    with cast.task.scorer.of(f"quantised student on {split}"):
        answers = cast.task.answers_of(file.of_pixels, batches, cast.device, WORK)
    return cast.task.scored(answers.predictions, batches.labels, cast.student.network).score


def _teacher_latency_ms(teacher: Network) -> float | None:
    """In float32 on the CPU. The job is done with the teacher, so it is moved and not copied."""
    try:
        fuse_attention(teacher.cpu().float().eval(), True)
        return latency_ms(teacher, teacher.example(1))
    except RuntimeError:  # it runs on GPUs alone, or does not fit: no reason to lose the student
        return None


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
        hardware=this_hardware(),
        teacher_latency_ms=_teacher_latency_ms(cast.teacher.network) if cast.teacher else None,
    )


def _origins(cast: Cast) -> dict[str, Origin]:
    starts = {"student": (cast.spec.student.name, bool(cast.spec.student.pretrained))}
    if cast.teacher:
        starts["teacher"] = cast.teacher.spec.name, True
    return {
        role: origin(name, users=role in cast.users_models, pretrained=pretrained)
        for role, (name, pretrained) in starts.items()
    }

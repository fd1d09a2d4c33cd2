"""More files for a finished job, from its weights."""

from functools import partial
from pathlib import Path

from pydantic import ValidationError

from hkd.errors import Conflict
from hkd.preprocess import Preprocess
from hkd.resources import Result, Score, ShippedFile, SplitName
from hkd.spec import MoreFormats
from hkd_core.classification import Classification
from hkd_core.data.dataset import Dataset
from hkd_core.data.feed import Feed
from hkd_core.evaluation.answers import collect
from hkd_core.export.formats import FORMATS
from hkd_core.export.report import Report
from hkd_core.export.shipping import enter_files, write_papers
from hkd_core.export.verified import CHECKED_IMAGES, Exported, export, quantise, samples
from hkd_core.models.create import restore
from hkd_core.models.network import Network
from hkd_core.models.sources import Built


def add_formats(
    wanted: MoreFormats,
    artifacts: Path,
    latest_report: Path,
    dataset: Path | None,
    out: Path,
    scratch: Path,
) -> Result:
    """Writes the new files to `out`, with a report and a card that cover the old ones too.

    Only `int8` needs the `dataset`. Without it, files are checked on noise.
    """
    report = _read_report(latest_report)
    preprocess = Preprocess.model_validate_json((artifacts / "preprocess.json").read_bytes())
    (model, info), size = restore(artifacts / FORMATS["safetensors"].name), preprocess.image_size
    student = Built(Network(model, size).eval(), info, is_timm=True)
    feed = Feed(Dataset(dataset), preprocess, report.spec.training, scratch) if dataset else None
    images = samples(feed) if feed else student.network.example(CHECKED_IMAGES).contiguous()
    earlier = report.files.get(FORMATS["onnx"].name)
    opset = wanted.opset or (earlier and earlier.opset) or report.spec.export.opset
    files = export(student, preprocess, wanted.formats, images, out, opset)
    result = report.result
    if "int8" in wanted.formats:
        assert feed
        files["int8"] = quantise(files["onnx"], student.network.name, feed, images)
    # A job from before results listed their files.
    result.files = result.files or [
        ShippedFile(
            name=name,
            bytes=facts.bytes,
            latency_ms=facts.cpu_latency_ms,
            top1=result.student.top1 if name == report.scored_file else None,
        )
        for name, facts in report.files.items()
    ]
    enter_files(report, files, partial(_score, feed, result), images[:1])
    write_papers(report, student, preprocess, out)
    return result


def _read_report(file: Path) -> Report:
    try:
        return Report.model_validate_json(file.read_bytes())
    except ValidationError as error:
        raise Conflict(
            "report_unreadable",
            "id: another version of hkd wrote this job's report.json, and this one cannot add to "
            "it. Submit a job with this one as its student, and the formats that you need.",
        ) from error


def _score(feed: Feed | None, result: Result, file: Exported, name: SplitName) -> Score:
    assert feed
    split = feed.scoring(name, feed.preprocess.image_size)
    logits = (file.of_pixels(split[number]) for number in range(len(split)))
    predictions = collect(logits, split.labels, "cpu").predictions
    task = Classification(feed.preprocess.classes, result.metric, label_smoothing=0)
    return task.measure(predictions, split.labels, result.student.parameters)

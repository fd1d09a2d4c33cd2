"""`MODEL_CARD.md`: the report, for a reader."""

from collections.abc import Iterator

from hkd.errors import listing
from hkd.preprocess import Preprocess
from hkd.wording import describe_epochs, describe_gain, describe_splits
from hkd_core.export.markdown import table, text
from hkd_core.export.report import Report

# The report has the rest.
MOST_ROWS = 5
MOST_CLASS_NAMES = 20
_WITHOUT_LICENCE = {
    "timm": "timm gives none: ask the weights' publisher",
    "user": "your own weights: their licence, and that of any weights they came from",
    "random": "none: it started from random weights",
}


def model_card(report: Report, architecture: str, preprocess: Preprocess, example: str) -> str:
    """`example` is Python that runs one of the files."""
    blocks = [
        f"# Model card: {text(architecture)}",
        *_summary(report, preprocess),
        *_scores(report),
        *_protocol(report),
        *_mistakes(report),
        *_data(report, preprocess),
        *_files(report),
        *_running(preprocess, example),
        *_licences(report),
    ]
    return "\n\n".join(blocks) + "\n"


def _summary(report: Report, preprocess: Preprocess) -> Iterator[str]:
    result, teacher = report.result, report.starting_weights.get("teacher")
    trained = "trained on the labels alone"
    if teacher:
        trained = f"distilled from {text(teacher.name)} by {report.spec.method.name}"
    yield f"A classifier of images into {len(preprocess.classes):,} classes, {trained}."
    if gain := describe_gain(result):
        yield f"**{text(gain)}**"
        yield "The interval allows for the choice of scored images, not for another training seed."
    elif teacher:
        yield "Whether distillation helped was not measured: `baseline: true` measures it."
    if warnings := [warning for warning in result.warnings if warning != gain]:
        yield "## Warnings"
        yield "\n".join(f"- {text(warning)}" for warning in warnings)


def _scores(report: Report) -> Iterator[str]:
    result, student = report.result, report.student
    yield "## Scores"
    chose = " They also chose the checkpoint, so the scores may be a little high."
    yield (
        f"On the {report.dataset.splits[result.split]:,} images of the {result.split} split."
        f"{chose if result.split == 'val' and not result.paper else ''} "
        f"The student's scores come from running `{report.scored_file}`."
    )
    scores = {
        "Teacher": result.teacher,
        "Student": result.student,
        "Student alone": result.baseline,
    }
    yield table(
        ["Model", "Top-1", "Balanced accuracy", "Macro F1", "Parameters"],
        (
            [role, *map(_share, (it.top1, it.balanced_accuracy, it.macro_f1)), f"{it.parameters:,}"]
            for role, it in scores.items()
            if it
        ),
    )
    facts = [f"Always answering with the commonest class scores {result.majority_top1:.1%}."]
    if len(student.per_class) > 5:
        facts.append(f"The student's top-5 is {student.top5:.1%}.")
    if student.teacher_agreement is not None:
        facts.append(f"Student and teacher agree on {student.teacher_agreement:.1%} of the images.")
    facts.append(
        f"The student's mean confidence is {student.calibration.confidence:.1%}, and its expected "
        f"calibration error {student.calibration.expected_error:.1%}."
    )
    yield "\n".join(f"- {fact}" for fact in facts)


def _protocol(report: Report) -> Iterator[str]:
    if paper := report.result.paper:
        yield "## The published protocol"
        yield f"{describe_epochs(report.result)} This job differs from the papers' as follows."
        yield "\n".join(f"- {text(difference)}" for difference in paper.differences)


def _mistakes(report: Report) -> Iterator[str]:
    if not (confusions := report.student.confusions[:MOST_ROWS]):
        return
    missed = [it for it in report.student.per_class if it.images and it.recall != 1]
    weakest = sorted(missed, key=lambda it: (it.recall, -it.images))[:MOST_ROWS]
    yield "## Mistakes"
    yield "The weakest classes and the commonest confusions. `report.json` has every class."
    yield table(
        ["Class", "Images", "Recall", "Precision"],
        ([it.name, f"{it.images:,}", _share(it.recall), _share(it.precision)] for it in weakest),
    )
    yield table(
        ["Class", "Taken for", "Images"],
        ([it.actual, it.predicted, f"{it.images:,}"] for it in confusions),
    )


def _data(report: Report, preprocess: Preprocess) -> Iterator[str]:
    dataset = report.dataset
    yield "## Data"
    yield (
        f"- Dataset: {text(report.spec.dataset)}, with digest `{dataset.digest}`\n"
        f"- Images: {describe_splits(dataset.splits)}\n"
        f"- Classes: {text(listing(preprocess.classes, MOST_CLASS_NAMES))}"
    )
    if dataset.held_out:
        yield (
            f"hkd took the {report.result.split} split from the training images. "
            "`report.json` names them."
        )


def _files(report: Report) -> Iterator[str]:
    result = report.result
    yield "## Files"
    yield table(
        ["File", "Megabytes", "Top-1", "Milliseconds", "Timed on"],
        (
            [
                it.name,
                f"{it.bytes / 1e6:.2f}",
                _share(it.top1),
                f"{it.latency_ms:.2f}",
                it.hardware or result.hardware or "the CPU that exported it",
            ]
            for it in result.files
        ),
    )
    facts = ["Times are medians for one image, without decoding or resizing."]
    if result.teacher_latency_ms is not None:
        facts.append(
            f"The teacher takes {result.teacher_latency_ms:.2f} ms in PyTorch, on "
            f"{text(result.hardware)}."
        )
    if any(it.folded for it in report.files.values()):
        facts.append("The branches used in training are folded, in all files but the safetensors.")
    for name, it in report.files.items():
        if it.opset:
            facts.append(f"`{name}` has opset {it.opset}.")
        if how := it.quantisation:
            facts[-1] += (
                f" It was calibrated on {how.calibration_images} training images, and "
                f"{how.integer_layers} of its {how.layers} layers compute on integers. "
                "The example runs it too, given its name."
            )
    yield "\n".join(f"- {fact}" for fact in facts)


def _running(preprocess: Preprocess, example: str) -> Iterator[str]:
    height, width = preprocess.image_size
    yield "## Running it"
    yield (
        f"The student sees RGB images {height} pixels high and {width} wide, and gives a logit for "
        "each of the `classes` in `preprocess.json`. In the folder with its files:"
    )
    yield f"```python\n{example}\n```"


def _licences(report: Report) -> Iterator[str]:
    yield "## Licences"
    yield table(
        ["Model", "Starting weights", "Licence"],
        (
            [role.capitalize(), it.name, it.license or _WITHOUT_LICENCE[it.source]]
            for role, it in report.starting_weights.items()
        ),
    )
    yield (
        "Licences of published weights are as timm gives them. The teacher's licence, and the "
        "terms of the data that any of these weights learnt from, may also bind the student."
    )


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"

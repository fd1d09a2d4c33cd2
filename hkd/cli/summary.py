"""Plans and results in words."""

from pathlib import Path

from rich.filesize import decimal

from hkd.cli.terminal import note, out, plain, print_json, print_table, warn
from hkd.resources import Job, Result
from hkd.spec import JobSpec, height_width
from hkd.wording import describe_epochs, describe_gain


def pair(spec: JobSpec) -> str:
    if spec.teacher is None or spec.method.name == "none":
        return f"{spec.student.name} alone"
    return f"{spec.teacher.name} -> {spec.student.name} by {spec.method.name}"


def schedule(spec: JobSpec) -> str | None:
    """None until the service has filled in the defaults that depend on the data."""
    training = spec.training
    if None in (training.epochs, training.batch_size, training.fit) or not training.image_size:
        return None
    height, width = height_width(training.image_size)
    kept = "last epoch kept" if training.recipe == "paper" else f"epoch chosen by {training.metric}"
    return (
        f"{training.epochs} epoch{'' if training.epochs == 1 else 's'}, "
        f"batches of {training.batch_size}, "
        f"{height}x{width} px ({training.fit}), {kept}"
    )


def augmentation(spec: JobSpec) -> str:
    """As the `training.augment` fields that change it."""
    fields = spec.training.augment.model_dump(mode="json", exclude_none=True)
    return ", ".join(f"{name}={str(value).lower()}" for name, value in fields.items())


def note_augmentation(spec: JobSpec) -> None:
    note(f"Augmentation: {augmentation(spec)}")
    if spec.training.augment.flip:
        note("If a mirror image can have another label, use --set training.augment.flip=false")


def stage(job: Job) -> str:
    epoch = f" {job.progress.epoch}/{job.progress.epochs}" if job.progress.epochs else ""
    return f"{job.phase}{epoch}"


def print_outcome(job: Job, files: list[Path], as_json: bool) -> None:
    if as_json:
        print_json(job)
    else:
        print_result(job)
    if files:
        if not as_json:
            print_files(files)
        warn_of_leftovers(files)


def print_result(job: Job) -> None:
    result = job.result
    if result is None:
        return
    scores = {"teacher": result.teacher, "student": result.student, "baseline": result.baseline}
    metrics = list(dict.fromkeys(["top1", result.metric]))
    rows: list[list[object]] = [
        [
            role,
            *(f"{getattr(score, metric):.3f}" for metric in metrics),
            f"{score.parameters:,}",
            f"{score.worst_class_recall:.3f} ({score.worst_class})",
        ]
        for role, score in scores.items()
        if score
    ]
    rows.append(["majority class", f"{result.majority_top1:.3f}"])
    out.print()
    print_table([f"On {result.split}", *metrics, "parameters", "worst class's recall"], rows)
    if (gain := describe_gain(result)) and gain not in result.warnings:
        out.print(plain(gain))
    if result.paper:
        out.print(plain(f"{describe_epochs(result)} Differences from the published protocol:"))
        for difference in result.paper.differences:
            out.print(plain(f"  {difference}"))
    if result.files:
        _print_shipped(result)
    for warning in result.warnings:
        warn(warning, out)


def _print_shipped(result: Result) -> None:
    rows: list[list[object]] = [
        [it.name, decimal(it.bytes), f"{it.latency_ms:.2f}", _share(it.top1)] for it in result.files
    ]
    if result.teacher_latency_ms is not None:
        rows.append(["the teacher, in PyTorch", None, f"{result.teacher_latency_ms:.2f}"])
    out.print()
    print_table(["File", "size", "ms an image", "top1"], rows)
    if result.hardware:
        out.print(plain(f"Timed on {result.hardware}."))
    for file in (it for it in result.files if it.hardware):
        out.print(plain(f"{file.name} was timed on {file.hardware}."))


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"


def print_files(files: list[Path]) -> None:
    folder = files[0].parent
    out.print()
    out.print(plain(f"Saved in {folder.absolute()}", "bold"))
    for file in files:
        out.print(plain(f"  {file.name} ({decimal(file.stat().st_size)})"))


def warn_of_leftovers(files: list[Path]) -> None:
    for file in sorted(set(files[0].parent.glob("student.*")) - set(files)):
        warn(f"{file} was there before, and is not this job's student.")


def print_deleted(deleted_id: str, as_json: bool) -> None:
    if as_json:
        print_json({"deleted": deleted_id})
    else:
        note(f"Deleted {deleted_id}.")

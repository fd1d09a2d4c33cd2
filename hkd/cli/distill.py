"""`hkd distill`: from a folder of images to a downloaded student."""

from pathlib import Path
from typing import Annotated

import typer

from hkd.cli import summary
from hkd.cli.connect import connect, is_embedded
from hkd.cli.data import DataArgument, locate, prepare
from hkd.cli.destinations import check_folder
from hkd.cli.fate import follow, if_interrupted
from hkd.cli.options import JsonOption
from hkd.cli.spec_file import gather
from hkd.cli.terminal import note, warn
from hkd.cli.watch import watch
from hkd.client import Client
from hkd.defaults import resolve
from hkd.errors import no_student
from hkd.method_specs import METHODS
from hkd.resources import Dataset, Job, WeightsInfo
from hkd.spec import JobSpec, parse_spec
from hkd.wording import describe_splits

IDS = ("mdl_", "job_")
NAME = "A timm name, or the id of an uploaded model or of a finished job."
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="A.B=V", help="Any field of the spec: training.epochs=20."),
]
SpecFile = Annotated[
    Path | None,
    typer.Option("--spec", metavar="FILE", help="A spec in JSON or YAML. Options override it."),
]


def distill(
    data: DataArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the student's files.")],
    teacher: Annotated[str | None, typer.Option(metavar="NAME", help=NAME)] = None,
    student: Annotated[str | None, typer.Option(metavar="NAME", help=NAME)] = None,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"One of {', '.join(METHODS)}.")
    ] = None,
    sets: Sets = None,
    spec_file: SpecFile = None,
    as_json: JsonOption = False,
) -> None:
    """Train a student on DATA, show its progress and download it.

    Uses the service at HKD_URL, or else runs one for the duration.
    """
    names = {"teacher": teacher, "student": student, "method": method}
    spec = parse_spec({**gather(spec_file, names, sets or []), "dataset": "DATA"})
    ids = [m.name for m in (spec.teacher, spec.student) if m and m.name.startswith(IDS)]
    if not ids:
        resolve(spec, None, {})
    located = locate(data)
    check_folder(out)
    with connect(trains=True) as client:
        if ids:
            _check_with_weights(client, spec, ids)
        with if_interrupted("No job was submitted."):
            dataset = prepare(client, located)
            print_dataset(dataset)
        with if_interrupted("The job may have been submitted. To find out: hkd jobs"):
            job = client.submit(spec, dataset=dataset.id)
        job, files = follow(client, job, _introduce_and_watch, out, ours=is_embedded())
    summary.print_outcome(job, files, as_json)


def _check_with_weights(client: Client, spec: JobSpec, ids: list[str]) -> None:
    weights = {}
    for name in ids:
        if name.startswith("mdl_"):
            model = client.wait(client.model(name))
            architecture, size = model.architecture, model.image_size
        else:
            earlier = client.job(name)
            if earlier.status != "succeeded":
                field = "student" if name == spec.student.name else "teacher"
                raise no_student(field, name, earlier.status)
            architecture, size = earlier.spec.student.name, earlier.spec.training.image_size
        # Classes only matter against a dataset, which is the service's check.
        weights[name] = WeightsInfo(architecture=architecture, classes=[], image_size=size)
    # Only the service knows the architecture of a student that itself began from an id.
    if not any(info.architecture.startswith(IDS) for info in weights.values()):
        resolve(spec, None, weights)


def print_dataset(dataset: Dataset) -> None:
    splits = describe_splits(dataset.splits)
    note(f"Dataset {dataset.id}: {len(dataset.classes)} classes; {splits}")
    for warning in dataset.warnings:
        warn(warning)


def _introduce_and_watch(client: Client, job: Job) -> Job:
    note(f"Job {job.id}: {summary.pair(job.spec)}")
    if schedule := summary.schedule(job.spec):
        note(f"Training: {schedule}")
    summary.note_augmentation(job.spec)
    return watch(client, job)

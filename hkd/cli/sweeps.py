"""`hkd sweep` finds the best student within a budget, and `hkd sweeps` has the rest."""

from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from hkd.cli import leaderboard, summary
from hkd.cli.connect import connect, is_embedded, is_ours
from hkd.cli.data import DataArgument, locate, prepare
from hkd.cli.destinations import check_folder
from hkd.cli.distill import IDS, NAME, Sets, SpecFile, print_dataset
from hkd.cli.fate import follow, if_interrupted
from hkd.cli.jobs import Limit
from hkd.cli.options import JsonOption, passed_on
from hkd.cli.spec_file import gather
from hkd.cli.terminal import moment, note, print_json, print_table
from hkd.client import Client
from hkd.defaults import resolve
from hkd.spec import JobSpec
from hkd.sweeps import AUTO, Sweep, parse_sweep

app = typer.Typer(help="List, follow, cancel, resume and delete sweeps.")

SweepId = Annotated[str, typer.Argument(metavar="SWEEP", help="A sweep's id.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Download the best student here.")]


def _names(text: str) -> Any:
    return typer.Option(metavar="NAMES", help=f"{text} Repeat it, or put commas between them.")


def _most(text: str) -> Any:
    return typer.Option(metavar="N", help=text)


def sweep(
    data: DataArgument,
    teacher: Annotated[str | None, typer.Option(metavar="NAME", help=NAME)] = None,
    student: Annotated[list[str] | None, _names("Students to try; auto if left out.")] = None,
    method: Annotated[list[str] | None, _names("Methods to try on each.")] = None,
    max_megabytes: Annotated[float | None, _most("Of the smallest ONNX file.")] = None,
    max_gmacs: Annotated[float | None, _most("For one image.")] = None,
    max_latency_ms: Annotated[float | None, _most("For one image, on the worker's CPU.")] = None,
    sets: Sets = None,
    spec_file: SpecFile = None,
    out: Out = None,
    as_json: JsonOption = False,
) -> None:
    """Train several students on DATA, and find the most accurate within a budget.

    Uses the service at HKD_URL, or else runs one for the duration.
    """
    limits = {
        "max_megabytes": max_megabytes,
        "max_gmacs": max_gmacs,
        "max_latency_ms": max_latency_ms,
    }
    budget = [f"budget.{name}={most}" for name, most in limits.items() if most is not None]
    fields = gather(spec_file, {"teacher": teacher}, [*budget, *(sets or [])])
    _put_each(fields, "student", student, AUTO)
    _put_each(fields, "method", method)
    spec = parse_sweep(fields | {"dataset": "DATA"})
    spec.sift(_check)
    located = locate(data)
    check_folder(out)
    with connect(trains=True) as client:
        with if_interrupted("No sweep was submitted."):
            dataset = prepare(client, located)
            print_dataset(dataset)
        with if_interrupted("The sweep may have been submitted. To find out: hkd sweeps"):
            submitted = client.submit_sweep(spec, dataset=dataset.id)
        note(f"Sweep {submitted.id}")
        _follow(client, submitted, out, as_json, ours=is_embedded())


@app.callback(invoke_without_command=True)
@app.command("list")
def list_sweeps(context: typer.Context, limit: Limit = None, as_json: JsonOption = False) -> None:
    """List the sweeps."""
    if passed_on(context):
        return
    with connect() as client:
        sweeps = list(islice(client.sweeps(), limit))
    if as_json:
        print_json(sweeps)
    else:
        rows = ([it.id, it.status, len(it.jobs), it.best, moment(it.created_at)] for it in sweeps)
        print_table(["id", "status", "jobs", "best", "created"], rows)


@app.command()
def show(sweep_id: SweepId, as_json: JsonOption = False) -> None:
    """Show a sweep's state and its leaderboard."""
    with connect() as client:
        leaderboard.print_sweep(client, client.sweep(sweep_id), as_json)


@app.command()
def watch(sweep_id: SweepId, out: Out = None, as_json: JsonOption = False) -> None:
    """Follow a sweep until it ends. Ctrl-C leaves it running."""
    check_folder(out)
    with connect() as client:
        _follow(client, client.sweep(sweep_id), out, as_json)


@app.command()
def cancel(sweep_id: SweepId, as_json: JsonOption = False) -> None:
    """Stop a sweep at once. Its jobs that have succeeded stay."""
    with connect() as client:
        leaderboard.print_sweep(client, client.cancel_sweep(sweep_id), as_json)


@app.command()
def resume(sweep_id: SweepId, out: Out = None, as_json: JsonOption = False) -> None:
    """Continue a sweep's paused, failed and cancelled jobs from their last checkpoints.

    With --out, or with no HKD_URL, this follows the sweep to its end.
    """
    check_folder(out)
    with connect(trains=True) as client:
        ours = is_ours(client.sweep(sweep_id).status)
        sweep = client.resume_sweep(sweep_id)
        if out or is_embedded():
            _follow(client, sweep, out, as_json, ours)
        else:
            leaderboard.print_sweep(client, sweep, as_json)


@app.command()
def delete(sweep_id: SweepId, as_json: JsonOption = False) -> None:
    """Delete a sweep that has ended, with all its jobs: the best one too."""
    with connect() as client:
        client.delete_sweep(sweep_id)
    summary.print_deleted(sweep_id, as_json)


def _put_each(
    fields: dict[str, Any], section: str, given: list[str] | None, default: str | None = None
) -> None:
    """Fields such as `student.pretrained` hold for each of the names."""
    names = [name.strip() for text in given or [] for name in text.split(",")]
    common = fields.get(section, {})
    if names:
        common = common if isinstance(common, dict) else {}
        fields[section] = [common | {"name": name} for name in names]
    elif default and isinstance(common, dict):
        fields[section] = {"name": default} | common


def _check(jobs: list[JobSpec]) -> None:
    """Before the upload, as far as it can be done without the service."""
    for job in jobs:
        if not any(it and it.name.startswith(IDS) for it in (job.teacher, job.student)):
            resolve(job, None, {})


def _follow(
    client: Client, sweep: Sweep, out: Path | None, as_json: bool, ours: bool = False
) -> None:
    sweep, files = follow(client, sweep, leaderboard.watch, out, ours=ours)
    leaderboard.print_sweep(client, sweep, as_json, files)

"""`hkd jobs`."""

import shlex
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from hkd.cli import summary
from hkd.cli.connect import connect, is_embedded, is_ours
from hkd.cli.destinations import check_folder
from hkd.cli.export import export
from hkd.cli.extras import require
from hkd.cli.fate import follow
from hkd.cli.options import CsvOption, JsonOption, passed_on
from hkd.cli.terminal import moment, note, print_fields, print_json, print_table, warn
from hkd.cli.watch import watch
from hkd.metric_files import value_names, write_csv, write_tensorboard
from hkd.resources import Job, JobStatus, Metric

app = typer.Typer(help="List, follow, pause, resume, cancel, download, export and delete jobs.")

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]
Status = Annotated[JobStatus | None, typer.Option(help="Only jobs with this status.")]
OnDataset = Annotated[str | None, typer.Option(help="Only jobs on the dataset with this id.")]
ThenOut = Annotated[Path | None, typer.Option(metavar="DIR", help="Then download it here.")]
Limit = Annotated[int | None, typer.Option(min=1, help="At most this many.")]


@app.callback(invoke_without_command=True)
@app.command("list")
def list_jobs(
    context: typer.Context,
    status: Status = None,
    dataset: OnDataset = None,
    limit: Limit = None,
    as_json: JsonOption = False,
) -> None:
    """List the jobs."""
    if passed_on(context):
        return
    with connect() as client:
        jobs = islice(client.jobs(status, dataset), limit)
        if as_json:
            print_json(list(jobs))
        else:
            print_table(["id", "status", "top1", "created", "models"], map(_row, jobs))


@app.command()
def show(job_id: JobId, as_json: JsonOption = False) -> None:
    """Show a job's settings, state and result."""
    with connect() as client:
        _print_job(client.job(job_id), as_json)


@app.command("watch")
def watch_job(job_id: JobId, out: ThenOut = None, as_json: JsonOption = False) -> None:
    """Follow a job until it ends. Ctrl-C leaves it running."""
    check_folder(out)
    with connect() as client:
        summary.print_outcome(*follow(client, client.job(job_id), watch, out), as_json)


@app.command()
def metrics(
    job_id: JobId,
    csv: CsvOption = None,
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save them for TensorBoard, in DIR/JOB.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show each epoch's losses and scores. --json, --csv and --tensorboard have the steps too."""
    if tensorboard:
        require("tensorboard")
    with connect() as client:
        measured = list(client.metrics(job_id))
    if (csv or tensorboard) and not measured:
        warn(f"{job_id} has no metrics yet.")
    if csv:
        write_csv(measured, csv)
        note(f"Saved {csv.absolute()}")
    if tensorboard and write_tensorboard(measured, tensorboard / job_id):
        note(f"To see them: tensorboard --logdir {shlex.quote(str(tensorboard))}")
    if as_json:
        print_json(measured)
    elif not (csv or tensorboard):
        _print_epochs([metric for metric in measured if metric.kind == "epoch"])


@app.command()
def cancel(job_id: JobId, as_json: JsonOption = False) -> None:
    """Stop a job at once. It keeps its last checkpoint until it is deleted."""
    with connect() as client:
        _print_change(client.cancel(job_id), as_json)


@app.command()
def pause(job_id: JobId, as_json: JsonOption = False) -> None:
    """Have a job save a checkpoint and give up its worker."""
    with connect() as client:
        _print_change(client.pause(job_id), as_json)


@app.command()
def resume(job_id: JobId, out: ThenOut = None, as_json: JsonOption = False) -> None:
    """Continue a paused, failed or cancelled job from its last checkpoint.

    With --out, or with no HKD_URL, this follows the job to its end.
    """
    check_folder(out)
    with connect(trains=True) as client:
        ours = is_ours(client.job(job_id).status)
        job = client.resume(job_id)
        # An embedded service would cancel the job on its way out.
        if out or is_embedded():
            summary.print_outcome(*follow(client, job, watch, out, ours=ours), as_json)
        else:
            _print_change(job, as_json)


@app.command()
def download(
    job_id: JobId,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the files.")],
    as_json: JsonOption = False,
) -> None:
    """Save a finished job's files, checked against their hashes."""
    with connect() as client:
        files = client.download(job_id, out)
    if as_json:
        print_json({"files": [str(file) for file in files]})
    else:
        summary.print_files(files)
    summary.warn_of_leftovers(files)


app.command()(export)


@app.command()
def delete(job_id: JobId, as_json: JsonOption = False) -> None:
    """Delete a job, with its metrics and its files on the service."""
    with connect() as client:
        client.delete_job(job_id)
    summary.print_deleted(job_id, as_json)


def _print_epochs(epochs: list[Metric]) -> None:
    names = value_names(epochs)
    print_table(
        ["phase", "epoch", *names],
        (
            [m.phase, m.epoch, *(f"{m.values[n]:.4g}" if n in m.values else None for n in names)]
            for m in epochs
        ),
    )


def _print_change(job: Job, as_json: bool) -> None:
    if as_json:
        print_json(job)
    else:
        note(f"{job.id} is {'pausing' if job.pausing else job.status}.")


def _status(job: Job) -> str:
    if job.waiting_for:
        return f"queued ({job.waiting_for.reason.replace('_', ' ')})"
    if job.pausing:
        return "pausing"
    if job.status != "running" or job.phase is None:
        return job.status
    return f"running ({summary.stage(job)})"


def _row(job: Job) -> list[object]:
    top1 = f"{job.result.student.top1:.3f}" if job.result else None
    return [job.id, _status(job), top1, moment(job.created_at), summary.pair(job.spec)]


def _print_job(job: Job, as_json: bool) -> None:
    if as_json:
        print_json(job)
        return
    print_fields(
        id=job.id,
        status=_status(job),
        waiting=job.waiting_for and job.waiting_for.message,
        error=job.error and job.error.message,
        created=moment(job.created_at),
        dataset=job.spec.dataset,
        models=summary.pair(job.spec),
        training=summary.schedule(job.spec),
        augment=summary.augmentation(job.spec),
    )
    summary.print_result(job)

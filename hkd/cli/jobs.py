"""`hkd jobs`."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from hkd.cli import summary
from hkd.cli.connect import connect
from hkd.cli.options import JsonOption, passed_on
from hkd.cli.terminal import moment, note, print_fields, print_json, print_table
from hkd.cli.watch import watch
from hkd.resources import Job, JobStatus

app = typer.Typer(help="List, follow, cancel, download and delete jobs.")

JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]
Status = Annotated[JobStatus | None, typer.Option(help="Only jobs with this status.")]
OnDataset = Annotated[str | None, typer.Option(help="Only jobs on the dataset with this id.")]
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
def watch_job(
    job_id: JobId,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Then download it here.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Follow a job until it ends. Ctrl-C leaves it running."""
    with connect() as client:
        job = watch(client, client.job(job_id))
        files = client.download(job_id, out) if out else []
    summary.print_outcome(job, files, as_json)


@app.command()
def metrics(job_id: JobId, as_json: JsonOption = False) -> None:
    """Show each epoch's losses and scores. --json has the steps too."""
    with connect() as client:
        measured = list(client.metrics(job_id))
    if as_json:
        print_json(measured)
        return
    epochs = [metric for metric in measured if metric.kind == "epoch"]
    names = list(dict.fromkeys(name for metric in epochs for name in metric.values))
    print_table(
        ["phase", "epoch", *names],
        (
            [m.phase, m.epoch, *(f"{m.values[n]:.4g}" if n in m.values else None for n in names)]
            for m in epochs
        ),
    )


@app.command()
def cancel(job_id: JobId, as_json: JsonOption = False) -> None:
    """Stop a job for good."""
    with connect() as client:
        job = client.cancel(job_id)
    if as_json:
        print_json(job)
    else:
        note(f"{job.id} is {'stopping' if job.status == 'running' else job.status}.")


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


@app.command()
def delete(job_id: JobId, as_json: JsonOption = False) -> None:
    """Delete a job, with its metrics and its files on the service."""
    with connect() as client:
        client.delete_job(job_id)
    summary.print_deleted(job_id, as_json)


def _status(job: Job) -> str:
    if job.status != "running" or job.phase is None:
        return job.status
    epoch = f" {job.progress.epoch}/{job.progress.epochs}" if job.progress.epochs else ""
    return f"running ({job.phase}{epoch})"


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
        error=job.error and job.error.message,
        created=moment(job.created_at),
        dataset=job.spec.dataset,
        models=summary.pair(job.spec),
        training=summary.schedule(job.spec),
        augment=summary.augmentation(job.spec),
    )
    summary.print_result(job)

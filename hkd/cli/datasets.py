"""`hkd datasets`."""

from typing import Annotated

import typer

from hkd.cli import summary
from hkd.cli.connect import connect
from hkd.cli.data import DataArgument, locate, prepare
from hkd.cli.options import JsonOption, passed_on
from hkd.cli.terminal import moment, out, print_fields, print_json, print_table, warn
from hkd.errors import listing
from hkd.resources import Dataset
from hkd.wording import describe_splits

app = typer.Typer(help="Upload, list and delete datasets.")

DatasetId = Annotated[str, typer.Argument(metavar="DATASET", help="A dataset's id.")]


@app.callback(invoke_without_command=True)
@app.command("list")
def list_datasets(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the datasets."""
    if passed_on(context):
        return
    with connect() as client:
        datasets = list(client.datasets())
    if as_json:
        print_json(datasets)
        return
    print_table(
        ["id", "status", "classes", "images", "created", "name"],
        (
            [d.id, d.status, len(d.classes), sum(d.splits.values()), moment(d.created_at), d.name]
            for d in datasets
        ),
    )


@app.command()
def show(dataset_id: DatasetId, as_json: JsonOption = False) -> None:
    """Show a dataset's classes, splits and warnings."""
    with connect() as client:
        _print_dataset(client.dataset(dataset_id), as_json)


@app.command()
def upload(
    data: DataArgument,
    name: Annotated[str | None, typer.Option(help="Left out: the folder's or file's.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Upload a dataset, or have the service fetch one, and wait until it is ready."""
    located = locate(data)
    with connect() as client:
        _print_dataset(prepare(client, located, name), as_json)


@app.command()
def delete(dataset_id: DatasetId, as_json: JsonOption = False) -> None:
    """Delete a dataset from the service."""
    with connect() as client:
        client.delete_dataset(dataset_id)
    summary.print_deleted(dataset_id, as_json)


def _print_dataset(dataset: Dataset, as_json: bool) -> None:
    if as_json:
        print_json(dataset)
        return
    print_fields(
        id=dataset.id,
        name=dataset.name,
        status=dataset.status,
        error=dataset.error and dataset.error.message,
        images=describe_splits(dataset.splits) or None,
        classes=listing(dataset.classes, 30) or None,
    )
    for warning in dataset.warnings:
        warn(warning, out)

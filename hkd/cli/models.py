"""`hkd models`, for users' own weights, and `hkd architectures`, for timm's."""

from pathlib import Path
from typing import Annotated

import typer

from hkd import catalogue
from hkd.cli import summary
from hkd.cli.connect import connect
from hkd.cli.options import JsonOption, passed_on
from hkd.cli.progress import Stages
from hkd.cli.terminal import moment, print_fields, print_json, print_table
from hkd.errors import InvalidInput, listing
from hkd.resources import Model

app = typer.Typer(help="Upload, list and delete your own weights.")

ModelId = Annotated[str, typer.Argument(metavar="MODEL", help="A model's id.")]


@app.callback(invoke_without_command=True)
@app.command("list")
def list_models(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the uploaded models."""
    if passed_on(context):
        return
    with connect() as client:
        models = list(client.models())
    if as_json:
        print_json(models)
        return
    print_table(
        ["id", "status", "architecture", "classes", "created", "name"],
        (
            [m.id, m.status, m.architecture, len(m.classes), moment(m.created_at), m.name]
            for m in models
        ),
    )


@app.command()
def show(model_id: ModelId, as_json: JsonOption = False) -> None:
    """Show a model's classes and preprocessing."""
    with connect() as client:
        _print_model(client.model(model_id), as_json)


@app.command()
def upload(
    file: Annotated[Path, typer.Argument(help="Safetensors, or a PyTorch state dict.")],
    architecture: Annotated[str, typer.Option(help="The timm architecture that it fits.")],
    classes: Annotated[
        list[str] | None, typer.Option(help="In output order: a,b,c, or once for each class.")
    ] = None,
    classes_file: Annotated[
        Path | None, typer.Option(help="The classes instead as UTF-8 text, one a line.")
    ] = None,
    image_size: Annotated[str | None, typer.Option(help="A side, or height,width.")] = None,
    mean: Annotated[str | None, typer.Option(help="r,g,b, on a scale of 0 to 1.")] = None,
    std: Annotated[str | None, typer.Option(help="r,g,b, on a scale of 0 to 1.")] = None,
    name: Annotated[str | None, typer.Option(help="Left out: the file's name.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Upload weights, to use their id as a teacher or as a student's start."""
    architecture = architecture.strip().lower()
    catalogue.lookup(architecture, "--architecture")
    if classes and classes_file:
        raise InvalidInput("invalid_option", "Give --classes or --classes-file, not both.")
    names = _read_classes(classes_file) if classes_file else classes or []
    size = _numbers(image_size, int, "--image-size")
    means, stds = _numbers(mean, float, "--mean"), _numbers(std, float, "--std")
    with connect() as client, Stages() as stages:
        model = client.upload_model(
            file,
            architecture,
            names,
            name=name,
            image_size=size,
            mean=means,
            std=stds,
            progress=stages.uploading,
        )
        stages.show("checking")
        model = client.wait(model)
    _print_model(model, as_json)


@app.command()
def delete(model_id: ModelId, as_json: JsonOption = False) -> None:
    """Delete an uploaded model."""
    with connect() as client:
        client.delete_model(model_id)
    summary.print_deleted(model_id, as_json)


def architectures(
    query: Annotated[str, typer.Argument(help="Part of a name or of a family.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Search the names that a teacher or student can have. Needs no service."""
    found = catalogue.search(query)
    if as_json:
        print_json(found)
        return
    print_table(
        ["name", "parameters", "size", "pretrained tags"],
        ([a.name, f"{a.parameters:,}", a.image_size, listing(a.weights, 3) or None] for a in found),
    )


def _read_classes(file: Path) -> list[str]:
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InvalidInput(
            "invalid_option", f"{file} is not UTF-8 text. Save it with the UTF-8 encoding."
        ) from None
    return [line.strip() for line in lines if line.strip()]


def _numbers[Number: (int, float)](
    text: str | None, kind: type[Number], option: str
) -> list[Number] | None:
    try:
        return None if text is None else [kind(part) for part in text.split(",")]
    except ValueError:
        raise InvalidInput(
            "invalid_option", f"{option}: {text!r} is not numbers with commas between them."
        ) from None


def _print_model(model: Model, as_json: bool) -> None:
    if as_json:
        print_json(model)
        return
    print_fields(
        id=model.id,
        name=model.name,
        status=model.status,
        error=model.error and model.error.message,
        architecture=model.architecture,
        classes=listing(model.classes, 30) or None,
        image_size=model.image_size,
        mean=model.mean,
        std=model.std,
    )

"""`hkd weights`. Like `hkd migrate`, changes go straight to the database and the storage."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from hkd.cli.connect import is_embedded
from hkd.cli.extras import require
from hkd.cli.options import JsonOption, passed_on
from hkd.cli.terminal import moment, note, print_json, print_table
from hkd.client import Client
from hkd.errors import HkdError, InvalidInput
from hkd.team import Pretrained

if TYPE_CHECKING:
    from hkd_store.store import Store

app = typer.Typer(help="Store timm's pretrained weights, so that workers need no internet.")

Names = Annotated[list[str], typer.Argument(metavar="NAME...", help="Such as resnet18.a1_in1k.")]
SUFFIX = ".safetensors"


@app.callback(invoke_without_command=True)
@app.command("list")
def list_weights(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the stored weights."""
    if passed_on(context):
        return
    if is_embedded():
        require("store", otherwise="set HKD_URL to use a running service")
        from hkd_store import pretrained

        _print(pretrained.stored(_open_store()), as_json)
    else:
        with Client() as client:
            _print(list(client.weights()), as_json)


@app.command()
def pull(
    names: Names,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write files for `hkd weights import` instead."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Download weights into the service's storage."""
    require("worker")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from hkd_core.weights import carried
    from hkd_store import pretrained

    wanted = list(dict.fromkeys(_allowed(name, "NAME") for name in names))
    if out:
        out.mkdir(parents=True, exist_ok=True)
        files = [out / f"{name}{SUFFIX}" for name in wanted]
        for name, file in zip(wanted, files, strict=True):
            note(f"Downloading {name}.")
            carried.pull(name, file)
            # safetensors makes it private, and a container's user is to read it.
            file.chmod(0o644)
        if as_json:
            print_json({"files": list(map(str, files))})
        else:
            print(*files, sep="\n")
        return
    store = _open_store()
    for name in wanted:
        if pretrained.find(store, name) is None:
            note(f"Downloading {name}.")
            with TemporaryDirectory(dir=store.settings.home) as folder:
                carried.pull(name, file := Path(folder, name))
                pretrained.add(store, name, file)
    _print([weights for weights in pretrained.stored(store) if weights.name in wanted], as_json)


@app.command("import")
def import_weights(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="What `pull --out` wrote, or its folder."),
    ],
    name: Annotated[
        str | None, typer.Option(help="Which weights a model.safetensors from the hub holds.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check files against their architectures, and put them into the service's storage."""
    require("worker")
    files = [file for path in paths for file in _files(path)]
    store, added = _open_store(), []
    for file in files:
        try:
            added.append(_import(store, file, name))
        except HkdError as error:
            raise HkdError(error.code, f"{file}: {error.message}") from error
    _print(added, as_json)


@app.command()
def delete(names: Names, as_json: JsonOption = False) -> None:
    """Remove stored weights. Refused while a job that has not ended names them."""
    require("store")
    from hkd_store import pretrained

    store = _open_store()
    # A full name is not looked up: timm may have dropped it since it was stored.
    full = [name if "." in name else pretrained.full_name(name, "NAME") for name in names]
    for name in dict.fromkeys(full):
        pretrained.delete(store, name)
        if not as_json:
            note(f"Deleted {name}.")
    if as_json:
        print_json({"deleted": full})


def _import(store: "Store", file: Path, name: str | None) -> Pretrained:
    from hkd_core.weights import carried
    from hkd_store import pretrained

    if not (name := name or carried.name_in(file)):
        raise InvalidInput("invalid_option", "It does not say which weights it holds. Give --name.")
    name = _allowed(name, "name")
    with TemporaryDirectory(dir=store.settings.home) as folder:
        carried.convert(file, name, checked := Path(folder, name))
        return pretrained.add(store, name, checked)


def _files(path: Path) -> list[Path]:
    files = sorted(path.glob(f"*{SUFFIX}")) if path.is_dir() else [path]
    if not files or not all(file.is_file() for file in files):
        raise InvalidInput("no_such_file", f"{path}: there is no {SUFFIX} file.")
    return files


def _allowed(name: str, field: str) -> str:
    from hkd_store import pretrained
    from hkd_store.settings import load_settings

    name = pretrained.full_name(name, field)
    pretrained.check_allowed(name, field, load_settings().allowed_weights)
    return name


def _open_store() -> "Store":
    from hkd_store.logs import configure_logs
    from hkd_store.settings import IN_PROCESS, load_settings
    from hkd_store.setup import migrate
    from hkd_store.store import Store

    settings = load_settings().model_copy(update={"broker_url": IN_PROCESS})
    # Or weights meant for a service elsewhere would go into a new store that nobody reads.
    if settings.url and not (
        settings.database_url or Path(str(settings.database.database)).exists()
    ):
        raise InvalidInput(
            "not_at_the_service",
            "This command does not use HKD_URL. Run it where a worker runs, with that worker's "
            "HKD_HOME, or its HKD_DATABASE_URL and HKD_STORAGE_URL.",
        )
    if settings.url:
        note(f"Using the storage at {settings.storage_url or settings.home}, not HKD_URL.")
    configure_logs(settings, sys.stderr)
    migrate(settings)
    return Store(settings)


def _print(found: list[Pretrained], as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    print_table(
        ["name", "bytes", "stored", "sha256"],
        ([it.name, f"{it.bytes:,}", moment(it.created_at), it.sha256] for it in found),
    )

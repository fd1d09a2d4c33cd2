"""The `hkd` command."""

import atexit
import gc
import io
import signal
import sys
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from hkd.cli import (
    datasets,
    device,
    distill,
    jobs,
    keys,
    models,
    projects,
    service,
    sweeps,
    webhooks,
    weights,
    workers,
)
from hkd.cli.terminal import err, plain
from hkd.errors import HkdError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    # Its tracebacks show local variables, the key among them.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(distill.distill)
app.command()(sweeps.sweep)
app.command()(device.predict)
app.command()(device.bench)
app.command()(models.architectures)
app.command()(service.serve)
app.command()(service.worker)
app.command()(service.migrate)
app.command()(workers.workers)
app.add_typer(jobs.app, name="jobs")
app.add_typer(sweeps.app, name="sweeps")
app.add_typer(datasets.app, name="datasets")
app.add_typer(models.app, name="models")
app.add_typer(projects.app, name="projects")
app.add_typer(keys.app, name="keys")
app.add_typer(webhooks.app, name="webhooks")
app.add_typer(weights.app, name="weights")


@app.callback(invoke_without_command=True)
def hkd(show: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    """Knowledge distillation as a service: any teacher, any student, a verified ONNX file."""
    if show:
        print(f"hkd {version('hkd')}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A class name that a legacy encoding lacks must not cost the summary.
        sys.stdout.reconfigure(errors="backslashreplace")
    # `kill` and `timeout` get the tidy end that Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Imports and long lists make many objects that stay. By default the collector would search
    # them over and over, and once more at exit.
    gc.set_threshold(20_000)
    atexit.register(_spare_last_collection)
    try:
        app(arguments, prog_name="hkd")
    except HkdError as error:
        _fail(error.message)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))


def _spare_last_collection() -> None:
    # Frozen objects are never freed, and the bindings of torch's Triton would list theirs as leaks.
    if "triton" not in sys.modules:
        gc.freeze()


def _fail(message: str) -> NoReturn:
    err.print(plain("Error: ", "bold red") + plain(" ".join(message.splitlines())))
    sys.exit(1)

"""The `hkd` command."""

import sys

import typer

from hkd.cli import service
from hkd.errors import HkdError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(service.serve)
app.command()(service.worker)
app.command()(service.migrate)


def main() -> None:
    try:
        app(prog_name="hkd")
    except HkdError as error:
        sys.exit(f"Error: {error}")

"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
CsvOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Save the result as CSV.")]


def passed_on(context: typer.Context) -> bool:
    """Whether a subcommand follows. It gets the options before it: `hkd jobs --json show JOB`."""
    if context.invoked_subcommand is None:
        return False
    context.default_map = {context.invoked_subcommand: context.params}
    return True

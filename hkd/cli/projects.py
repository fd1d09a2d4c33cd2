"""`hkd projects`."""

from collections.abc import Callable
from typing import Annotated

import typer
from pydantic import ByteSize, TypeAdapter
from rich.filesize import decimal

from hkd.cli.connect import connect
from hkd.cli.options import JsonOption, passed_on
from hkd.cli.terminal import print_json, print_table
from hkd.errors import InvalidInput
from hkd.team import Project

app = typer.Typer(help="List projects, and set their limits and import roots.")

NONE = "none"
Count = Annotated[str | None, typer.Option(metavar="N", help=f"`{NONE}` lifts the limit.")]


@app.callback(invoke_without_command=True)
@app.command("list")
def list_projects(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the projects, with what each uses and may use."""
    if passed_on(context):
        return
    with connect(works=False) as client:
        projects = list(client.projects())
    if as_json:
        print_json(projects)
    else:
        _print_projects(projects)


@app.command("set")
def set_project(
    name: Annotated[str, typer.Argument(help="The project, which is made if it is new.")],
    max_running_jobs: Count = None,
    max_queued_jobs: Count = None,
    max_stored_bytes: Annotated[
        str | None, typer.Option(metavar="SIZE", help=f"Such as 500GB, or `{NONE}`.")
    ] = None,
    roots: Annotated[
        list[str] | None,
        typer.Option(
            "--import-root",
            metavar="ROOT",
            help=f"A folder or bucket. Repeatable; replaces the list, which `{NONE}` empties.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Change a project's settings. Needs the administrator's key."""
    limits: dict[str, tuple[str | None, Callable[[str], int]]] = {
        "max_running_jobs": (max_running_jobs, int),
        "max_queued_jobs": (max_queued_jobs, int),
        "max_stored_bytes": (max_stored_bytes, TypeAdapter(ByteSize).validate_python),
    }
    settings: dict[str, int | list[str] | None] = {
        field: _limit(field, text, read)
        for field, (text, read) in limits.items()
        if text is not None
    }
    if roots:
        settings["import_roots"] = [root for root in roots if root.lower() != NONE]
    with connect(works=False) as client:
        project = client.set_project(name, **settings)
    if as_json:
        print_json(project)
    else:
        _print_projects([project])


def _limit(field: str, text: str, read: Callable[[str], int]) -> int | None:
    try:
        return None if text.lower() == NONE else int(read(text))
    except ValueError:
        option = f"--{field.replace('_', '-')}"
        raise InvalidInput("invalid_option", f"{option}: give a number, or {NONE}.") from None


def _print_projects(projects: list[Project]) -> None:
    print_table(
        ["name", "running", "queued", "stored", "import roots"],
        (
            [
                project.name,
                _use(project.running_jobs, project.max_running_jobs),
                _use(project.queued_jobs, project.max_queued_jobs),
                _use(project.stored_bytes, project.max_stored_bytes, decimal),
                ", ".join(project.import_roots) or None,
            ]
            for project in projects
        ),
    )


def _use(used: int, most: int | None, show: Callable[[int], str] = str) -> str:
    return show(used) if most is None else f"{show(used)} of {show(most)}"

"""`hkd keys`."""

from typing import Annotated

import typer

from hkd.cli.connect import connect
from hkd.cli.options import JsonOption, passed_on
from hkd.cli.terminal import moment, note, print_json, print_table

app = typer.Typer(help="Create, list and revoke projects' keys. Needs the administrator's key.")


@app.callback(invoke_without_command=True)
@app.command("list")
def list_keys(
    context: typer.Context,
    project: Annotated[str | None, typer.Option(help="Only this project's keys.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the keys."""
    if passed_on(context):
        return
    with connect(works=False) as client:
        keys = list(client.keys(project))
    if as_json:
        print_json(keys)
        return
    print_table(
        ["id", "project", "created", "revoked", "name"],
        (
            [k.id, k.project, moment(k.created_at), k.revoked_at and moment(k.revoked_at), k.name]
            for k in keys
        ),
    )


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what will use it.")],
    project: Annotated[str, typer.Option(help="It is made if it is new.")],
    as_json: JsonOption = False,
) -> None:
    """Make a key and print it, this once."""
    with connect(works=False) as client:
        made = client.create_key(name, project)
    if as_json:
        print_json(made)
    else:
        note(f"Made {made.id} for the project {made.project}. The key is not shown again.")
        print(made.key)


@app.command()
def revoke(
    key_id: Annotated[str, typer.Argument(metavar="ID", help="As `hkd keys` lists it.")],
    as_json: JsonOption = False,
) -> None:
    """Make a key stop working. The jobs that it submitted go on."""
    with connect(works=False) as client:
        client.revoke_key(key_id)
    if as_json:
        print_json({"revoked": key_id})
    else:
        note(f"Revoked {key_id}.")

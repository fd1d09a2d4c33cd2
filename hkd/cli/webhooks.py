"""`hkd webhooks`."""

from typing import Annotated

import typer

from hkd.cli import summary
from hkd.cli.connect import connect
from hkd.cli.options import JsonOption, passed_on
from hkd.cli.terminal import moment, note, print_json, print_table

app = typer.Typer(help="Have an address told when the project's jobs end.")

WebhookId = Annotated[str, typer.Argument(metavar="WEBHOOK", help="A webhook's id.")]


@app.callback(invoke_without_command=True)
@app.command("list")
def list_webhooks(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the webhooks."""
    if passed_on(context):
        return
    with connect(works=False) as client:
        webhooks = list(client.webhooks())
    if as_json:
        print_json(webhooks)
    else:
        print_table(
            ["id", "created", "url"], ([w.id, moment(w.created_at), w.url] for w in webhooks)
        )


@app.command()
def create(
    url: Annotated[str, typer.Argument(help="On a host that the operator has allowed.")],
    as_json: JsonOption = False,
) -> None:
    """Add a webhook and print its signing secret, this once."""
    with connect(works=False) as client:
        made = client.create_webhook(url)
    if as_json:
        print_json(made)
    else:
        note(f"Made {made.id}. Its secret is not shown again.")
        print(made.secret)


@app.command()
def deliveries(webhook_id: WebhookId, as_json: JsonOption = False) -> None:
    """Show how the last week's messages have fared."""
    with connect(works=False) as client:
        found = list(client.deliveries(webhook_id))
    if as_json:
        print_json(found)
        return
    print_table(
        ["id", "job", "created", "status", "tries", "error"],
        ([d.id, d.job_id, moment(d.created_at), d.status, d.tries, d.error] for d in found),
    )


@app.command()
def delete(webhook_id: WebhookId, as_json: JsonOption = False) -> None:
    """Delete a webhook, with its pending messages."""
    with connect(works=False) as client:
        client.delete_webhook(webhook_id)
    summary.print_deleted(webhook_id, as_json)

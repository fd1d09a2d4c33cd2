"""`hkd workers`."""

from hkd.cli.connect import connect
from hkd.cli.options import JsonOption
from hkd.cli.terminal import moment, print_json, print_table


def workers(as_json: JsonOption = False) -> None:
    """List the workers, their devices and their work. Needs the administrator's key."""
    with connect(works=False) as client:
        found = list(client.workers())
    if as_json:
        print_json(found)
        return
    print_table(
        ["name", "version", "started", "devices", "running"],
        (
            [
                worker.name,
                worker.version,
                moment(worker.started_at),
                ", ".join(worker.gpus) or f"CPU (cores: {worker.devices})",
                ", ".join(f"{task.project}/{task.subject}" for task in worker.running) or None,
            ]
            for worker in found
        ),
    )

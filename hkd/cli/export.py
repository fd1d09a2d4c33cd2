"""`hkd jobs export`."""

from pathlib import Path
from typing import Annotated

import typer

from hkd.cli import summary
from hkd.cli.connect import connect, is_embedded
from hkd.cli.destinations import check_folder
from hkd.cli.fate import if_interrupted
from hkd.cli.options import JsonOption
from hkd.cli.progress import Stages


def export(
    job_id: Annotated[str, typer.Argument(metavar="JOB", help="A job that has succeeded.")],
    formats: Annotated[
        list[str], typer.Argument(metavar="FORMAT...", help="onnx, int8, torchscript or pt2.")
    ],
    opset: Annotated[
        int | None, typer.Option(help="Of the ONNX files. By default, the job's.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Then download the job's files here.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Add files in other formats to a finished job, without training it again."""
    check_folder(out)
    with connect() as client:
        task = client.export(job_id, formats, opset=opset)
        fate = "is cancelled, as its service ends" if is_embedded() else "was left to run"
        with if_interrupted(f"The export {task.id} of {job_id} {fate}."), Stages() as stages:
            client.wait(task, progress=lambda it: stages.show("exporting", detail=it.status))
        files = client.download(job_id, out) if out else []
        summary.print_outcome(client.job(job_id), files, as_json)

"""Times whole jobs through a fresh service, from upload to download, in turn with a baseline.

    python benchmarks/jobs.py photos.zip --teacher T --student S --size 128 --out results \\
        --baseline "python peer.py"

Each reported score is checked by `score_onnx.py`. Jobs after the first reuse its teacher. The
baseline is run as `COMMAND job TEACHER STUDENT FOLDER --size N`, on the folder that holds `train`
and `test`, and prints a JSON line with `student_top1`.
"""

import argparse
import json
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from baseline import run_baseline
from score_onnx import top1
from service_setup import options_of, row, table, temporary_service

from hkd import Client


def run_job(client: Client, spec: dict, archive: Path, out: Path) -> float:
    started = time.perf_counter()
    job = client.wait(client.submit(spec, dataset=client.upload_dataset(archive).id))
    folder = out / f"{archive.stem}-{job.spec.method.name}"
    client.download(job.id, folder)
    seconds, result = time.perf_counter() - started, job.result
    scores = result.teacher and result.teacher.top1, result.student.top1, top1(folder, archive)
    shown = (f"{score:.4f}" if score else "" for score in scores)
    row(job.spec.method.name, f"{seconds:.0f}", result.split, *shown)
    return seconds


def run_theirs(args: argparse.Namespace) -> float:
    with TemporaryDirectory() as folder:
        shutil.unpack_archive(args.archive, folder)
        data = next(Path(folder).rglob("train")).parent
        pair = args.teacher, args.student
        result = run_baseline(args.baseline, "job", *pair, data, "--size", args.size)
    scores = result.get("teacher_top1", ""), result["student_top1"], ""
    row("baseline", f"{result['seconds']:.0f}", "test", *scores)
    return result["seconds"]


def main() -> None:
    parser = options_of(__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--teacher", required=True)
    parser.add_argument("--student", required=True)
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--methods", nargs="+", default=[None])
    parser.add_argument("--training", type=json.loads, default={}, help="fields of the spec")
    parser.add_argument("--teacher-epochs", type=int)
    parser.add_argument("--baseline")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    spec = {
        "teacher": {"name": args.teacher, "epochs": args.teacher_epochs},
        "student": args.student,
        "training": args.training | {"image_size": args.size},
    }
    table("Job", "Seconds", "Split", "Teacher's top-1", "Student's top-1", "Checked")
    with (
        temporary_service(args) as service,
        service.api(),
        service.worker(),
        service.client() as client,
    ):
        first, *_ = [
            run_job(client, spec | {"method": method}, args.archive, args.out)
            for method in args.methods
        ]
    if args.baseline:
        print(f"\nThe first job is {run_theirs(args) / first:.2f} times as fast as the baseline.")


if __name__ == "__main__":
    main()

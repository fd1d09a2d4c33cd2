"""What a sweep costs, beside its jobs run one by one with nothing to reuse.

    python benchmarks/sweeps.py photos.zip --teacher T --students A B C --methods kd sfkd --size 64

The cost is the CPU time of the API, the worker and all their children, from the submission until
the worker is idle again. The sweep and each cold job get a new service, on which the dataset is
ready. Set OMP_NUM_THREADS=1 on a busy machine, where threads that wait for each other would count.
"""

import argparse
import json
import time
import zipfile
from collections.abc import Callable
from itertools import product
from pathlib import Path, PurePosixPath
from random import Random
from tempfile import TemporaryDirectory

import psutil
from service_setup import Service, row, table, wait_until_idle

from hkd import Client
from hkd.client import FINISHED

# Seldom, since the API's answers count.
POLL_SECONDS = 3


def write_subset(archive: Path, folder: Path, count: int | None) -> Path:
    """The images of so many classes, in the archive's own folders."""
    with zipfile.ZipFile(archive) as files:
        paths = [PurePosixPath(name) for name in files.namelist()]
        paths = [path for path in paths if path.suffix in (".jpg", ".png")]
        classes = sorted({path.parent.name for path in paths})
        chosen = Random(0).sample(classes, count or len(classes))
        files.extractall(folder, [str(path) for path in paths if path.parent.name in chosen])
    return folder


def cpu_seconds(roots: list[psutil.Process]) -> float:
    """With that of the children that have ended."""
    tree = [process for root in roots for process in (root, *root.children(recursive=True))]
    return sum(sum(process.cpu_times()[:4]) for process in tree)


def cost_of(data: Path, run: Callable[[Client, str], object]) -> tuple[float, object]:
    with TemporaryDirectory() as folder:
        service = Service(Path(folder) / "home", None, None)
        with service.api() as api, service.worker() as worker, service.client() as client:
            dataset = client.wait(client.upload_dataset(data))
            wait_until_idle(worker)
            before = cpu_seconds([api, worker])
            outcome = run(client, dataset.id)
            # Each job then pays for one start of its process: that of the next spare.
            wait_until_idle(worker)
            return cpu_seconds([api, worker]) - before, outcome


def patiently(client: Client, work, again):
    while (work := again(work.id)).status not in FINISHED:
        time.sleep(POLL_SECONDS)
    return client.wait(work)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("archive", type=Path)
    parser.add_argument("--classes", type=int, help="take only so many")
    parser.add_argument("--teacher", required=True)
    parser.add_argument("--teacher-epochs", type=int)
    parser.add_argument("--students", nargs="+", required=True)
    parser.add_argument("--methods", nargs="+", required=True)
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--training", type=json.loads, default={}, help="fields of the spec")
    parser.add_argument("--only", choices=["sweep", "cold"])
    args = parser.parse_args()
    spec = {
        "teacher": {"name": args.teacher, "epochs": args.teacher_epochs},
        "training": args.training | {"image_size": args.size},
    }

    def sweep(client: Client, dataset: str) -> str:
        fields = {"dataset": dataset, "student": args.students, "method": args.methods}
        board = patiently(client, client.submit_sweep(spec, **fields), client.sweep).leaderboard
        return "; ".join(f"{it.student} {it.method} {it.status} {it.score:.3f}" for it in board)

    def cold(data: Path, student: str, method: str) -> float:
        def run(client: Client, dataset: str) -> str:
            job = client.submit(spec, dataset=dataset, student=student, method=method)
            return f"{patiently(client, job, client.job).result.validation:.3f}"

        return shown(f"{student} {method}", *cost_of(data, run))

    def shown(name: str, seconds: float, outcome: object) -> float:
        row(name, f"{seconds:.0f}", outcome)
        return seconds

    table("Run", "CPU seconds", "Score on val")
    with TemporaryDirectory() as folder:
        data = write_subset(args.archive, Path(folder), args.classes)
        together = shown("The sweep", *cost_of(data, sweep)) if args.only != "cold" else 0
        pairs = product(args.students, args.methods) if args.only != "sweep" else ()
        apart = sum(cold(data, *pair) for pair in pairs)
    if together and apart:
        print(f"\nThe sweep costs {together / apart:.2f} of the cold jobs' {apart:.0f} s.")


if __name__ == "__main__":
    main()

"""What INT8 costs and saves: students fitted briefly to a dataset, quantised, and scored again.

    python benchmarks/int8.py grocery.zip --size 96 --epochs 2 --keep students/

With `--keep`, a later run quantises the same students again without training them.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from service_setup import row, table

from hkd.defaults import resolve
from hkd.latency import onnx_latency_ms
from hkd.spec import MoreFormats, parse_spec
from hkd_core.data.dataset import Dataset
from hkd_core.export.later import add_formats
from hkd_core.ingest import ingest
from hkd_core.job import run_job
from hkd_core.local import LocalHost

STUDENTS = [
    "resnet18.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "deit_tiny_patch16_224.fb_in1k",
]
EXACT, INT8 = "student.onnx", "student.int8.onnx"


def fit(student: str, args: argparse.Namespace, dataset: Path, out: Path) -> None:
    training = {"epochs": args.epochs, "image_size": args.size}
    fields = {"method": "none", "training": training, "export": {"formats": []}}
    spec = parse_spec({"dataset": "local", "student": student, **fields})
    with TemporaryDirectory() as scratch:
        host = LocalHost(Path(scratch), Path(scratch))
        run_job(resolve(spec, Dataset(dataset).summary, {}), dataset, {}, out, host)


def measure(student: Path, dataset: Path) -> None:
    out, wanted, began = student / "int8", MoreFormats(formats=["int8"]), time.process_time()
    out.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch:
        result = add_formats(wanted, student, student / "report.json", dataset, out, Path(scratch))
    seconds, files = time.process_time() - began, {it.name: it for it in result.files}
    how = json.loads((out / "report.json").read_text())["files"][INT8]["quantisation"]
    row(
        student.name,
        f"{result.student.top1:.2%}",
        f"{files[INT8].top1:.2%}",
        f"{files[EXACT].bytes / files[INT8].bytes:.2f}×",
        f"{how['integer_layers']} of {how['layers']}",
        f"{how['noise']:.3f}",
        *(f"{onnx_latency_ms(out / name, threads=1, seconds=1):.2f}" for name in (EXACT, INT8)),
        f"{seconds:.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder or an archive")
    parser.add_argument("--students", nargs="+", default=STUDENTS)
    parser.add_argument("--size", type=int, default=96)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a folder for this data, size and epochs")
    args = parser.parse_args()
    columns = "Float", "INT8", "Smaller", "Integer layers", "Noise", "Float ms", "INT8 ms"
    table("Student", *columns, "CPU seconds to export")
    with TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        if not (dataset := folder / "dataset").exists():
            dataset.mkdir(parents=True)
            ingest(args.data, dataset)
        for student in args.students:
            if not (folder / student / "report.json").exists():
                fit(student, args, dataset, folder / student)
            measure(folder / student, dataset)


if __name__ == "__main__":
    main()

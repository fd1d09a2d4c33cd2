"""Runs whole jobs through the service at HKD_URL, and checks each reported score independently.

    python benchmarks/jobs.py photos.zip --teacher T --student S --size 128 --out results

Prints one JSON line for each archive and method.
"""

import argparse
import json
import time
from pathlib import Path

from score_onnx import top1

from hkd import Client


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("archives", type=Path, nargs="+")
    parser.add_argument("--teacher", required=True)
    parser.add_argument("--student", required=True)
    parser.add_argument("--methods", nargs="+", default=["sfkd", "pat"])
    parser.add_argument("--size", type=int)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    with Client() as client:
        for archive in args.archives:
            for method in args.methods:
                started = time.perf_counter()
                job = client.submit(
                    dataset=client.upload_dataset(archive).id,
                    teacher=args.teacher,
                    student=args.student,
                    method=method,
                    training={"image_size": args.size},
                )
                result = client.wait(job).result
                folder = args.out / f"{archive.stem}-{method}"
                client.download(job.id, folder)
                row = {
                    "data": archive.name,
                    "method": method,
                    "seconds": round(time.perf_counter() - started),
                    "split": result.split,
                    "teacher": result.teacher and result.teacher.top1,
                    "student": result.student.top1,
                    "independent": top1(folder, archive),
                }
                print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()

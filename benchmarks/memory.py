"""Trains on a dataset that is larger than the memory that the process is allowed.

    python benchmarks/memory.py [--dataset-gb 5] [--memory-gb 2.5]

It makes its own data, needs free disk of four times the dataset, and runs on Linux.
"""

import argparse
import os
import resource
from pathlib import Path
from tempfile import TemporaryDirectory

from ingest import write_large_tar
from service_setup import MB, peak_megabytes

import hkd_core


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dataset-gb", type=float, default=5)
    parser.add_argument("--memory-gb", type=float, default=2.5)
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (int(args.memory_gb * 1000 * MB),) * 2)
    with TemporaryDirectory() as folder:
        archive = Path(folder, "photos.tar")
        write_large_tar(archive, int(args.dataset_gb * 1000 * MB))
        hkd_core.distill(
            archive,
            student={"name": "test_resnet", "pretrained": False},
            method="none",
            # At this size the decoded images are kept whole, so they too outgrow the memory.
            training={"epochs": 2, "image_size": 352, "batch_size": 16},
            out=Path(folder, "student"),
        )
        print(
            f"Trained two epochs on {archive.stat().st_size / MB:,.0f} MB of images, allowed "
            f"{args.memory_gb} GB: {peak_megabytes(os.getpid()):,.0f} MB resident at the peak"
        )


if __name__ == "__main__":
    main()

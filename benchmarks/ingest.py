"""Ingestion's time and memory at N and 10N images, and the API's memory during a large upload.

    python benchmarks/ingest.py [--images 60000] [--upload-gb 5] [--scratch FOLDER]

It makes its own data, needs free disk of four times the upload, and runs on Linux.
"""

import argparse
import os
import tarfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from io import BytesIO
from multiprocessing import get_context
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from PIL import Image
from service_setup import MB, Service, peak_megabytes

from hkd import Client
from hkd_core.ingest import ingest

CLASSES = 10


def noise(random: Random, side: int, format: str) -> bytes:
    file = BytesIO()
    Image.frombytes("RGB", (side, side), random.randbytes(3 * side * side)).save(file, format)
    return file.getvalue()


def write_small_images(path: Path, count: int) -> None:
    random = Random(0)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for n in range(count):
            archive.writestr(f"photos/class_{n % CLASSES}/{n:07d}.png", noise(random, 32, "PNG"))


def images_and_peak(source: Path, out: Path) -> tuple[int, float]:
    summary = ingest(source, out)
    return sum(summary.splits.values()), peak_megabytes(os.getpid())


def measure_ingestion(images: int, scratch: Path | None) -> None:
    print(
        "A zip of 32 px PNGs, each decoded, with val to be made; times include starting the process"
    )
    figures = []
    for count in (images, 10 * images):
        with (
            TemporaryDirectory(dir=scratch) as folder,
            ProcessPoolExecutor(1, get_context("spawn")) as fresh_process,
        ):
            source, out = Path(folder, "photos.zip"), Path(folder, "out")
            write_small_images(source, count)
            start = time.perf_counter()
            read, peak = fresh_process.submit(images_and_peak, source, out).result()
            seconds = time.perf_counter() - start
        print(f"  {read:>9,} images  {seconds:7.1f} s  {peak:5.0f} MB at the peak", flush=True)
        figures.append((seconds, peak))
    times, memory = (large / small for small, large in zip(*figures, strict=True))
    print(f"  ten times the images: {times:.1f}× the time, {memory:.2f}× the memory")


def write_large_tar(path: Path, size: int) -> None:
    random = Random(0)
    with tarfile.open(path, "w") as archive:
        count = 0
        while archive.offset < size or count < 2 * CLASSES:
            data = noise(random, 512, "BMP")
            member = tarfile.TarInfo(f"class_{count % CLASSES}/{count:07d}.bmp")
            member.size = len(data)
            archive.addfile(member, BytesIO(data))
            count += 1


def upload(client: Client, archive: Path) -> tuple[float, float]:
    """Seconds until it was sent, and until it was ready."""
    start = time.perf_counter()
    dataset = client.upload_dataset(archive)
    sent = time.perf_counter() - start
    client.wait(dataset)
    return sent, time.perf_counter() - start


def settled_bytes(folder: Path) -> int:
    """What `folder` holds once the service has stopped tidying it."""
    sizes = [-2, -1]
    while sizes[-1] != sizes[-2]:
        time.sleep(2)
        with suppress(FileNotFoundError):
            sizes.append(sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()))
    return sizes[-1]


def measure_upload(size: int, scratch: Path | None) -> None:
    with TemporaryDirectory(dir=scratch) as folder:
        archive, home = Path(folder, "photos.tar"), Path(folder, "home")
        write_large_tar(archive, size)
        print(f"An upload of {archive.stat().st_size / MB:,.0f} MB to the service", flush=True)
        service = Service(home, None, None)
        with service.api() as api, service.worker(), service.client() as client:
            print(f"  idle    API at {peak_megabytes(api.pid):.0f} MB resident")
            before = settled_bytes(home)
            for turn in ("first", "second"):
                sent, ready = upload(client, archive)
                after = settled_bytes(home)
                print(
                    f"  {turn:<7} API at {peak_megabytes(api.pid):.0f} MB at the peak; sent in "
                    f"{sent:.1f} s, ready at {ready:.1f} s; {(after - before) / MB:,.1f} MB "
                    "more in HKD_HOME",
                    flush=True,
                )
                before = after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=60_000, help="N; 0 skips this part")
    parser.add_argument("--upload-gb", type=float, default=5, help="0 skips this part")
    parser.add_argument("--scratch", type=Path, help="where to put the data")
    arguments = parser.parse_args()
    if arguments.images:
        measure_ingestion(arguments.images, arguments.scratch)
    if arguments.upload_gb:
        measure_upload(int(arguments.upload_gb * 1000 * MB), arguments.scratch)


if __name__ == "__main__":
    main()

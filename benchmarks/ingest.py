"""Ingestion's time and memory at N and 10N images, and the API's memory during a large upload.

    python benchmarks/ingest.py [--images 60000] [--upload-gb 5] [--scratch FOLDER]

It makes its own data, needs free disk of four times the upload, and runs on Linux.
"""

import argparse
import os
import re
import secrets
import socket
import subprocess
import sys
import tarfile
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from io import BytesIO
from multiprocessing import get_context
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import httpx
from PIL import Image

from hkd_core.ingest import ingest

MB = 10**6
CLASSES = 10


def noise(random: Random, side: int, format: str) -> bytes:
    file = BytesIO()
    Image.frombytes("RGB", (side, side), random.randbytes(3 * side * side)).save(file, format)
    return file.getvalue()


def peak_megabytes(pid: int) -> float:
    # `ru_maxrss` would start from the peak of the parent process.
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / MB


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


@contextmanager
def service(home: Path) -> Iterator[tuple[httpx.Client, int]]:
    """`hkd serve` with no settings of the caller's. Yields a client and the API's process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    key = secrets.token_urlsafe(32)
    environment = {name: v for name, v in os.environ.items() if not name.startswith("HKD_")}
    environment |= {"HKD_HOME": str(home), "HKD_API_KEY": key, "HKD_LOG_LEVEL": "warning"}
    command = [sys.executable, "-m", "hkd", "serve", "--port", str(port)]
    with (
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {key}"},
            timeout=600,
            trust_env=False,
        ) as client,
        subprocess.Popen(command, env=environment) as server,
    ):
        try:
            while not is_up(client):
                if server.poll() is not None:
                    sys.exit("hkd serve did not start.")
                time.sleep(0.2)
            yield client, server.pid
        finally:
            server.terminate()


def is_up(client: httpx.Client) -> bool:
    with suppress(httpx.ConnectError):
        return client.get("/healthz").is_success
    return False


def upload(client: httpx.Client, archive: Path) -> tuple[float, float]:
    """Seconds until it was sent, and until it was ready."""
    start = time.perf_counter()
    with archive.open("rb") as file:
        dataset = client.post("/datasets", content=file).raise_for_status().json()
    sent = time.perf_counter() - start
    while dataset["status"] == "processing":
        time.sleep(0.5)
        dataset = client.get(f"/datasets/{dataset['id']}").raise_for_status().json()
    if dataset["status"] != "ready":
        sys.exit(f"The upload failed: {dataset['error']}")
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
        print(f"An upload of {archive.stat().st_size / MB:,.0f} MB to hkd serve", flush=True)
        with service(home) as (client, pid):
            print(f"  idle    API at {peak_megabytes(pid):.0f} MB resident")
            before = settled_bytes(home)
            for turn in ("first", "second"):
                sent, ready = upload(client, archive)
                after = settled_bytes(home)
                print(
                    f"  {turn:<7} API at {peak_megabytes(pid):.0f} MB at the peak; sent in "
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

"""What a prediction takes over the model's own time, and what other requests notice of it.

    python benchmarks/prediction.py STUDENT.onnx [--database-url URL --broker-url URL]

The file is any job's. The model's own time is that of bare runs, one after another, with the
service's threads. The images are smooth noise, as large in bytes as photos.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from io import BytesIO
from pathlib import Path
from random import Random

from PIL import Image
from service_setup import (
    HKD,
    MB,
    PROJECT,
    Service,
    job_id,
    options_of,
    row,
    table,
    temporary_service,
)

from hkd import Client
from hkd.latency import hardware
from hkd.predictions import THREADS
from hkd.predictor import Predictor
from hkd_store import folders
from hkd_store.folders import Written
from hkd_store.storage import sha256_of
from hkd_store.tables import JobRow

IMAGES = [
    (256, 256, "JPEG"),
    (640, 480, "JPEG"),
    (1920, 1080, "JPEG"),
    (4000, 3000, "JPEG"),
    (1920, 1080, "PNG"),
]
CLIENTS = 8


def photo(width: int, height: int, format: str) -> bytes:
    coarse = width // 8, height // 8
    noise = Image.frombytes("RGB", coarse, Random(0).randbytes(3 * coarse[0] * coarse[1]))
    file = BytesIO()
    noise.resize((width, height), Image.Resampling.BICUBIC).save(file, format, quality=85)
    return file.getvalue()


def give_student(service: Service, number: int, file: Path) -> None:
    store, name = service.store, "student.onnx"
    prefix = folders.stage_upload(store, PROJECT)
    size = store.storage.put(prefix, [(name, file)])
    with store.database.write() as session:
        job = session.get_one(JobRow, (PROJECT, job_id(number)))
        job.folder = folders.keep(session, Written(prefix, size))
        job.artifacts = [{"name": name, "bytes": size, "sha256": sha256_of(file)}]


def ms(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return 1000 * (time.perf_counter() - started)


def post(connection: HTTPConnection, key: str, image: bytes) -> None:
    headers = {"Authorization": f"Bearer {key}"}
    connection.request("POST", f"/jobs/{job_id(1)}/predict", image, headers)
    if b'"predictions"' not in (answer := connection.getresponse().read()):
        sys.exit(answer.decode())


def command(student: Path, files: list[Path]) -> float:
    arguments = [*HKD, "predict", str(student), *map(str, files), "--json"]
    return ms(partial(subprocess.run, arguments, check=True, capture_output=True))


def overhead(service: Service, client: Client, student: Path, runs: int) -> None:
    predictor, file, starts = Predictor(student), service.home / "image", []
    table("Image, ms", "The model", "Preparing", "REST, over", "Client, over", "Command, over")
    for width, height, format in IMAGES:
        file.write_bytes(image := photo(width, height, format))
        with closing(HTTPConnection("127.0.0.1", service.port)) as connection:
            steps = (
                partial(predictor.session.run, None, {"images": predictor.pixels(image)}),
                partial(predictor.pixels, image),
                partial(post, connection, service.key, image),
                partial(client.predict, job_id(1), image),
            )
            model, preparing, *whole = [
                statistics.median(ms(step) for _ in range(runs)) for step in steps
            ]
        # Enough further images that the jitter of the command's start does not count.
        starts.append(command(student, [file]))
        whole.append((command(student, [file] * (2 * runs + 1)) - starts[-1]) / (2 * runs))
        figures = model, preparing, *(each - model for each in whole)
        name = f"{width}×{height} {format}, {len(image) // 1000:,} kB"
        row(name, *(f"{figure:.1f}" for figure in figures))
    print(f"\n`hkd predict` takes {statistics.median(starts):.0f} ms to its first answer.")


def meanwhile(client: Client, name: str, *works: Callable[[], object]) -> None:
    with ThreadPoolExecutor(len(works)) as pool:
        running, waits = [pool.submit(work) for work in works], []
        while not waits or not all(work.done() for work in running):
            waits.append(ms(partial(client.job, job_id(1))))
            time.sleep(0.005)
        for work in running:
            work.result()
    row(name, f"{statistics.median(waits):.1f}", f"{max(waits):.1f}")


def main() -> None:
    parser = options_of(__doc__)
    parser.add_argument("student", type=Path)
    parser.add_argument("--runs", type=int, default=50)
    options = parser.parse_args()
    print(f"{options.student.stat().st_size / MB:.1f} MB on {hardware(THREADS)}")
    with temporary_service(options) as service:
        service.add_jobs(1, 2)
        for number in (1, 2):
            give_student(service, number, options.student)
        with service.api() as api, service.client() as client:
            small = photo(*IMAGES[1])
            client.job(job_id(1))
            before = api.memory_info().rss
            table("`GET /jobs/{id}` during", "Median, ms", "Slowest, ms")
            meanwhile(client, "nothing", partial(time.sleep, 1))
            meanwhile(client, "the first prediction", partial(client.predict, job_id(1), small))
            after = api.memory_info().rss
            meanwhile(client, "another student's first", partial(client.predict, job_id(2), small))

            def stream() -> None:
                for _ in range(options.runs // CLIENTS + 1):
                    client.predict(job_id(1), small)

            meanwhile(client, f"{CLIENTS} clients' predictions", *[stream] * CLIENTS)
            overhead(service, client, options.student, options.runs)
            print(f"\nThe API holds {before / MB:.0f} MB, and {after / MB:.0f} MB with a student.")


if __name__ == "__main__":
    main()

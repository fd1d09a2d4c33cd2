"""What `POST /jobs/{id}/predict` takes over the model's own time, and what other requests notice.

    python benchmarks/prediction.py STUDENT.onnx [--database-url URL --broker-url URL]

The file is any job's. Each request is timed next to a bare run of the file with the same threads,
so that both see the same machine. The images are JPEGs of smooth noise, about as large as photos.
"""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO
from pathlib import Path
from random import Random

import psutil
from PIL import Image
from service_setup import MB, PROJECT, Service, job_id, options_of, row, table, temporary_service

from hkd import Client
from hkd.latency import hardware
from hkd.predictions import THREADS
from hkd.predictor import Predictor
from hkd_store import folders
from hkd_store.folders import Written
from hkd_store.storage import sha256_of
from hkd_store.tables import JobRow

SIZES = [(256, 256), (640, 480), (1920, 1080), (4000, 3000)]
CLIENTS = 8


def photo(width: int, height: int) -> bytes:
    coarse = width // 8, height // 8
    noise = Image.frombytes("RGB", coarse, Random(0).randbytes(3 * coarse[0] * coarse[1]))
    file = BytesIO()
    noise.resize((width, height), Image.Resampling.BICUBIC).save(file, "JPEG", quality=85)
    return file.getvalue()


def give_student(service: Service, number: int, file: Path) -> None:
    store, name = service.store, "student.onnx"
    prefix = folders.stage_upload(store, PROJECT)
    size = store.storage.put(prefix, [(name, file)])
    with store.database.write() as session:
        job = session.get_one(JobRow, (PROJECT, job_id(number)))
        job.folder = folders.keep(session, Written(prefix, size))
        job.artifacts = [{"name": name, "bytes": size, "sha256": sha256_of(file)}]


def ms(run: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    run()
    return 1000 * (clock() - started)


def overhead(client: Client, api: psutil.Process, predictor: Predictor, runs: int) -> None:
    """The last two columns are processor time, which a busy machine disturbs far less."""
    table("JPEG, ms", "The model", "The request", "Over", "API's CPU over", "Of which preparing")
    for width, height in SIZES:
        image = photo(width, height)
        model = partial(predictor.session.run, None, {"images": predictor.pixels(image)})
        request = partial(client.predict, job_id(1), image)
        rounds, model_cpu, api_cpu = [], 0.0, -sum(api.cpu_times()[:2])
        for _ in range(runs):
            model_cpu -= time.process_time()
            own = ms(model)
            model_cpu += time.process_time()
            rounds.append((own, ms(request)))
        api_cpu += sum(api.cpu_times()[:2])
        own, whole = map(statistics.median, zip(*rounds, strict=True))
        preparing = min(ms(partial(predictor.pixels, image), time.process_time) for _ in range(3))
        figures = own, whole, whole - own, 1000 * (api_cpu - model_cpu) / runs, preparing
        row(f"{width}×{height}, {len(image) // 1000:,} kB", *(f"{it:.1f}" for it in figures))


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
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    print(f"{options.student.stat().st_size / MB:.1f} MB on {hardware(THREADS)}")
    with temporary_service(options) as service:
        service.add_jobs(1, 2)
        for number in (1, 2):
            give_student(service, number, options.student)
        with service.api() as api, service.client() as client:
            small = photo(*SIZES[1])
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
            overhead(client, api, Predictor(options.student), options.runs)
            print(f"\nThe API holds {before / MB:.0f} MB, and {after / MB:.0f} MB with a student.")


if __name__ == "__main__":
    main()

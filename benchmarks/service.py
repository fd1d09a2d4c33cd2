"""The service under load, through HTTP: its start, reads, event streams, and a job's start.

    python benchmarks/service.py [--database-url URL --broker-url URL] [--only reads streams job]

Without URLs it runs on SQLite. The database's CPU time is counted if it runs on this machine.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from random import Random
from statistics import mean, median, quantiles

import psutil
from service_load import following, latencies
from service_setup import (
    PROJECT,
    SPEC,
    SUMMARY,
    Service,
    job_id,
    options_of,
    row,
    table,
    temporary_service,
    write_images,
)
from sqlalchemy import text

from hkd import Client
from hkd.resources import Measurement, Progress
from hkd_store import attempts, datasets, jobs, leases
from hkd_store.folders import Written

CLIENTS = 16
STREAMS = 200
FEW_JOBS = 100
PAGE = 1000
PARTS = ["reads", "streams", "job"]


@dataclass
class Usage:
    """Shares of one core."""

    service: float = 0
    generator: float = 0


@contextmanager
def usage(service: Service, api: psutil.Process) -> Iterator[Usage]:
    """Of the API with the database, and of this process, during the block."""

    def seconds() -> dict[int, float]:
        pids, found = [api.pid], {}
        if service.store.database.engine.name == "postgresql":
            with service.store.database.read() as session:
                pids += session.scalars(text("SELECT pid FROM pg_stat_activity"))
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if process == api or process.name() == "postgres":
                    found[pid] = sum(process.cpu_times()[:2])
        return found

    used, before, own, start = Usage(), seconds(), time.process_time(), time.perf_counter()
    yield used
    wall = time.perf_counter() - start
    used.generator = (time.process_time() - own) / wall
    used.service = sum(now - before.get(pid, 0) for pid, now in seconds().items()) / wall


def megabytes(process: psutil.Process) -> str:
    return f"{process.memory_info().rss / 10**6:.0f} MB"


def measure_start(service: Service) -> None:
    table("API process", "Ready after", "CPU time", "Memory")
    for number in range(1, 4):
        start = time.perf_counter()
        with service.api() as api:
            wall, cpu = time.perf_counter() - start, sum(api.cpu_times()[:2])
            row(f"start {number}", f"{wall:.2f} s", f"{cpu:.2f} s", megabytes(api))


def measure_reads(service: Service, api: psutil.Process, count: int, seconds: float) -> None:
    random = Random(0)

    def load(name: str, path: Callable[[], str]) -> None:
        latencies(service, path, CLIENTS, seconds / 10)
        with usage(service, api) as used:
            times = latencies(service, path, CLIENTS, seconds)
        rate, p99 = len(times) / seconds, quantiles(times, n=100)[-1]
        figures = (f"{1000 * it:.1f}" for it in (median(times), p99, used.service / rate))
        row(name, f"{rate:.0f}", *figures, f"{used.generator:.0%}")

    def both(stored: int, with_metrics: int) -> None:
        service.settle()
        load(f"a job, of {stored:,}", lambda: f"/jobs/{job_id(random.randint(1, stored))}")
        load(
            f"{PAGE:,} metrics, of {with_metrics * PAGE:,}",
            lambda: f"/jobs/{job_id(random.randint(1, with_metrics))}/metrics",
        )

    table(f"{CLIENTS} clients", "A second", "p50, ms", "p99, ms", "CPU each, ms", "Generator's CPU")
    service.add_jobs(1, FEW_JOBS)
    service.add_metrics(1, FEW_JOBS // 10, PAGE)
    both(FEW_JOBS, FEW_JOBS // 10)
    # Ten metrics for each job stored, a tenth of them in one long job.
    with_metrics = 9 * count // PAGE
    service.add_jobs(FEW_JOBS + 1, count)
    service.add_metrics(FEW_JOBS // 10 + 1, with_metrics, PAGE)
    service.add_metrics(count, count, count)
    both(count, with_metrics)
    load(
        f"{PAGE:,} metrics, of one job's {count:,}",
        lambda: f"/jobs/{job_id(count)}/metrics?after={random.randrange(count - PAGE)}",
    )


def measure_streams(service: Service, api: psutil.Process, seconds: float) -> None:
    """This process plays the worker, at the engine's rate: a status and a metric each second.

    A job with very short steps reports more often, and a worker stores that four times a second.
    """
    store = service.store
    dataset = datasets.add_source(store, PROJECT, None, "cifar10").id
    lease = leases.claim(store, "light", "benchmark")
    datasets.publish(store, lease, Written(leases.stage(store, lease, "shards"), 0), SUMMARY)
    spec = SPEC.model_copy(update={"dataset": dataset})
    table("Event streams", "Arrived", "Median delay", "Worst delay", "CPU of API and database")
    for name, streams, job_count, rate in (
        ("none", 0, 1, 1),
        (f"{STREAMS} on the running job", STREAMS, 1, 1),
        ("the same, at four reports a second", STREAMS, 1, 4),
        (f"{STREAMS} on as many jobs, one running", STREAMS, STREAMS, 1),
    ):
        ids = [jobs.submit(store, PROJECT, spec).id for _ in range(job_count)]
        lease = leases.claim(store, "training", "benchmark")
        steps = round(1.5 * seconds * rate)
        with following(service, ids * (streams // job_count)) as delays:
            time.sleep(0.5)
            with usage(service, api) as used:
                for step in range(steps):
                    values = {"loss": 1.0, "sent": time.time()}
                    metric = Measurement(
                        kind="step", phase="distilling", epoch=1, step=step, values=values
                    )
                    progress = Progress(epoch=1, epochs=1, step=step, steps=steps)
                    attempts.record(store, lease, [("distilling", progress), metric])
                    time.sleep(1.03 / rate)
            time.sleep(0.5)
        waits = [f"{measure(delays):.2f} s" if delays else "-" for measure in (median, max)]
        arrived = f"{len(delays):,} of {steps * streams // job_count:,}"
        row(name, arrived, *waits, f"{used.service:.1%} of a core")
        for id in ids:
            jobs.cancel(store, PROJECT, id)


def measure_job(service: Service, seconds: float) -> None:
    """The smallest of models, so that what is timed is the service."""
    table("A real job on an idle worker", "")
    with service.worker(), service.client() as client:
        images = write_images(service.home / "images", 1200, 32)
        dataset = client.wait(client.upload_dataset(images))
        start = time.perf_counter()
        job = client.submit(
            dataset=dataset.id,
            student={"name": "test_resnet", "pretrained": False},
            method="none",
            training={"image_size": 32, "batch_size": 16, "epochs": 10_000},
            export={"formats": []},
        ).id
        events = client.events(job)
        for name, kind in (("the engine's first log line", "log"), ("its first metric", "metric")):
            next(event for event in events if event.type == kind)
            row(f"submit to {name}", f"{time.perf_counter() - start:.2f} s")
        events.close()
        rates: dict[int, list[float]] = {0: [], STREAMS: []}
        for streams in (0, STREAMS, STREAMS, 0):
            with following(service, [job] * streams):
                rates[streams].append(steps_a_second(client, job, seconds))
        client.cancel(job)
    for streams, found in rates.items():
        row(f"steps a second with {streams} streams", ", ".join(f"{it:.1f}" for it in found))
    row("slowed by", f"{1 - mean(rates[STREAMS]) / mean(rates[0]):.1%}")


def steps_a_second(client: Client, job: str, seconds: float) -> float:
    def next_report() -> tuple[int, float]:
        last = client.job(job).progress.step
        while (step := client.job(job).progress.step) == last:
            time.sleep(0.02)
        return step, time.perf_counter()

    first, start = next_report()
    time.sleep(seconds)
    last, end = next_report()
    return (last - first) / (end - start)


def main() -> None:
    parser = options_of(__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=4, help="Of each load.")
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    with temporary_service(options) as service:
        measure_start(service)
        with service.api() as api:
            for part in options.only:
                if part == "reads":
                    measure_reads(service, api, options.jobs, options.seconds)
                elif part == "streams":
                    measure_streams(service, api, options.seconds)
                else:
                    measure_job(service, options.seconds)
                print(f"\nThe API process now has {megabytes(api)}.")


if __name__ == "__main__":
    main()

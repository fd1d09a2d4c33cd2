"""Claims a second, with simulated workers that end each job as soon as they have it.

Each worker is a process with its own connection, and claims and publishes as a real one does.
"""

import multiprocessing
import statistics
import sys
import time
from multiprocessing.synchronize import Barrier

from service_setup import RESULT, SPEC, SUMMARY, Service, options_of, row, table, temporary_service

from hkd.resources import WeightsInfo
from hkd.team import ProjectSettings
from hkd_store import attempts, datasets, jobs, leases, projects
from hkd_store.folders import Written
from hkd_store.store import Store

STUDENT = WeightsInfo(architecture="resnet18", classes=SUMMARY.classes)
LOOKS = 50

Timing = tuple[float, float, str | None]
"""When a claim began and ended, and the job that it got."""


def fill(store: Store, names: list[str], count: int, limit: int | None) -> None:
    for name in names:
        projects.change(store, name, ProjectSettings(max_running_jobs=limit))
        dataset = datasets.add_source(store, name, None, "cifar10").id
        lease = leases.claim(store, "light", "benchmark")
        datasets.publish(store, lease, Written(leases.stage(store, lease, "shards"), 0), SUMMARY)
        for _ in range(count // len(names)):
            jobs.submit(store, name, SPEC.model_copy(update={"dataset": dataset}))


def work(store: Store, start: Barrier, results: multiprocessing.Queue, looks: int) -> None:
    """Until it has found nothing `looks` times."""
    timings: list[Timing] = []
    try:
        store.database.ping()
        start.wait(120)
        while looks:
            began = time.monotonic()
            lease = leases.claim(store, "training", multiprocessing.current_process().name)
            timings.append((began, time.monotonic(), lease and lease.subject))
            if lease:
                files = Written(leases.stage(store, lease, "artifacts"), 0)
                attempts.publish(store, lease, files, [], RESULT, STUDENT)
            else:
                looks -= 1
    finally:
        results.put(timings)


def race(service: Service, workers: int, looks: int) -> list[Timing]:
    service.settle()
    # A forked process must not share a connection.
    service.store.database.engine.dispose()
    fork = multiprocessing.get_context("fork")
    start, results = fork.Barrier(workers), fork.Queue()
    arguments = (service.store, start, results, looks)
    processes = [fork.Process(target=work, args=arguments) for _ in range(workers)]
    for process in processes:
        process.start()
    timings = [timing for _ in processes for timing in results.get()]
    for process in processes:
        process.join()
    if any(process.exitcode for process in processes):
        sys.exit("A worker failed.")
    return timings


def report(name: str, timings: list[Timing]) -> None:
    began, ended, _ = zip(*timings, strict=True)
    each = [1000 * (end - start) for start, end, _ in timings]
    rate, slow = len(timings) / (max(ended) - min(began)), statistics.quantiles(each, n=100)[-1]
    row(name, f"{rate:,.0f}", f"{statistics.median(each):.0f} ms", f"{slow:.0f} ms")


def main() -> None:
    parser = options_of(__doc__)
    parser.add_argument("--workers", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=2000, help="Queued for each row.")
    parser.add_argument("--history", type=int, default=100_000, help="Finished jobs beside them.")
    options = parser.parse_args()
    with temporary_service(options) as service:
        service.add_jobs(1, options.history)
        ten = [f"project-{number}" for number in range(10)]
        table(f"{options.workers} workers", "Claims a second", "Median", "99th percentile")
        for name, names, limit in (
            ("one project", ["default"], None),
            ("ten projects", ten, None),
            ("one project, with a limit on running jobs", ["default"], options.workers),
        ):
            fill(service.store, names, options.jobs, limit)
            claims = [timing for timing in race(service, options.workers, 1) if timing[2]]
            queued = options.jobs // len(names) * len(names)
            if not len(claims) == len({job for *_, job in claims}) == queued:
                sys.exit(f"{name}: {queued} jobs were claimed {len(claims)} times.")
            report(name, claims)
        report("an empty queue", race(service, options.workers, LOOKS))


if __name__ == "__main__":
    main()

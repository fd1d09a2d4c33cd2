"""Whether reads and claims slow down as finished jobs and their metrics pile up.

    python benchmarks/history.py [--jobs 100000] [--metrics 1000000] [--database-url URL]

It times the store, without HTTP, on a temporary SQLite file or on the empty database given.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import insert, text

from hkd.spec import parse_spec
from hkd_store import events, jobs, leases
from hkd_store.settings import Settings
from hkd_store.setup import migrate
from hkd_store.store import Store
from hkd_store.tables import DEFAULT_PROJECT as PROJECT
from hkd_store.tables import EventRow, JobRow, Table, TaskRow

SPEC = parse_spec({"dataset": "ds_0", "student": "resnet18", "method": "none"}).model_dump()
METRICS_A_JOB = 1000


def job_id(number: int) -> str:
    return f"job_{number:020x}"


def add(store: Store, table: type[Table], rows: Iterator[dict[str, Any]]) -> None:
    while batch := [row | {"project": PROJECT} for row in islice(rows, 10_000)]:
        with store.database.write() as session:
            session.execute(insert(table), batch)


def fill(store: Store, numbers: range, metrics: int) -> None:
    task = {"kind": "train", "lane": "training", "scope": "", "state": "succeeded"}
    job = {"status": "succeeded", "dataset_id": "ds_0", "request": SPEC, "spec": SPEC}
    metric = {"kind": "step", "phase": "distilling", "epoch": 1, "values": {"loss": 1}}
    add(store, TaskRow, (task | {"id": n, "subject": job_id(n)} for n in numbers))
    add(store, JobRow, (job | {"id": job_id(n), "task_id": n} for n in numbers))
    rows = (
        {"job_id": job_id(n), "seq": seq, "type": "metric", "measured": str(seq)}
        | {"data": metric | {"seq": seq, "step": seq}}
        for n in numbers[: metrics // METRICS_A_JOB]
        for seq in range(1, METRICS_A_JOB + 1)
    )
    add(store, EventRow, rows)
    with store.database.write() as session:
        session.execute(text("ANALYZE"))


def milliseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(200):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * median(times)


def measure(store: Store) -> dict[str, float]:
    calls: dict[str, Callable[[], object]] = {
        "one job": lambda: jobs.get(store, PROJECT, job_id(1)),
        "20 jobs": lambda: jobs.page(store, PROJECT, None, 20),
        "jobs of a rare status": lambda: jobs.page(store, PROJECT, None, 20, status="running"),
        "jobs of a rare dataset": lambda: jobs.page(store, PROJECT, None, 20, dataset="ds_1"),
        "100 metrics": lambda: events.metrics(store, PROJECT, job_id(1), 500, 100),
        "a claim on an empty queue": lambda: leases.claim(store, "training", "benchmark"),
    }
    return {name: milliseconds(call) for name, call in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--metrics", type=int, default=1_000_000)
    parser.add_argument("--database-url")
    options = parser.parse_args()
    with TemporaryDirectory() as home:
        settings = Settings(
            home=Path(home), database_url=options.database_url, broker_url=None, storage_url=None
        )
        migrate(settings)
        store = Store(settings)
        fill(store, range(1, 101), METRICS_A_JOB)
        few = measure(store)
        fill(store, range(101, options.jobs + 1), options.metrics)
        many = measure(store)
    print(f"| Median, ms | 100 jobs | {options.jobs:,} jobs |\n|---|---|---|")
    for name in few:
        print(f"| {name} | {few[name]:.2f} | {many[name]:.2f} |")


if __name__ == "__main__":
    main()

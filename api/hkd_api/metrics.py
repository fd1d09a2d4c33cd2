"""/metrics, for Prometheus."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, get_args

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector

from hkd.team import DeliveryStatus
from hkd_api.callers import ADMINISTRATOR
from hkd_api.dependencies import TheStore
from hkd_store import census, projects, tasks, workers
from hkd_store.store import Store
from hkd_store.tables import Kind, Outcome, now

router = APIRouter(tags=["administration"], dependencies=ADMINISTRATOR)


@router.get("/metrics", response_class=PlainTextResponse)
def scrape_metrics(store: TheStore) -> Response:
    """Of the whole service, whichever API process answers."""
    return Response(generate_latest(_Service(store)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Service(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        found, alive = census.take(self._store), workers.alive(self._store)
        stored = {(project.name,): project.stored_bytes for project in projects.every(self._store)}
        names, kinds = [name for (name,) in stored], get_args(Kind)
        outcomes, failures = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
        for tally in found.tallies:
            outcomes[tally.project, tally.kind, tally.outcome] += tally.total
            if tally.outcome == "failed":
                failures[tally.project, tally.kind, tally.code] += tally.total
        ages = {key: (now() - since).total_seconds() for key, since in found.oldest_queued.items()}
        rates = {(project,): rate for project, rate in found.images_per_second.items()}

        yield _family(
            "hkd_tasks",
            "Tasks that have not ended.",
            "project kind state",
            _zeros(names, kinds, tasks.LIVE) | found.live,
        )
        yield _family(
            "hkd_queue_age_seconds",
            "How long the oldest queued task has been queued.",
            "project kind",
            _zeros(names, kinds) | ages,
        )
        yield _family(
            "hkd_outcomes_total",
            "Tasks that ended, and attempts that crashed.",
            "project kind outcome",
            _zeros(names, kinds, get_args(Outcome)) | outcomes,
        )
        yield _family("hkd_failures_total", "Tasks that failed.", "project kind code", failures)
        yield _family("hkd_images_per_second", "Of running jobs.", "project", _zeros(names) | rates)
        yield _family("hkd_stored_bytes", "In storage.", "project", stored)
        yield _family(
            "hkd_webhook_deliveries",
            "Webhooks' messages of the last week.",
            "project status",
            _zeros(names, get_args(DeliveryStatus)) | found.deliveries,
        )
        yield GaugeMetricFamily("hkd_workers", "Workers that are alive.", len(alive))
        yield GaugeMetricFamily("hkd_gpus", "Their GPUs.", sum(len(it.gpus) for it in alive))


def _zeros(*labels: Any) -> dict[Any, float]:
    """Prometheus would miss the first rise of a series that began at one."""
    return dict.fromkeys(product(*labels), 0)


def _family(name: str, description: str, labels: str, values: Mapping[Any, float]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(name, description, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key, value)
    return family

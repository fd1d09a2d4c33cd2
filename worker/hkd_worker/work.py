"""Each kind of task, on the supervisor's side: its order, its reports and its publication."""

import hashlib
from pathlib import Path
from typing import Any, Protocol

from hkd.resources import Artifact, DatasetSummary, Result, WeightsInfo
from hkd.sources import parse_source
from hkd_core.memory import make_room
from hkd_core.weights.file import read_info
from hkd_store import attempts, datasets, folders, models, pretrained, projects
from hkd_store.tables import Document, Kind
from hkd_worker import cache
from hkd_worker.attempt import Attempt
from hkd_worker.orders import OUT_OF_MEMORY, CheckModel, Ingest, Interrupted, Order, Train


class Work(Protocol):
    def __init__(self, attempt: Attempt) -> None: ...

    @property
    def order(self) -> Order: ...

    def record(self, reports: list[Any]) -> None: ...

    def publish(self, result: Any) -> None: ...


class Ingestion:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        row, settings = attempt.do(datasets.claimed), attempt.store.settings
        roots = attempt.do(lambda store, lease: projects.import_roots(store, lease.project))
        self.order = Ingest(
            attempt.fetch_upload(row.upload)
            if row.upload
            else parse_source(str(row.source), roots),
            attempt.folder("out"),
            attempt.folder("work"),
            settings.limits,
        )

    def record(self, images_read: list[int]) -> None:
        self._attempt.do(datasets.report_progress, images_read[-1])

    def publish(self, summary: DatasetSummary) -> None:
        with self._attempt.stored("shards", _named_files(self.order.out)) as shards:
            self._attempt.do(datasets.publish, shards, summary)


class ModelCheck:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        row = attempt.do(models.claimed)
        self.order = CheckModel(
            attempt.fetch_upload(str(row.upload)),
            WeightsInfo.model_validate(row.weights_info),
            attempt.scratch / folders.WEIGHTS,
        )

    def record(self, reports: list[Any]) -> None:
        """A check takes seconds, and reports nothing."""

    def publish(self, info: WeightsInfo) -> None:
        with self._attempt.stored("weights", [(folders.WEIGHTS, self.order.out)]) as weights:
            self._attempt.do(models.publish, weights, info)


class Training:
    """The `load_` and `save_` methods answer those of the child's host."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._start = start = attempt.do(attempts.start)
        self._plan, self._checkpoint = start.plan, start.checkpoint
        self.order = Train(
            start.spec,
            attempt.fetch(start.dataset),
            {id: attempt.fetch(folder) / name for id, (folder, name) in start.weights.items()},
            attempt.folder("out"),
            attempt.folder("work"),
            cache.folder(attempt.store, attempt.lease.project),
            attempt.store.settings.cache_bytes,
        )

    def record(self, reports: list[attempts.Report]) -> None:
        shown = [self._attempt.for_users(it) if isinstance(it, str) else it for it in reports]
        self._attempt.do(attempts.record, shown)

    def load_plan(self) -> Document | None:
        return self._plan

    def save_plan(self, plan: Document) -> None:
        self._attempt.do(attempts.save_plan, plan)
        self._plan = plan

    def load_checkpoint(self) -> Path | None:
        return self._fetch(self._checkpoint, folders.CHECKPOINT)

    def save_checkpoint(self, file: Path) -> None:
        with self._attempt.stored("checkpoint", [(folders.CHECKPOINT, file)]) as checkpoint:
            self._attempt.do(attempts.save_checkpoint, checkpoint)
        self._checkpoint = checkpoint.prefix
        folders.collect(self._attempt.store)

    def load_shared(self, key: str) -> Path | None:
        folder = self._attempt.do(attempts.find_shared, self._start.digest, key)
        return self._fetch(folder, folders.SHARED)

    def save_shared(self, key: str, file: Path) -> None:
        with self._attempt.stored("shared", [(folders.SHARED, file)]) as shared:
            self._attempt.do(attempts.save_shared, self._start.digest, key, shared)

    def load_pretrained(self, name: str) -> Path | None:
        folder = self._attempt.do(lambda store, _: pretrained.find(store, name))
        return self._fetch(folder, folders.WEIGHTS)

    def after_memory_kill(self) -> Interrupted:
        """No crash, if the next attempt can take fewer images at a time."""
        if (room := make_room(self.order.scratch, self._plan)) is None:
            return OUT_OF_MEMORY
        self.save_plan(room.plan)
        return Interrupted(room.message, crashed=False)

    def publish(self, result: Result) -> None:
        files = _named_files(self.order.out)
        artifacts = [_describe(file) for _, file in files]
        student = read_info(self.order.out / attempts.STUDENT_WEIGHTS)
        with self._attempt.stored("artifacts", files) as folder:
            self._attempt.do(attempts.publish, folder, artifacts, result, student)

    def _fetch(self, folder: str | None, name: str) -> Path | None:
        return self._attempt.fetch(folder) / name if folder else None


WORK: dict[Kind, type[Work]] = {"ingest": Ingestion, "check_model": ModelCheck, "train": Training}


def _named_files(folder: Path) -> list[tuple[str, Path]]:
    return [(file.name, file) for file in sorted(folder.iterdir())]


def _describe(file: Path) -> Artifact:
    with file.open("rb") as content:
        sha256 = hashlib.file_digest(content, "sha256").hexdigest()
    return Artifact(name=file.name, bytes=file.stat().st_size, sha256=sha256)

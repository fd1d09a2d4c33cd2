"""Each kind of task, on the supervisor's side: its order, its reports and its publication."""

import functools
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from hkd.errors import HkdError, artifact_damaged
from hkd.resources import Artifact, DatasetSummary, Result, WeightsInfo
from hkd_core.memory import make_room
from hkd_core.weights.file import read_info
from hkd_store import attempts, datasets, exports, folders, models, pretrained, projects
from hkd_store.storage import Missing, sha256_of
from hkd_store.tables import Document, Kind
from hkd_worker import cache
from hkd_worker.attempt import Attempt
from hkd_worker.orders import (
    OUT_OF_MEMORY,
    AddFormats,
    CheckModel,
    Ingest,
    Interrupted,
    Order,
    Train,
)
from hkd_worker.sweeping import Measuring, Membership


class Work(Protocol):
    def __init__(self, attempt: Attempt) -> None: ...

    @property
    def order(self) -> Order: ...

    def record(self, reports: list[Any]) -> None: ...

    def publish(self, result: Any) -> None: ...


class Ingestion:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        store, row = attempt.store, attempt.do(datasets.claimed)
        self.order = Ingest(
            attempt.fetch_upload(row.upload)
            if row.upload
            else projects.allowed_source(store, row.project, str(row.source)),
            attempt.folder("out"),
            attempt.folder("work"),
            store.settings.limits,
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
    """The `load_`, `save_` and `discard_` methods answer those of the child's host."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._start = start = attempt.do(attempts.start)
        self._plan, self._checkpoints = start.plan, list(start.checkpoints)
        self._damaged: list[str] = []
        self._verified: dict[str, Path] = {}
        self.order = Train(
            start.spec,
            attempt.fetch(start.dataset),
            {id: attempt.fetch(folder) / name for id, (folder, name) in start.weights.items()},
            attempt.folder("out"),
            attempt.folder("work"),
            cache.folder(attempt.store, attempt.lease.project),
            attempt.store.settings.cache_bytes,
        )
        self._member = Membership(attempt, start.sweep, start.digest) if start.sweep else None
        if self._member:
            self._member.take_outputs()

    def record(self, reports: list[attempts.Report]) -> None:
        shown = [self._attempt.for_users(it) if isinstance(it, str) else it for it in reports]
        self._attempt.do(attempts.record, shown)
        if self._member:
            self._member.note_scores(reports)

    def load_plan(self) -> Document | None:
        return self._plan

    def save_plan(self, plan: Document) -> None:
        self._attempt.do(attempts.save_plan, plan)
        self._plan = plan

    def load_checkpoint(self) -> Path | None:
        while self._checkpoints:
            with suppress(Missing):
                return self._attempt.fetch(self._checkpoints[0]) / folders.CHECKPOINT
            self.record(["The checkpoint is gone, so the work since the one before is done again."])
            self.discard_checkpoint()
        return None

    def discard_checkpoint(self) -> None:
        """It stays in storage until the next is saved: the fault may be this machine's."""
        self._damaged.append(self._checkpoints.pop(0))

    def save_checkpoint(self, file: Path) -> None:
        with self._attempt.stored("checkpoint", [(folders.CHECKPOINT, file)]) as checkpoint:
            self._attempt.do(attempts.save_checkpoint, checkpoint, self._damaged)
        self._checkpoints = [checkpoint.prefix, *self._checkpoints[:1]]
        folders.collect(self._attempt.store)

    def load_shared(self, key: str) -> Path | None:
        if (row := self._attempt.do(attempts.find_shared, self._start.digest, key)) is None:
            return None
        if (file := self._intact(row.folder, folders.SHARED, row.sha256)) is None:
            self._attempt.do(attempts.discard_shared, row)
            self.record(["A stored file of the teacher is damaged, so it is made again."])
        return file

    def save_shared(self, key: str, file: Path) -> None:
        with self._attempt.stored("shared", [(folders.SHARED, file)]) as shared:
            self._attempt.do(attempts.save_shared, self._start.digest, key, shared, sha256_of(file))

    def load_pretrained(self, name: str) -> Path | None:
        if (row := self._attempt.do(lambda store, _: pretrained.find(store, name))) is None:
            return None
        if file := self._intact(row.folder, folders.WEIGHTS, row.sha256):
            return file
        raise HkdError(
            "weights_damaged",
            f"The stored weights {name} are damaged. An operator should run `hkd weights delete "
            f"{name}`, and pull or import them again. Then resume the job.",
        )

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
        if self._member:
            self._member.pass_outputs_on()
        with self._attempt.stored("artifacts", files) as folder:
            self._attempt.do(attempts.publish, folder, artifacts, result, student)

    def _intact(self, folder: str, name: str, sha256: str | None) -> Path | None:
        if folder not in self._verified:
            with suppress(Missing, FileNotFoundError):
                file = self._attempt.fetch(folder) / name
                if sha256 in (sha256_of(file), None):
                    self._verified[folder] = file
        return self._verified.get(folder)


class Exporting:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._start = start = attempt.do(exports.start)
        self._fetch = functools.cache(attempt.fetch)
        self._intact("preprocess.json")
        self.order = AddFormats(
            start.wanted,
            self._intact(attempts.STUDENT_WEIGHTS).parent,
            self._intact("report.json"),
            attempt.fetch(start.dataset) if start.dataset else None,
            attempt.folder("out"),
            attempt.folder("work"),
        )

    def record(self, reports: list[Any]) -> None:
        """It reports only that it is alive."""

    def publish(self, result: Result) -> None:
        files = _named_files(self.order.out)
        artifacts = [_describe(file) for _, file in files]
        with self._attempt.stored("artifacts", files) as folder:
            self._attempt.do(exports.publish, folder, artifacts, result)

    def _intact(self, name: str) -> Path:
        """Files made from damaged weights would pass every check, and carry the job's scores."""
        folder, sha256 = self._start.artifacts[name]
        with suppress(Missing, FileNotFoundError):
            if sha256_of(file := self._fetch(folder) / name) == sha256:
                return file
        raise artifact_damaged(name)


WORK: dict[Kind, type[Work]] = {
    "ingest": Ingestion,
    "check_model": ModelCheck,
    "screen": Measuring,
    "train": Training,
    "export": Exporting,
}


def _named_files(folder: Path) -> list[tuple[str, Path]]:
    return [(file.name, file) for file in sorted(folder.iterdir())]


def _describe(file: Path) -> Artifact:
    return Artifact(name=file.name, bytes=file.stat().st_size, sha256=sha256_of(file))

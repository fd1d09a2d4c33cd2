"""The schema. A change here needs a migration, which also converts the JSON that it affects."""

import secrets
import time
from datetime import UTC, datetime
from typing import Any, ClassVar, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from hkd.resources import JobStatus, Phase, UploadStatus
from hkd.team import DeliveryStatus

DEFAULT_PROJECT = "default"

Kind = Literal["ingest", "check_model", "screen", "train", "export"]
Lane = Literal["light", "training"]
TaskState = Literal["waiting", "queued", "running", "paused", "succeeded", "failed", "cancelled"]
Outcome = Literal["succeeded", "failed", "cancelled", "crashed"]
Document = dict[str, Any]

# SQLite numbers only a column declared INTEGER, which has 64 bits there.
Serial = BigInteger().with_variant(Integer(), "sqlite")


def now() -> datetime:
    return datetime.now(UTC)


def new_id(prefix: str) -> str:
    """Ids sort by time, so that a list's order and its cursor are the primary key."""
    return f"{prefix}_{time.time_ns() // 1000:013x}{secrets.token_hex(4)[:7]}"


class Moment(TypeDecorator[datetime]):
    """A time in UTC. SQLite drops the zone, and Postgres answers in the session's."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


class Table(DeclarativeBase):
    # Later migrations need a name for every constraint, and SQLite gives none.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: Text,
        int: BigInteger,
        float: Double,
        datetime: Moment,
        Literal: Text,
        Document: JSON(none_as_null=True),
        list[Document]: JSON(none_as_null=True),
        list[str]: JSON(none_as_null=True),
    }


class ProjectRow(Table):
    __tablename__ = "projects"

    id: Mapped[str] = mapped_column(primary_key=True)
    max_running_jobs: Mapped[int | None]
    max_queued_jobs: Mapped[int | None]
    max_stored_bytes: Mapped[int | None]
    import_roots: Mapped[list[str] | None]
    created_at: Mapped[datetime] = mapped_column(default=now)


class KeyRow(Table):
    __tablename__ = "keys"

    id: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str] = mapped_column(ForeignKey("projects.id"))
    name: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]


class WorkerRow(Table):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    scope: Mapped[str]
    host: Mapped[str]
    version: Mapped[str]
    devices: Mapped[int]
    gpus: Mapped[list[str]]
    alive_until: Mapped[float]
    """By `Clock`."""
    started_at: Mapped[datetime]


class TaskRow(Table):
    """A piece of background work. Its subject's row changes only under this row's lock."""

    __tablename__ = "tasks"
    __table_args__ = (
        # Holds live work alone, so that a claim never passes over history.
        Index(
            "ix_tasks_claimable",
            "lane",
            "scope",
            "project",
            "rank",
            "id",
            postgresql_where=text("claimable_at IS NOT NULL"),
            sqlite_where=text("claimable_at IS NOT NULL"),
        ),
        Index(None, "state", "project"),
        Index(None, "project", "lane", "claimed_at"),
        # A reused id would make an old lease good again.
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    project: Mapped[str] = mapped_column(ForeignKey("projects.id"))
    kind: Mapped[Kind]
    subject: Mapped[str]
    """The id of the dataset, model, sweep, job or export."""
    lane: Mapped[Lane]
    scope: Mapped[str]
    """Empty for any worker's work, or the one embedded worker that may claim it."""
    state: Mapped[TaskState]
    claimable_at: Mapped[float | None]
    """By `Clock`. While the task runs, this is when its lease expires."""
    fence: Mapped[int] = mapped_column(default=0)
    crashes: Mapped[int] = mapped_column(default=0)
    """Since the last checkpoint."""
    worker: Mapped[str | None]
    rank: Mapped[int] = mapped_column(server_default=text("0"))
    """Minus the job's priority, so that one ascending index gives the order of claims."""
    devices: Mapped[int] = mapped_column(server_default=text("1"))
    queued_at: Mapped[datetime | None]
    claimed_at: Mapped[float | None]
    """By `Clock`. A project's latest is its last turn."""
    created_at: Mapped[datetime] = mapped_column(default=now)


class TallyRow(Table):
    """Counts of how tasks and attempts ended. Deleting a task does not lower them."""

    __tablename__ = "tallies"

    project: Mapped[str] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    kind: Mapped[Kind] = mapped_column(primary_key=True)
    outcome: Mapped[Outcome] = mapped_column(primary_key=True)
    code: Mapped[str] = mapped_column(primary_key=True)
    """A failure's, or empty."""
    total: Mapped[int]


class DependencyRow(Table):
    """A live task needs another's outcome. The row goes when the needing task ends."""

    __tablename__ = "dependencies"

    task_id: Mapped[int] = mapped_column(ForeignKey("tasks.id"), primary_key=True)
    needs_id: Mapped[int] = mapped_column(ForeignKey("tasks.id"), primary_key=True, index=True)
    project: Mapped[str] = mapped_column(ForeignKey("projects.id"))


class FolderRow(Table):
    """A prefix in storage. It is listed here before its first file is written."""

    __tablename__ = "folders"
    __table_args__ = (Index(None, "state", "task_id"), Index(None, "project", "state"))

    prefix: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str | None] = mapped_column(ForeignKey("projects.id"))
    """None for pretrained weights, which are every project's."""
    state: Mapped[Literal["staged", "kept", "dropped"]]
    task_id: Mapped[int | None]
    """The task whose attempt writes it; none for an upload."""
    bytes: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[datetime] = mapped_column(default=now)


class Subject(Table):
    """What the subjects of tasks have in common. A lookup by id has to name the project."""

    __abstract__ = True
    noun: ClassVar[str]

    project: Mapped[str] = mapped_column(ForeignKey("projects.id"), primary_key=True, sort_order=-1)
    id: Mapped[str] = mapped_column(primary_key=True, sort_order=-1)
    task_id: Mapped[int] = mapped_column(ForeignKey("tasks.id"), unique=True)
    folder: Mapped[str | None]
    """What its task published: shards, a weights file or artifacts."""
    error: Mapped[Document | None]
    created_at: Mapped[datetime] = mapped_column(default=now)


class DatasetRow(Subject):
    __tablename__ = "datasets"
    __table_args__ = (Index(None, "project", "digest"), Index(None, "project", "fingerprint"))
    noun = "dataset"

    name: Mapped[str | None]
    status: Mapped[UploadStatus]
    source: Mapped[str | None]
    upload: Mapped[str | None]
    """The folder with the archive, until it has been ingested."""
    fingerprint: Mapped[str | None]
    """The archive's hash, with the version of hkd that took it."""
    images_read: Mapped[int] = mapped_column(default=0)
    digest: Mapped[str | None]
    summary: Mapped[Document | None]


class ModelRow(Subject):
    __tablename__ = "models"
    noun = "model"

    name: Mapped[str | None]
    status: Mapped[UploadStatus]
    upload: Mapped[str | None]
    """The folder with the user's file, until it has been converted."""
    weights_info: Mapped[Document]


class SweepRow(Subject):
    """Its task measures the students and adds the jobs. Its folder has the teacher's outputs."""

    __tablename__ = "sweeps"
    __table_args__ = (UniqueConstraint("project", "idempotency_key"),)
    noun = "sweep"

    idempotency_key: Mapped[str | None]
    request: Mapped[Document]
    places: Mapped[int]
    """That it holds in the project's queue, until its jobs take them."""
    screening: Mapped[Document | None]
    footprints: Mapped[Document] = mapped_column(default=dict)
    """By job."""
    outputs: Mapped[Document] = mapped_column(default=dict)
    """The bytes of each file in its folder."""
    cancelled: Mapped[bool] = mapped_column(default=False)
    screened_at: Mapped[datetime | None]
    """When its task ended, in any way."""


class JobRow(Subject):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "project", "status", "id"),
        Index(None, "project", "dataset_id", "id"),
        Index(None, "project", "sweep"),
        UniqueConstraint("project", "idempotency_key"),
    )
    noun = "job"

    status: Mapped[JobStatus]
    dataset_id: Mapped[str]
    """No foreign key: a finished job outlives its dataset."""
    idempotency_key: Mapped[str | None]
    request: Mapped[Document]
    """The spec as it was submitted."""
    spec: Mapped[Document]
    """The spec with its defaults. It is final once all that the job needs is ready."""
    pausing: Mapped[bool] = mapped_column(default=False, server_default=false())
    phase: Mapped[Phase | None]
    progress: Mapped[Document] = mapped_column(default=dict)
    attempt: Mapped[int] = mapped_column(default=0)
    plan: Mapped[Document | None]
    checkpoint: Mapped[str | None]
    """The folder with the latest checkpoint, which an earlier attempt may have written."""
    previous_checkpoint: Mapped[str | None]
    """The one before it, in case the latest is damaged."""
    result: Mapped[Document | None]
    artifacts: Mapped[list[Document]] = mapped_column(default=list)
    weights_info: Mapped[Document | None]
    last_event: Mapped[int] = mapped_column(default=0)
    """Numbers the events. A global serial would commit out of order, and streams would skip."""
    progress_event: Mapped[int | None]
    """The status event that told only of progress, and that the next one replaces."""
    sweep: Mapped[str | None]
    curve: Mapped[list[Document] | None]
    """In a sweep: the `share` of its epochs and the `score` of each new best on `val`."""
    stopped: Mapped[str | None]
    """Why its sweep stopped it."""
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

    @property
    def checkpoints(self) -> list[str]:
        """Latest first."""
        return [folder for folder in (self.checkpoint, self.previous_checkpoint) if folder]

    def folder_of(self, artifact: Document) -> str:
        """One that an export added names its own."""
        return str(artifact.get("folder", self.folder))


class ExportRow(Subject):
    """Its status is its task's state."""

    __tablename__ = "exports"
    __table_args__ = (Index(None, "project", "job_id", "id"),)
    noun = "export"

    job_id: Mapped[str]
    request: Mapped[Document]


class EventRow(Table):
    __tablename__ = "events"
    __table_args__ = (
        ForeignKeyConstraint(
            ["project", "job_id"], ["jobs.project", "jobs.id"], ondelete="CASCADE"
        ),
        UniqueConstraint("project", "job_id", "measured"),
    )

    project: Mapped[str] = mapped_column(primary_key=True)
    job_id: Mapped[str] = mapped_column(primary_key=True)
    seq: Mapped[int] = mapped_column(primary_key=True)
    type: Mapped[Literal["status", "metric", "log"]]
    measured: Mapped[str | None]
    """A metric's `Measurement.identity`."""
    data: Mapped[Document]
    created_at: Mapped[datetime] = mapped_column(default=now)


class SharedFileRow(Table):
    """A file that one job keeps for later jobs on the same data: an adapted teacher, say."""

    __tablename__ = "shared_files"

    project: Mapped[str] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    digest: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    folder: Mapped[str]
    sha256: Mapped[str | None]
    """None for a file that was stored under the first schema."""
    created_at: Mapped[datetime] = mapped_column(default=now)


class PretrainedRow(Table):
    """Weights that timm publishes, which the operator has stored for all workers."""

    __tablename__ = "pretrained"

    name: Mapped[str] = mapped_column(primary_key=True)
    """`architecture.tag`"""
    folder: Mapped[str]
    bytes: Mapped[int]
    sha256: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)


class WebhookRow(Table):
    __tablename__ = "webhooks"

    id: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str] = mapped_column(ForeignKey("projects.id"), index=True)
    url: Mapped[str]
    secret: Mapped[str]
    """Not hashed, since it signs."""
    created_at: Mapped[datetime] = mapped_column(default=now)


class DeliveryRow(Table):
    """One message to one webhook. It outlives its job."""

    __tablename__ = "deliveries"
    __table_args__ = (Index(None, "webhook_id", "id"), Index(None, "status", "due_at"))

    id: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str] = mapped_column(ForeignKey("projects.id"))
    webhook_id: Mapped[str] = mapped_column(ForeignKey("webhooks.id", ondelete="CASCADE"))
    job_id: Mapped[str]
    body: Mapped[str]
    status: Mapped[DeliveryStatus]
    tries: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float]
    """By `Clock`."""
    error: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)

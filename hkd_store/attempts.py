"""What a running job reads and writes. Every write is fenced by its lease."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sqlalchemy import delete

from hkd.resources import Artifact, Measurement, Phase, Progress, Result, WeightsInfo
from hkd.spec import JobSpec, parse_spec
from hkd_store import events, folders, inputs, leases, tasks
from hkd_store.folders import Written
from hkd_store.leases import Lease
from hkd_store.store import Store
from hkd_store.tables import Document, JobRow, ModelRow, SharedFileRow

STUDENT_WEIGHTS = "student.safetensors"

Report = tuple[Phase, Progress] | Measurement | str
"""Progress, a metric or a log line."""


@dataclass(frozen=True)
class Start:
    """All that an attempt begins from. Files are given by their folders in storage."""

    spec: JobSpec
    dataset: str
    digest: str
    weights: dict[str, tuple[str, str]]
    """For each model or job that the spec names, the folder and the file's name."""
    plan: Document | None
    checkpoints: list[str]
    """Latest first."""
    sweep: str | None


def start(store: Store, lease: Lease) -> Start:
    with leases.held(store, lease) as (session, _):
        job = session.get_one(JobRow, lease.key)
        spec = parse_spec(job.spec)
        named = inputs.gather(session, lease.project, spec)
    folder, digest = str(named.dataset.folder), str(named.dataset.digest)
    return Start(spec, folder, digest, weights_of(named), job.plan, job.checkpoints, job.sweep)


def weights_of(named: inputs.Inputs) -> dict[str, tuple[str, str]]:
    return {
        id: (str(row.folder), folders.WEIGHTS if isinstance(row, ModelRow) else STUDENT_WEIGHTS)
        for id, row in named.weights.items()
    }


def record(store: Store, lease: Lease, reports: Iterable[Report]) -> None:
    with leases.held(store, lease) as (session, _):
        job = session.get_one(JobRow, lease.key)
        for report in reports:
            if isinstance(report, Measurement):
                events.add_metric(session, job, report)
            elif isinstance(report, str):
                events.add_log(session, job, report)
            else:
                phase, progress = report
                same_phase = phase == job.phase
                job.phase, job.progress = phase, progress.model_dump(mode="json")
                events.add_status(session, job, progress_only=same_phase)


def save_plan(store: Store, lease: Lease, plan: Document) -> None:
    with leases.held(store, lease) as (session, _):
        session.get_one(JobRow, lease.key).plan = plan


def save_checkpoint(
    store: Store, lease: Lease, checkpoint: Written, damaged: Collection[str] = ()
) -> None:
    """Of the earlier ones, the latest that is not `damaged` stays."""
    with leases.held(store, lease) as (session, task):
        job = session.get_one(JobRow, lease.key)
        # A commit whose answer was lost is sent again.
        if job.checkpoint != checkpoint.prefix:
            previous = next((it for it in job.checkpoints if it not in damaged), None)
            folders.drop(session, *(it for it in job.checkpoints if it != previous))
            job.previous_checkpoint = previous
            job.checkpoint, task.crashes = folders.keep(session, checkpoint), 0


def find_shared(store: Store, lease: Lease, digest: str, key: str) -> SharedFileRow | None:
    with store.database.read() as session:
        return session.get(SharedFileRow, (lease.project, digest, key))


def discard_shared(store: Store, lease: Lease, file: SharedFileRow) -> None:
    """Another job may have replaced it already, and that one's file stays."""
    with leases.held(store, lease, lock_project=True) as (session, _):
        same = delete(SharedFileRow).filter_by(project=lease.project, folder=file.folder)
        session.execute(same)
        folders.drop(session, file.folder)


def save_shared(
    store: Store, lease: Lease, digest: str, key: str, file: Written, sha256: str
) -> None:
    """The first file under a key stays, since another job may be reading it."""
    with leases.held(store, lease, lock_project=True) as (session, _):
        if session.get(SharedFileRow, (lease.project, digest, key)) is None:
            row = SharedFileRow(project=lease.project, digest=digest, key=key, sha256=sha256)
            row.folder = folders.keep(session, file)
            session.add(row)


def publish(
    store: Store,
    lease: Lease,
    files: Written,
    artifacts: list[Artifact],
    result: Result,
    student: WeightsInfo,
) -> None:
    with leases.held(store, lease, lock_project=True) as (session, task):
        job = session.get_one(JobRow, lease.key)
        folders.drop(session, *job.checkpoints)
        job.checkpoint = job.previous_checkpoint = None
        job.folder = folders.keep(session, files)
        job.artifacts = [artifact.model_dump() for artifact in artifacts]
        job.result = result.model_dump(mode="json")
        job.weights_info = student.model_dump(mode="json")
        tasks.succeed(session, task)

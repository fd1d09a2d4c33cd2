"""A sweep's own task: a worker measures its students, and those that fit become jobs."""

from dataclasses import dataclass
from math import prod

from sqlalchemy.orm import Session

from hkd.resources import Failure
from hkd.spec import JobSpec, height_width
from hkd.sweeps import Dropped, Footprint, Screening, SweepSpec, parse_sweep
from hkd_store import inputs, jobs, leases, lineup, pretrained, tasks
from hkd_store.leases import Lease
from hkd_store.store import Store
from hkd_store.tables import SweepRow


@dataclass(frozen=True)
class Candidate:
    """A student, with a job for each method."""

    requests: list[JobSpec]
    resolved: list[JobSpec]
    named: inputs.Inputs


def candidates(
    store: Store, session: Session, project: str, spec: SweepSpec
) -> tuple[list[Candidate], list[Dropped]]:
    def check(requests: list[JobSpec]) -> Candidate:
        named = inputs.gather(session, project, requests[0])
        resolved = [named.resolve(request) for request in requests]
        for job in resolved:
            pretrained.check_job(job, store.settings.allowed_weights)
        return Candidate(requests, resolved, named)

    return spec.sift(check)


def start(store: Store, lease: Lease) -> tuple[SweepSpec, list[Candidate], list[Dropped]]:
    with leases.held(store, lease) as (session, _):
        spec = parse_sweep(session.get_one(SweepRow, lease.key).request)
        return spec, *candidates(store, session, lease.project, spec)


def publish(
    store: Store, lease: Lease, screening: Screening, fitting: list[tuple[Candidate, Footprint]]
) -> None:
    with leases.held(store, lease, lock_project=True) as (session, task):
        sweep = session.get_one(SweepRow, lease.key)
        sweep.screening = screening.model_dump(mode="json")
        if not fitting:
            tasks.fail(session, task, _nothing_fits(screening))
            return
        planned = [(job, size, it.named) for it, size in fitting for job in it.requests]
        planned.sort(key=lambda job: lineup.place(*job[:2]))
        teacher_size = _teacher_size([student.resolved[0] for student, _ in fitting])
        footprints, has_leader = {}, False
        for request, footprint, named in planned:
            if request.teacher and teacher_size:
                request.teacher.image_size = teacher_size
            taught = request.method.name != "none"
            job = jobs.add(
                session, task.scope, request, named, sweep=sweep.id, held=taught and has_leader
            )
            has_leader |= taught
            footprints[job.id] = footprint.model_dump()
        sweep.footprints = footprints
        tasks.succeed(session, task)


def _teacher_size(specs: list[JobSpec]) -> int | tuple[int, int] | None:
    """Left to follow each student's size, the teacher would be adapted once for each."""
    sizes = {spec.teacher.image_size for spec in specs if spec.teacher and spec.teacher.image_size}
    return max(sizes, key=lambda size: prod(height_width(size))) if len(sizes) > 1 else None


def _nothing_fits(screening: Screening) -> Failure:
    reasons = " ".join(f"{it.student}: {it.reason}" for it in screening.dropped[:10])
    return Failure(
        code="no_student_fits",
        message=f"budget: every student was dropped. {reasons} Raise the budget, name smaller "
        "students, lower training.image_size, or add int8 to export.formats.",
    )

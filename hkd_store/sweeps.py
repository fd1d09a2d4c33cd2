"""What users do with sweeps."""

from sqlalchemy.orm import Session

from hkd.errors import Conflict
from hkd.resources import Page
from hkd.spec import parse_spec
from hkd.sweeps import Sweep, SweepSpec, parse_sweep
from hkd_store import folders, jobs, leaderboard, lineup, pages, screenings, subjects, tasks
from hkd_store.leaderboard import show
from hkd_store.store import Store
from hkd_store.tables import SweepRow, new_id

_ENDED = ("succeeded", "failed", "cancelled")


def submit(
    store: Store, project: str, spec: SweepSpec, idempotency_key: str | None = None
) -> Sweep:
    with store.database.write() as session:
        subjects.lock_project(session, project)
        earlier = subjects.submitted_before(
            session, SweepRow, project, idempotency_key, spec, parse_sweep
        )
        if earlier:
            return show(session, earlier)
        id, (places, needs) = new_id("swp"), _admit(store, session, project, spec)
        task = tasks.add(session, project, "screen", id, store.scope, needs, priority=spec.priority)
        sweep = SweepRow(
            project=project,
            id=id,
            task_id=task.id,
            idempotency_key=idempotency_key,
            request=spec.model_dump(mode="json"),
            places=places,
        )
        session.add(sweep)
        session.flush()
        return show(session, sweep)


def _admit(store: Store, session: Session, project: str, spec: SweepSpec) -> tuple[int, set[int]]:
    """The places that it takes in the queue, and the tasks that it needs."""
    students, _ = screenings.candidates(store, session, project, spec)
    places = sum(len(student.requests) for student in students)
    jobs.admit(store, session, project, students[0].resolved[0], places)
    return places, {task_id for student in students for task_id in student.named.task_ids}


def get(store: Store, project: str, id: str) -> Sweep:
    with store.database.read() as session:
        return show(session, subjects.find(session, SweepRow, project, id))


def page(store: Store, project: str, after: str | None, limit: int) -> Page[Sweep]:
    with store.database.read() as session:
        rows, following = pages.newest_first(session, SweepRow, after, limit, project=project)
        return Page(items=[show(session, row) for row in rows], next=following)


def cancel(store: Store, project: str, id: str) -> Sweep:
    """Jobs that have succeeded stay on the leaderboard."""
    with store.database.write() as session:
        sweep, own = subjects.find_locked(session, SweepRow, project, id)
        every = [own, *(task for _, task in lineup.members(session, project, id))]
        live = [task for task in every if task.state in tasks.LIVE]
        if not live and (status := show(session, sweep).status) != "cancelled":
            raise subjects.finished(sweep, status, "cancel")
        sweep.cancelled = True
        # Those that wait go first, or the end of the job ahead would queue them.
        for task in sorted(live, key=lambda task: task.state != "waiting"):
            subjects.lock_task(session, task.id)
            # A running job has gone on reporting since it was read.
            session.refresh(subjects.of_task(session, task))
            tasks.cancel(session, task)
        shown = show(session, sweep)
    folders.collect(store)
    return shown


def resume(store: Store, project: str, id: str) -> Sweep:
    """All that is paused, failed or cancelled, but for the jobs that were stopped as losers."""
    with store.database.write() as session:
        sweep, own = subjects.find_locked(session, SweepRow, project, id)
        idle = [
            (job, task)
            for job, task in lineup.members(session, project, id)
            if task.state in tasks.RESUMABLE and not leaderboard.is_stopped(job)
        ]
        with jobs.inputs_needed(id):
            if own.state in tasks.RESUMABLE:
                sweep.places, needs = _admit(store, session, project, parse_sweep(sweep.request))
                tasks.restart(session, own, store.scope, needs)
                sweep.screening = sweep.screened_at = None
            elif idle:
                _resume_jobs(store, session, idle)
            elif (status := show(session, sweep).status) in _ENDED:
                raise subjects.finished(sweep, status, "resume")
        sweep.cancelled, sweep.error = False, None
        return show(session, sweep)


def _resume_jobs(store: Store, session: Session, idle: list[lineup.Member]) -> None:
    """In their lineup, since the teacher may have yet to be adapted."""
    for left, (job, task) in zip(range(len(idle), 0, -1), idle, strict=True):
        jobs.admit(store, session, job.project, parse_spec(job.spec), places=left)
        tasks.resume(session, task, job, store.scope, held=lineup.is_taught(job))
    tasks.advance_sweep(session, job)


def delete(store: Store, project: str, id: str) -> None:
    """With its jobs."""
    with store.database.write() as session:
        sweep, task = subjects.find_locked(session, SweepRow, project, id)
        if (status := show(session, sweep).status) not in _ENDED:
            raise Conflict(
                "sweep_not_finished", f"id: {id} is {status}. POST /sweeps/{id}/cancel first."
            )
        for job, _ in lineup.members(session, project, id):
            jobs.remove(session, project, job.id)
        tasks.delete_with_subject(session, task, sweep)
    folders.collect(store)

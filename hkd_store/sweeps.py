"""What users do with sweeps."""

from sqlalchemy import select

from hkd.errors import Conflict
from hkd.resources import Page
from hkd.sweeps import Sweep, SweepSpec, parse_sweep
from hkd_store import folders, jobs, lineup, pages, screenings, subjects, tasks
from hkd_store.leaderboard import show
from hkd_store.store import Store
from hkd_store.tables import SweepRow, new_id

_ENDED = ("succeeded", "failed", "cancelled")


def submit(
    store: Store, project: str, spec: SweepSpec, idempotency_key: str | None = None
) -> Sweep:
    with store.database.write() as session:
        subjects.lock_project(session, project)
        same_key = select(SweepRow).filter_by(project=project, idempotency_key=idempotency_key)
        if idempotency_key is not None and (earlier := session.scalar(same_key)):
            if parse_sweep(earlier.request).model_dump() != spec.model_dump():
                raise jobs.key_reused(earlier)
            return show(session, earlier)
        students, _ = screenings.candidates(store, session, project, spec)
        places = sum(len(student.requests) for student in students)
        jobs.admit(store, session, project, students[0].resolved[0], places)
        id = new_id("swp")
        needs = {task_id for student in students for task_id in student.named.task_ids}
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
            raise Conflict(
                "sweep_finished",
                f"id: {id} has ended with the status {status}, so there is nothing to cancel.",
            )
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

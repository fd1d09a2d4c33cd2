"""What queued jobs are waiting for. It is worked out when asked, so it is never stale."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from hkd.resources import Wait
from hkd_store import quotas, workers
from hkd_store.tables import DependencyRow, JobRow, ProjectRow, TaskRow


def explain(session: Session, task_ids: Collection[int]) -> dict[int, Wait]:
    """For tasks of one project."""
    tasks = (
        session.scalars(select(TaskRow).where(TaskRow.id.in_(task_ids))).all() if task_ids else []
    )
    if not tasks:
        return {}
    unmet = (
        select(DependencyRow.task_id, TaskRow)
        .join(TaskRow, TaskRow.id == DependencyRow.needs_id)
        .where(DependencyRow.task_id.in_(task_ids), TaskRow.state != "succeeded")
        # The last wins: a dataset, before a model.
        .order_by(TaskRow.kind)
    )
    needs = dict(session.execute(unmet).all())
    project = session.get_one(ProjectRow, tasks[0].project)
    may_run, offered = quotas.may_run_more(session, project), workers.most_devices(session)

    def wait_of(task: TaskRow) -> Wait:
        if needed := needs.get(task.id):
            return Wait(
                reason="dataset" if needed.kind == "ingest" else "model",
                message=f"{needed.subject} has yet to be read."
                + ("" if needed.scope in offered else " No worker is running."),
            )
        if task.state == "waiting" and (sweep := _sweep_of(session, task)):
            return Wait(reason="sweep", message=f"Another job of {sweep} prepares the teacher.")
        if task.scope not in offered:
            return Wait(reason="no_worker", message="No worker is running.")
        if task.devices > offered[task.scope]:
            return Wait(
                reason="devices",
                message=f"It needs a worker with {task.devices} devices, and the largest has "
                f"{offered[task.scope]}.",
            )
        if not may_run:
            return Wait(
                reason="project_limit",
                message=f"The project {project.id} is at its limit of "
                f"{project.max_running_jobs} running.",
            )
        return Wait(reason="turn", message="It is waiting for its turn on a worker.")

    return {task.id: wait_of(task) for task in tasks}


def _sweep_of(session: Session, task: TaskRow) -> str | None:
    return session.scalar(select(JobRow.sweep).filter_by(task_id=task.id))

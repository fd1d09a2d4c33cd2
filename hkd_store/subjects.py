"""Finding and locking datasets, models, sweeps, jobs and exports."""

import re
from collections.abc import Callable
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from hkd.errors import Conflict, NotFound
from hkd.section import Section
from hkd_store.tables import (
    DatasetRow,
    ExportRow,
    JobRow,
    Kind,
    ModelRow,
    ProjectRow,
    Subject,
    SweepRow,
    TaskRow,
)

ID = r"^[a-z]+_[0-9a-f]+$"
_TABLES: dict[Kind, type[Subject]] = {
    "ingest": DatasetRow,
    "check_model": ModelRow,
    "screen": SweepRow,
    "train": JobRow,
    "export": ExportRow,
}


def lock_project(session: Session, project: str) -> ProjectRow:
    """Taken first by whatever adds, ends or deletes work, so that none of those can race.

    Renewals and progress do without it, and so do claims unless running jobs are limited. The
    order of locks is project, task, subject.
    """
    return session.get_one(ProjectRow, project, with_for_update={"key_share": True})


def lock_task(session: Session, task_id: int) -> TaskRow:
    return session.get_one(
        TaskRow, task_id, with_for_update={"key_share": True}, populate_existing=True
    )


def of_task(session: Session, task: TaskRow) -> Subject:
    return session.get_one(_TABLES[task.kind], (task.project, task.subject))


def find[Row: Subject](
    session: Session, table: type[Row], project: str, id: str, field: str = "id"
) -> Row:
    # Postgres raises an error for some text, a NUL for one, where it should find nothing.
    row = session.get(table, (project, id)) if re.fullmatch(ID, id) else None
    if row is None:
        raise NotFound(
            f"{table.noun}_not_found",
            f"{field}: there is no {table.noun} {id[:200]!r}. GET /{table.noun}s lists their ids.",
        )
    return row


def find_locked[Row: Subject](
    session: Session, table: type[Row], project: str, id: str
) -> tuple[Row, TaskRow]:
    lock_project(session, project)
    row = find(session, table, project, id)
    task = lock_task(session, row.task_id)
    session.refresh(row)
    return row, task


def submitted_before[Row: (JobRow, SweepRow)](
    session: Session,
    table: type[Row],
    project: str,
    key: str | None,
    spec: Section,
    parse: Callable[[Any], Section],
) -> Row | None:
    """What the idempotency key has already made, which must have been asked for by `spec`."""
    if key is None:
        return None
    earlier = session.scalar(select(table).filter_by(project=project, idempotency_key=key))
    if earlier and parse(earlier.request).model_dump() != spec.model_dump():
        raise Conflict(
            "idempotency_key_reused",
            f"Idempotency-Key: it was used for {earlier.id}, which has another spec. "
            f"Use a new key for a new {earlier.noun}.",
        )
    return earlier


def finished(row: Subject, status: str, action: str) -> Conflict:
    return Conflict(
        f"{row.noun}_finished",
        f"id: {row.id} has ended with the status {status}, so there is nothing to {action}.",
    )

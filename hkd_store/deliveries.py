"""Webhooks' outbox. A message is added in the transaction that ends its job, so none is lost."""

import json
from dataclasses import dataclass, field
from datetime import timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from hkd.resources import Job
from hkd_store.database import Clock, clock
from hkd_store.store import Store
from hkd_store.tables import DeliveryRow, WebhookRow, new_id, now

RETRY_SECONDS = (5, 60, 300, 1800, *(hours * 3600 for hours in (2, 5, 10, 24, 24)))
# After this, a try whose process died is made again.
CLAIM_SECONDS = 60
KEPT = timedelta(days=7)


@dataclass(frozen=True)
class Message:
    id: str
    job_id: str
    tries: int
    """This one included."""
    body: str
    url: str = field(repr=False)
    secret: str = field(repr=False)


def announce(session: Session, project: str, job: Job) -> None:
    webhooks = session.scalars(select(WebhookRow.id).filter_by(project=project)).all()
    data = job.model_dump(mode="json")
    body = json.dumps({"type": f"job.{job.status}", "timestamp": data["finished_at"], "data": data})
    session.add_all(
        DeliveryRow(
            id=new_id("msg"),
            project=project,
            webhook_id=webhook,
            job_id=job.id,
            body=body,
            status="pending",
            due_at=0,
        )
        for webhook in webhooks
    )


def claim_due(store: Store, most: int) -> list[Message]:
    due = (
        select(DeliveryRow, WebhookRow)
        .join(WebhookRow)
        .where(DeliveryRow.status == "pending", DeliveryRow.due_at <= Clock())
        .order_by(DeliveryRow.due_at)
        .limit(most)
        .with_for_update(of=DeliveryRow, skip_locked=True)
    )
    messages = []
    with store.database.write() as session:
        for row, to in session.execute(due).all():
            row.tries, row.due_at = row.tries + 1, clock(session) + CLAIM_SECONDS
            messages.append(Message(row.id, row.job_id, row.tries, row.body, to.url, to.secret))
    return messages


def settle(store: Store, message: Message, error: str | None, *, retry: bool = True) -> None:
    """Record a try, unless a later one has begun. `error` is None if it was delivered."""
    this_try = update(DeliveryRow).filter_by(id=message.id, tries=message.tries)
    with store.database.write() as session:
        if error is None:
            change = this_try.values(status="delivered")
        elif retry and message.tries <= len(RETRY_SECONDS):
            change = this_try.values(due_at=clock(session) + RETRY_SECONDS[message.tries - 1])
        else:
            change = this_try.values(status="failed")
        session.execute(change.values(error=error))


def forget_old(store: Store) -> None:
    with store.database.write() as session:
        session.execute(delete(DeliveryRow).where(DeliveryRow.created_at < now() - KEPT))

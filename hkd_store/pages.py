"""Pages of rows whose ids sort by time."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session
from sqlalchemy.orm.interfaces import ORMOption

from hkd_store.tables import DeliveryRow, KeyRow, Subject, WebhookRow


def newest_first[Row: Subject | KeyRow | WebhookRow | DeliveryRow](
    session: Session,
    table: type[Row],
    after: str | None,
    limit: int,
    options: Sequence[ORMOption] = (),
    **filters: str | None,
) -> tuple[Sequence[Row], str | None]:
    """A page and the cursor of the next. A filter that is None does not apply."""
    given = {column: value for column, value in filters.items() if value is not None}
    query = select(table).options(*options).filter_by(**given)
    if after is not None:
        query = query.where(table.id < after)
    rows = session.scalars(query.order_by(table.id.desc()).limit(limit + 1)).all()
    return rows[:limit], rows[limit - 1].id if len(rows) > limit else None

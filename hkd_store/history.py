"""A job's past in a size that can be drawn, for work that does not grow with its steps."""

import math
from itertools import pairwise
from typing import get_args

from sqlalchemy import ColumnElement, ScalarSelect, and_, literal, select
from sqlalchemy.orm import Session, aliased

from hkd.resources import Metric, Phase, Resource
from hkd_store import subjects
from hkd_store.store import Store
from hkd_store.tables import EventRow, JobRow

LOG_LINES = 200


class History(Resource):
    seq: int
    """The job's last event. Send it as `Last-Event-ID` to follow on from here."""
    metrics: list[Metric]
    """Oldest first. A long phase gives an even sample, with its latest step and epoch."""
    log: list[str]
    """The latest lines."""


def thinned(store: Store, project: str, id: str, points: int) -> History:
    with store.database.read() as session:
        job = subjects.find(session, JobRow, project, id)
        epochs = [found for phase in get_args(Phase) if (found := _epochs(session, job, phase))]
        picked = {seq for phase in epochs for seq in phase[:: -math.ceil(len(phase) / points)]}
        # Each phase is thinned by itself, or a short one would vanish beside a long one.
        for after, last in pairwise(sorted({0, *(phase[-1] for phase in epochs), job.last_event})):
            picked.update(_every(session, job, after, last, math.ceil((last - after) / points)))
        picked.update(_latest_lines(session, job))
        # On Postgres, each statement may see events that came after the job was read.
        wanted = EventRow.seq.in_([seq for seq in picked if seq <= job.last_event])
        query = select(EventRow.type, EventRow.data).where(_of(job), wanted)
        rows = session.execute(query.order_by(EventRow.seq)).all()
    return History(
        seq=job.last_event,
        metrics=[Metric.model_validate(data) for type, data in rows if type == "metric"],
        log=[data["message"] for type, data in rows if type == "log"],
    )


def _of(job: JobRow, event: type[EventRow] = EventRow) -> ColumnElement[bool]:
    return and_(event.project == job.project, event.job_id == job.id)


def _epochs(session: Session, job: JobRow, phase: Phase) -> list[int]:
    # A range of the index of identities, which holds `PHASE/epoch/N` under any collation.
    named = EventRow.measured.between(f"{phase}/e", f"{phase}/f")
    return sorted(session.scalars(select(EventRow.seq).where(_of(job), named)))


def _every(session: Session, job: JobRow, after: int, last: int, stride: int) -> list[int]:
    """Metrics at least `stride` events apart, back from `last`: one probe of the index each."""

    def latest(most: ColumnElement[int]) -> ScalarSelect[int]:
        event = aliased(EventRow)
        found = select(event.seq).where(_of(job, event), event.seq > after, event.seq <= most)
        found = found.where(event.type == "metric").correlate_except(event)
        return found.order_by(event.seq.desc()).limit(1).scalar_subquery()

    # A phase ends with an epoch, and its last step is the metric before that.
    hops = select(latest(latest(literal(last)) - 1).label("seq")).cte(recursive=True)
    hops = hops.union_all(select(latest(hops.c.seq - stride)).where(hops.c.seq.is_not(None)))
    found = session.scalars(select(hops.c.seq).union_all(select(latest(literal(last)))))
    return [seq for seq in found if seq is not None]


def _latest_lines(session: Session, job: JobRow) -> list[int]:
    # The sum keeps the planner from walking all of the job's events in order.
    lines = select(EventRow.seq).where(_of(job), EventRow.measured.is_(None)).filter_by(type="log")
    return list(session.scalars(lines.order_by((EventRow.seq + 0).desc()).limit(LOG_LINES)))

"""Stops a sweep's job that is clearly behind a finished one on `val`.

Jobs are compared at the same share of their epochs, since a score leaps as the rate decays.
"""

import math
from collections.abc import Mapping, Sequence

from sqlalchemy.orm import Session

from hkd.resources import Measurement
from hkd.sweeps import Entry, parse_sweep
from hkd.wording import METRIC_NAMES
from hkd_store import events, leaderboard, leases, tasks
from hkd_store.leases import Lease
from hkd_store.store import Store
from hkd_store.tables import DatasetRow, Document, JobRow, SweepRow

# Shares of a job's epochs. Earlier scores say little, and a later stop saves little.
EARLIEST, LATEST = 1 / 3, 0.8
# Until batch norm's running statistics have settled, a student that learns may score as if it
# guessed.
LEAST_STEPS = 50
STANDARD_ERRORS = 2
MARGIN = 0.02
# A student that is faster or smaller than its rival may be on the Pareto front.
MARGIN_OF_A_SMALLER = 0.10

Curve = Sequence[Mapping[str, float]]


def judge(store: Store, lease: Lease, epochs: Sequence[Measurement]) -> None:
    """Note the scores of the distilling phase's latest `epochs`, and cancel a clear loser."""
    with leases.held(store, lease, lock_project=True) as (session, task):
        job = session.get_one(JobRow, lease.key)
        training, curve = job.spec["training"], job.curve or []
        # A time limit changes the number of epochs as the job goes.
        expected = job.progress.get("epochs") or training["epochs"]
        for epoch in epochs:
            share = epoch.epoch / expected if job.phase == "distilling" else 1
            score = epoch.values[f"val_{training['metric']}"]
            if not curve or score > curve[-1]["score"]:
                curve = [*curve, {"share": share, "score": score}]
        job.curve = curve
        # One that was stopped before has been resumed on purpose.
        if job.stopped or not EARLIEST <= share <= LATEST or epochs[-1].step < LEAST_STEPS:
            return
        if reason := _verdict(session, job, share):
            job.stopped = reason
            events.add_log(session, job, f"The sweep stopped it. {reason}")
            tasks.cancel(session, task)


def is_clearly_behind(own: Curve, share: float, lead: float, images: int, margin: float) -> bool:
    """Even if it gains as much again as in the second half of its epochs so far."""
    score = best_by(own, share)
    hope = 2 * score - best_by(own, share / 2)
    error = math.sqrt((score * (1 - score) + lead * (1 - lead)) / images)
    return lead - hope > margin + STANDARD_ERRORS * error


def best_by(curve: Curve, share: float) -> float:
    return max((point["score"] for point in curve if point["share"] <= share), default=0)


def _verdict(session: Session, job: JobRow, share: float) -> str | None:
    sweep = session.get_one(SweepRow, (job.project, job.sweep))
    spec = parse_sweep(sweep.request)
    if not spec.stop_early:
        return None
    summary: Document = session.get_one(DatasetRow, (job.project, job.dataset_id)).summary or {}
    own, curve, images = (
        leaderboard.entry(sweep, spec, job),
        job.curve or [],
        summary["splits"]["val"],
    )
    for other in leaderboard.jobs_of(session, sweep):
        rival = leaderboard.entry(sweep, spec, other)
        lead = min(best_by(other.curve or [], share), rival.score or 0)
        margin = _margin(own, rival)
        if rival.can_win and is_clearly_behind(curve, share, lead, images, margin):
            metric = METRIC_NAMES[job.spec["training"]["metric"]]
            return (
                f"After {share:.0%} of its epochs, its {metric} on val was {own.score:.1%}, "
                f"where {rival.student} by {rival.method} had {lead:.1%}."
            )
    return None


def _margin(own: Entry, rival: Entry) -> float:
    same = own.student == rival.student
    return MARGIN if same or leaderboard.is_no_larger(rival, own) else MARGIN_OF_A_SMALLER

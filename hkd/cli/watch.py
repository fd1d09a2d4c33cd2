"""Follows a job's events on the screen."""

from hkd.cli.progress import Stages
from hkd.cli.terminal import duration, note
from hkd.client import Client
from hkd.resources import Job, Metric, Phase, Progress


def watch(client: Client, job: Job) -> Job:
    """The job once it has succeeded. Raises if it ends in another way."""
    values: dict[Phase | None, dict[str, float]] = {}
    with Stages() as stages:
        for event in client.events(job.id):
            content = event.content
            if isinstance(content, str):
                note(content)
            elif isinstance(content, Metric):
                metric = content
                values.setdefault(metric.phase, {}).update(metric.values)
                # The status is up to a second behind.
                known = job.progress if job.phase == metric.phase else Progress()
                progress = known.model_copy(update={"epoch": metric.epoch, "step": metric.step})
                _show(stages, job, metric.phase, progress, values, metric.kind == "epoch")
            else:
                job = content
                if job.status == "running" and job.phase:
                    _show(stages, job, job.phase, job.progress, values)
                elif job.status in ("queued", "paused"):
                    stages.show(
                        job.status, detail=job.waiting_for.message if job.waiting_for else ""
                    )
        return client.wait(job)


def _show(
    stages: Stages,
    job: Job,
    phase: Phase,
    progress: Progress,
    values: dict[Phase | None, dict[str, float]],
    milestone: bool = False,
) -> None:
    latest, metric = values.get(phase, {}), job.spec.training.metric
    parts = []
    if progress.epoch:
        parts.append(f"epoch {progress.epoch}" + (f"/{progress.epochs}" if progress.epochs else ""))
    if "loss" in latest:
        parts.append(f"loss {latest['loss']:.3f}")
    scores = f"val_{metric}", "val_top1", f"test_{metric}"
    if score := next((name for name in scores if name in latest), None):
        parts.append(f"{score} {latest[score]:.3f}")
    # A finished phase keeps its last detail on the screen, where a time left would go stale.
    if progress.eta_seconds is not None and progress.step < progress.steps:
        parts.append(f"{duration(progress.eta_seconds)} left")
    stages.show(phase, progress.step, progress.steps, "  ".join(parts), milestone)

"""Follows a job or a sweep to its files, and says what becomes of it if the command stops first."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hkd.cli.terminal import note
from hkd.client import Client
from hkd.connection import Unreachable
from hkd.errors import Conflict
from hkd.resources import Job
from hkd.sweeps import Sweep


@contextmanager
def if_interrupted(message: str) -> Iterator[None]:
    """By Ctrl-C, or by a service that stays away."""
    try:
        yield
    except (KeyboardInterrupt, Unreachable):
        note(message)
        raise


def follow[Work: (Job, Sweep)](
    client: Client,
    work: Work,
    watch: Callable[[Client, Work], Work],
    out: Path | None,
    *,
    ours: bool = False,
) -> tuple[Work, list[Path]]:
    """The work once it has succeeded, and its files. It is `ours` on an embedded service."""
    try:
        work = watch(client, work)
        job_id = work.best if isinstance(work, Sweep) else work.id
        if out and job_id is None:
            raise Conflict("no_artifacts", f"{work.id} has no files: its winner was deleted.")
        return work, client.download(job_id, out) if out and job_id else []
    except (KeyboardInterrupt, Unreachable, OSError):
        # Now, or it might still succeed before the service has stopped.
        for line in _fate(_stopped(client, work) if ours else work, out, ours):
            note(line)
        raise


def _stopped(client: Client, work: Job | Sweep) -> Job | Sweep:
    is_sweep = isinstance(work, Sweep)
    with suppress(Conflict):
        (client.cancel_sweep if is_sweep else client.cancel)(work.id)
    return client.sweep(work.id) if is_sweep else client.job(work.id)


def _fate(work: Job | Sweep, out: Path | None, ours: bool) -> Iterator[str]:
    group = "hkd sweeps" if isinstance(work, Sweep) else "hkd jobs"
    folder = f"--out {shlex.quote(str(out or 'DIR'))}"
    way_back = f"To get its files: {group} watch {work.id} {folder}"
    if work.status == "succeeded":
        yield f"{work.id} has finished. {way_back}"
    elif work.error:
        yield f"{work.id} has failed: {work.error.message}"
    elif not ours:
        yield f"{work.id} was left to run. To stop it: {group} cancel {work.id}"
        yield way_back
    else:
        yield (
            f"{work.id} is cancelled, as its service ends with this command. "
            f"To go on from its last checkpoint: {group} resume {work.id} {folder}"
        )
        if isinstance(work, Sweep) and work.best:
            yield f"To get the best student so far: hkd jobs download {work.best} {folder}"

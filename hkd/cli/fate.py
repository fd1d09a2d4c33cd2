"""Follows a job to its files, and says what becomes of it if the command stops first."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hkd.cli.terminal import note
from hkd.cli.watch import watch
from hkd.client import Client
from hkd.connection import Unreachable
from hkd.errors import Conflict
from hkd.resources import Job


@contextmanager
def if_interrupted(message: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        note(message)
        raise


def follow(
    client: Client,
    job: Job,
    out: Path | None,
    *,
    ours: bool = False,
    introduce: Callable[[Job], None] | None = None,
) -> tuple[Job, list[Path]]:
    """The job once it has succeeded, and its files. It is `ours` on an embedded service."""
    try:
        if introduce:
            introduce(job)
        job = watch(client, job)
        return job, client.download(job.id, out) if out else []
    except (KeyboardInterrupt, Unreachable, OSError):
        for line in _fate(client, job, out, ours).splitlines():
            note(line)
        raise


def _fate(client: Client, job: Job, out: Path | None, ours: bool) -> str:
    arguments = f"{job.id} --out {shlex.quote(str(out or 'DIR'))}"
    way_back = f"To get its files: hkd jobs watch {arguments}"
    if ours:
        # Now, or it might still succeed before the service has stopped.
        with suppress(Conflict):
            client.cancel(job.id)
        job = client.job(job.id)
    if job.status == "succeeded":
        return f"{job.id} has finished. {way_back}"
    if not ours:
        return f"{job.id} was left to run. To stop it: hkd jobs cancel {job.id}\n{way_back}"
    return (
        f"{job.id} is cancelled, as its service ends with this command. "
        f"To go on from its last checkpoint: hkd jobs resume {arguments}"
    )

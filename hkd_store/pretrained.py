"""The weights that timm publishes: which ones jobs may name, and the operator's store of them."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from hkd import catalogue
from hkd.errors import Conflict, InvalidInput, NotFound, listing
from hkd.spec import JobSpec, parse_spec
from hkd.team import Pretrained
from hkd_store import folders, tasks
from hkd_store.folders import Written
from hkd_store.storage import sha256_of
from hkd_store.store import Store
from hkd_store.tables import FolderRow, JobRow, PretrainedRow, TaskRow

# No project's name begins with an underscore.
ROOT = "_pretrained"


def full_name(name: str, field: str) -> str:
    """`architecture.tag`, with the default tag where `name` has none."""
    entry = catalogue.lookup(name, field)
    if not entry.weights:
        raise InvalidInput("weights_unavailable", f"{field}: timm publishes no weights for {name}.")
    return f"{entry.name}.{name.partition('.')[2] or next(iter(entry.weights))}"


def needed_by(spec: JobSpec) -> dict[str, str]:
    """Full names, by the field of the resolved spec that asks for them."""
    models = {
        "teacher": spec.teacher if spec.method.name != "none" else None,
        "student": spec.student if spec.student.pretrained else None,
    }
    return {
        field: full_name(model.name, field)
        for field, model in models.items()
        if model and not model.name.startswith(("mdl_", "job_"))
    }


def check_job(spec: JobSpec, allowed: Sequence[str]) -> None:
    for field, name in needed_by(spec).items():
        check_allowed(name, field, allowed)


def check_allowed(name: str, field: str, allowed: Sequence[str]) -> None:
    if not any(fnmatchcase(name, pattern) for pattern in allowed):
        raise InvalidInput(
            "weights_not_allowed",
            f"{field}: the operator has not allowed the weights {name}. HKD_ALLOWED_WEIGHTS is "
            f"{listing(allowed)}. Choose from those, or upload weights with POST /models.",
        )


def stored(store: Store) -> list[Pretrained]:
    with store.database.read() as session:
        rows = session.scalars(select(PretrainedRow).order_by(PretrainedRow.name))
        return [Pretrained.model_validate(vars(row)) for row in rows]


def find(store: Store, name: str) -> PretrainedRow | None:
    with store.database.read() as session:
        return session.get(PretrainedRow, name)


def add(store: Store, name: str, file: Path) -> Pretrained:
    """Weights are never replaced, since a job that resumes must find the teacher that it had."""
    sha256 = sha256_of(file)
    if find(store, name) is None:
        _write(store, name, file, sha256)
    [found] = (weights for weights in stored(store) if weights.name == name)
    if found.sha256 != sha256:
        raise Conflict(
            "weights_differ",
            f"The store has other weights as {name}. Run `hkd weights delete {name}` first.",
        )
    return found


def _write(store: Store, name: str, file: Path, sha256: str) -> None:
    prefix = f"{ROOT}/{name}-{secrets.token_hex(8)}"
    with store.database.write() as session:
        session.add(FolderRow(prefix=prefix, project=None, state="staged"))
    try:
        with folders.renewing(store, prefix):
            size = store.storage.put(prefix, [(folders.WEIGHTS, file)])
        # Another command may have stored the name in the meantime.
        with suppress(IntegrityError), store.database.write() as session:
            folder = folders.keep(session, Written(prefix, size))
            session.add(PretrainedRow(name=name, folder=folder, bytes=size, sha256=sha256))
    finally:
        folders.abandon(store, prefix)


def delete(store: Store, name: str) -> None:
    live = select(JobRow.id, JobRow.spec).join(TaskRow).where(TaskRow.state.in_(tasks.LIVE))
    with store.database.write() as session:
        row = session.get(PretrainedRow, name, with_for_update=True)
        if row is None:
            raise NotFound("weights_not_found", f"{name} is not stored. `hkd weights` lists them.")
        jobs = session.execute(live)
        if needing := [id for id, spec in jobs if name in needed_by(parse_spec(spec)).values()]:
            raise Conflict(
                "in_use",
                f"{name} is needed by {listing(needing)}. "
                "Cancel those jobs, or wait for them to end.",
            )
        folders.drop(session, row.folder)
        session.delete(row)
    folders.collect(store)

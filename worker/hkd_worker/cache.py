"""Each project's folder on a worker's disk, where the engine keeps what later jobs can reuse."""

import shutil
from pathlib import Path

from hkd_store import datasets
from hkd_store.store import Store


def folder(store: Store, project: str) -> Path:
    path = store.settings.cache / project
    path.mkdir(parents=True, exist_ok=True)
    return path


def outputs(store: Store, project: str, digest: str) -> Path:
    return folder(store, project) / "outputs" / digest


def remove_orphans(store: Store) -> None:
    """Teachers' outputs lie under their dataset's digest, and go with the last such dataset."""
    for shelf in list(store.settings.cache.glob("*/outputs/*/")):
        if not datasets.has_digest(store, shelf.parents[1].name, shelf.name):
            # Another worker on this home may be removing it too.
            shutil.rmtree(shelf, ignore_errors=True)

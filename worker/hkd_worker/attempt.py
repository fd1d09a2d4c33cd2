"""One claim of a task: its lease, its scratch folder, and writes that outlast a short outage."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Concatenate

from hkd_store import folders, leases
from hkd_store.database import Unavailable
from hkd_store.folders import Written
from hkd_store.leases import Lease, LeaseLost
from hkd_store.store import Store
from hkd_worker import copies


@dataclass(frozen=True)
class Attempt:
    store: Store
    lease: Lease
    scratch: Path
    holds: ExitStack
    """Of what the attempt reads. It is closed when the attempt ends."""
    stopping: Event
    lost: Event = field(default_factory=Event)
    """Set once the lease is gone, or has not been renewed for too long."""

    def do[**Arguments, Answer](
        self,
        change: Callable[Concatenate[Store, Lease, Arguments], Answer],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Answer:
        """Call a fenced function of the store, again and again while the database is away."""
        while not self.lost.is_set():
            try:
                return change(self.store, self.lease, *arguments, **keywords)
            except Unavailable:
                time.sleep(0.5)
        raise LeaseLost

    def fetch(self, prefix: str) -> Path:
        """A local folder with the stored one's files, to be read only."""
        scratch = self.scratch / "fetched"
        return self.holds.enter_context(copies.held(self.store, prefix, scratch, self._heed))

    def fetch_upload(self, prefix: str) -> Path:
        """No later task reads it, so it displaces no copy that one might."""
        folder = self.store.storage.fetch(prefix, self.scratch / "fetched", self._heed)
        return folder / folders.UPLOAD

    def _heed(self) -> None:
        """A download may take an hour, which neither a cancel nor a stop waits for."""
        if self.lost.is_set():
            raise LeaseLost
        if self.stopping.is_set():
            raise Unavailable("worker_stopping", "Its worker was told to stop.")

    def folder(self, name: str) -> Path:
        (self.scratch / name).mkdir()
        return self.scratch / name

    @contextmanager
    def stored(self, label: str, files: Iterable[tuple[str, Path]]) -> Iterator[Written]:
        """Named files in a folder of this attempt's own, for the block to publish."""
        prefix = self.do(leases.stage, label)
        try:
            yield Written(prefix, self.store.storage.put(prefix, files))
        finally:
            # If the database is away, the task's next claim or its end drops the folder.
            with suppress(Unavailable):
                folders.abandon(self.store, prefix)

    def for_users(self, text: str) -> str:
        """`text` without the server's paths, and without what UTF-8 cannot hold."""
        for root in (self.scratch, self.store.storage.local_root, self.store.settings.home):
            if root is not None:
                text = text.replace(f"{root}/", "…/")
        return text.encode(errors="replace").decode()

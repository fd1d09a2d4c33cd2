"""Files in a local folder or a bucket, handled a folder (a prefix) at a time."""

import os
import shutil
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from hkd_store.database import Unavailable
from hkd_store.settings import Settings

# A put holds about PART × (PARTS_IN_FLIGHT + 1) in memory. S3 takes 10,000 parts: 160 GB.
PART = 16 * 2**20
PARTS_IN_FLIGHT = 2


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (OSError, BaseError) as error:
        raise Unavailable(
            "storage_unavailable",
            "The storage is full, or out of reach. Its operator should check HKD_STORAGE_URL.",
        ) from error


class Storage:
    @_reaching()
    def __init__(self, settings: Settings) -> None:
        url = settings.storage_url
        self._objects: LocalStore | S3Store
        self.local_root: Path | None = None
        if url and url.startswith("s3://"):
            # The timeout covers a whole download, and the default is 30 s.
            self._objects = S3Store.from_url(url, client_options={"timeout": "6h"})
        else:
            self._objects = (
                LocalStore.from_url(url, mkdir=True)
                if url
                else LocalStore(settings.home / "storage", mkdir=True)
            )
            self.local_root = self._objects.prefix

    @_reaching()
    def put(self, prefix: str, files: Iterable[tuple[str, Path]]) -> int:
        """Store files under their given names, and return their total size."""
        size = 0
        for name, file in files:
            key = f"{prefix}/{name}"
            self._objects.put(key, file, chunk_size=PART, max_concurrency=PARTS_IN_FLIGHT)
            size += file.stat().st_size
        self.make_durable(prefix)
        return size

    async def put_stream(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        with _reaching():
            await self._objects.put_async(
                key, chunks, chunk_size=PART, max_concurrency=PARTS_IN_FLIGHT
            )

    @_reaching()
    def make_durable(self, prefix: str) -> None:
        """obstore does not sync, and a row must not point at what a power cut would lose."""
        if self.local_root is None:
            return
        folder = self.local_root / prefix
        for path in [*folder.iterdir(), folder, folder.parent]:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @_reaching()
    def fetch(self, prefix: str, scratch: Path) -> Path:
        """A local folder with the prefix's files, to be read only. Local storage is not copied."""
        if self.local_root is not None:
            return (self.local_root / prefix).resolve(strict=True)
        folder = scratch / prefix
        folder.mkdir(parents=True, exist_ok=True)
        for key in self._keys(prefix):
            with (folder / key.rpartition("/")[2]).open("wb") as file:
                file.writelines(self._objects.get(key))
        return folder

    async def stream(self, key: str, start: int, stop: int) -> AsyncIterator[bytes]:
        with _reaching():
            found = await self._objects.get_async(key, options={"range": (start, stop)})
        return found.stream(min_chunk_size=2**20)

    @_reaching()
    def remove(self, prefix: str) -> None:
        # Another process may be removing the same folder.
        with suppress(FileNotFoundError):
            if self.local_root is None:
                self._objects.delete(self._keys(prefix))
            else:
                # obstore does not list the half-written file that a killed process leaves.
                shutil.rmtree(self.local_root / prefix)

    @_reaching()
    def ping(self) -> None:
        if self.local_root is None:
            self._objects.list_with_delimiter()
        else:
            self.local_root.stat()

    def _keys(self, prefix: str) -> list[str]:
        return [found["path"] for batch in self._objects.list(prefix) for found in batch]
